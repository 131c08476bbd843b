"""`load_checkpoint`: PaddleHub's function, for its checkpoints and for runs of ours."""

import logging
import os
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from blobnet import _files
from blobnet._paddle import checkpoints, parameters, programs
from blobnet._paddle.proto.paddle_pb2 import TensorDesc
from blobnet._serving import caffe2_models
from blobnet.base.errors import Error, warn
from blobnet.db import locations
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.runs.checkpointer import Checkpointer
from blobnet.runtime import messages
from blobnet.runtime.graph import dataflow
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

_log = logging.getLogger("blobnet")
_NO_SCORE = -999


class Progress(NamedTuple):
    """The named tuple that `blobnet.load_checkpoint` returns.

    Attributes:
        found: Whether a checkpoint was loaded.
        epoch: Its epoch, or 1 if there is none.
        step: Its step, or 0 if there is none.
        best_score: The best score so far, or -999 if there is none.
    """

    found: bool = False
    epoch: int = 1
    step: int = 0
    best_score: float = _NO_SCORE


class _Variables(NamedTuple):
    """What a program takes from a checkpoint, and which of those it cannot do without."""

    wanted: Mapping[str, TensorDesc | None]
    needed: set[str]


def load_checkpoint(
    folder: str | os.PathLike[str],
    ws: MutableMapping[str, Any],
    program: str | os.PathLike[str] | bytes | Net | NetDef | None = None,
) -> Progress:
    """Load a folder's latest checkpoint into a workspace, as PaddleHub's function does.

    A load that fails changes nothing.

    Args:
        folder: A PaddleHub checkpoint folder, or the folder of a `Checkpointer`.
        ws: The workspace or dict that receives the values.
        program: A Paddle program or a net, or the path or bytes of one. Only its variables are
            loaded.

    Returns:
        The named tuple `(found, epoch, step, best_score)`. It is `(False, 1, 0, -999)` if the
        folder has no checkpoint.

    Raises:
        CorruptDBError: The checkpoint is damaged.
        Error: It cannot be read, or lacks variables that `program` needs. The message names them.
    """
    source, staged = locations.checked(folder), Workspace()
    if not isinstance(ws, MutableMapping):
        raise Error(
            f"Cannot load {source} into {type(ws).__name__}. Give a workspace or a dict as `ws`."
        )
    variables = None if program is None else _variables_of(program)
    specimen = Specimen(source)
    if specimen.is_file:
        refusals.refuse(specimen)
    is_paddle_hubs = os.path.lexists(Path(source, checkpoints.META))
    progress = Progress() if is_paddle_hubs else _read_ours(source, staged)
    if not progress.found and table.PADDLE_HUB.matches(specimen):
        is_paddle_hubs, progress = True, _read_paddle_hubs(Path(source), staged, variables)
    if not progress.found:
        if not is_paddle_hubs:
            _warn_of_what_is_passed_over(specimen)
        _log.info("There is no checkpoint in %s, so training starts afresh.", source)
        return progress
    blobs = (
        staged.snapshot() if variables is None else _chosen(staged.snapshot(), variables, source)
    )
    if isinstance(ws, Workspace):
        ws.restore(blobs)
        if not is_paddle_hubs:
            ws.restore_random_state(staged.random_state())
    else:
        ws.update(blobs)
    _log.info(
        "Loaded %d blobs from %s: epoch %d, step %d, best score %s.",
        len(blobs),
        source,
        *progress[1:],
    )
    return progress


def _warn_of_what_is_passed_over(folder: Specimen) -> None:
    """A new run may share its folder with the model that it starts from, so this is no error."""
    refusals.refuse_stand_ins(folder)
    files = (name for name in folder.members if name.endswith((".pdparams", ".pt", ".pth")))
    format = table.by_content(folder)
    # A restore has warned already of other libraries' checkpoints.
    if format is table.MODEL:
        warn(f"{refusals.refusal(folder.location, format)} Training starts afresh.")
    elif format is None and (name := next(files, None)):
        warn(f"{folder.location} holds {name}, but no run, so training starts afresh.")


def _read_ours(folder: str, into: Workspace) -> Progress:
    found = Checkpointer(folder).restore(into)
    if found is None:
        return Progress()
    epoch = 1 if found.epoch is None else found.epoch
    best_score = _NO_SCORE if found.best_score is None else found.best_score
    return Progress(True, epoch, found.step, best_score)


def _read_paddle_hubs(folder: Path, into: Workspace, variables: _Variables | None) -> Progress:
    meta = checkpoints.read_meta(folder)
    if not meta.latest_model_dir:
        return Progress()
    source, tensors = checkpoints.read_tensors(folder, meta, variables and variables.wanted)
    if not tensors and variables is None:
        raise Error(f"Cannot load {source}: it holds no tensors. Use another copy.")
    into.restore(tensors)
    # A score of 0 is not written, and so cannot be told from none.
    return Progress(True, meta.current_epoch, meta.global_step, meta.best_score or _NO_SCORE)


def _variables_of(program: Any) -> _Variables:
    if isinstance(program, str | os.PathLike | bytes):
        source = "the given program" if isinstance(program, bytes) else os.fspath(program)
        data = program if isinstance(program, bytes) else _files.read(Path(program))
        programs.refuse_json(data, source)
        if found := programs.as_program(data):
            wanted = programs.tensors_of(found, only_parameters=True)
            return _Variables(wanted, set(wanted))
        program = messages.parse(NetDef, data, source)
    net = program.Proto() if isinstance(program, Net) else program
    if not isinstance(net, NetDef) or not net.op:
        raise Error("`program` must be a Paddle program or a net, or the path or bytes of one.")
    # A net does not say which of its inputs are fed, so only weights are known to be needed.
    return _Variables(
        dict.fromkeys(dataflow.read_before_written(net.op)), caffe2_models.parameters_of(net)
    )


def _chosen(blobs: Mapping[str, Any], variables: _Variables, source: str) -> dict[str, Any]:
    wanted = variables.wanted.items()
    present = {name: about for name, about in wanted if name in blobs or name in variables.needed}
    return parameters.chosen(blobs, present, source)
