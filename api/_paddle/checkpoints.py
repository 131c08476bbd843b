"""PaddleHub's checkpoints: `ckpt.meta` and the parameters that it points to, or else epochs.

PaddleHub 2 writes no `ckpt.meta`, but a folder `epoch_N` with `model.pdparams` for each epoch.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from google.protobuf.message import DecodeError

from blobnet import _files
from blobnet._paddle import parameters, pickles
from blobnet._paddle.proto.paddle_pb2 import CheckpointMeta, TensorDesc
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error

META = "ckpt.meta"
_SUFFIXES = (".pdparams", ".pdopt", ".pdmodel")
_EPOCH = re.compile(r"epoch_([0-9]{1,18})")


def read_meta(folder: Path) -> CheckpointMeta:
    if not os.path.lexists(folder / META):
        return _meta_of_epochs(folder)
    try:
        return CheckpointMeta.FromString(_files.read(folder / META))
    except DecodeError:
        raise CorruptDBError(
            f"Cannot load {folder / META}: it is cut or damaged. Use another copy."
        ) from None


def _meta_of_epochs(folder: Path) -> CheckpointMeta:
    """Point to the last epoch; or to the folder's own parameters, as those of `best_model`."""
    names = (path.parent.name for path in folder.glob("epoch_*/model.pdparams"))
    epochs = {int(found[1]): found[0] for found in map(_EPOCH.fullmatch, names) if found}
    if epochs:
        last = max(epochs)
        return CheckpointMeta(current_epoch=last, latest_model_dir=f"{epochs[last]}/model".encode())
    own = _EPOCH.fullmatch(folder.resolve().name)
    return CheckpointMeta(current_epoch=int(own[1]) if own else 1, latest_model_dir=b"model")


def read_tensors(
    folder: Path, meta: CheckpointMeta, wanted: Mapping[str, TensorDesc | None] | None
) -> tuple[Path, dict[str, Tensor]]:
    """Give where the tensors were, and those of `wanted` that are there, or else all."""
    stored = os.fsdecode(meta.latest_model_dir)
    prefix = _prefix(folder, stored) if os.path.lexists(folder / META) else folder / stored
    weights, moments = (Path(f"{prefix}{suffix}") for suffix in _SUFFIXES[:2])
    if weights.exists():
        tensors = pickles.read(weights)
        if moments.exists() and (wanted is None or wanted.keys() - tensors.keys()):
            tensors |= pickles.read(moments)
        return prefix, tensors
    if wanted is None:
        files = (path.relative_to(prefix) for path in sorted(prefix.rglob("*")) if path.is_file())
        wanted = {str(file): None for file in files if not file.name.startswith((".", "__model"))}
    present = {name: None for name in wanted if os.path.lexists(_files.inside(prefix, name))}
    return prefix, parameters.read(parameters.in_folder(prefix, present), False)


def _prefix(folder: Path, stored: str) -> Path:
    """The stored path is as the trainer spelt it, so after a move only its end holds."""
    parts = PureWindowsPath(stored).parts
    for count in range(1, len(parts) + 1):
        name = "/".join(parts[-count:])
        if parts[-count] == ".." or parts[-count].endswith("\\") or "\0" in name:
            break
        prefix = folder / (os.path.splitext(name)[0] if name.endswith(_SUFFIXES) else name)
        if os.path.exists(f"{prefix}{_SUFFIXES[0]}") or os.path.isdir(prefix):
            return prefix
    raise Error(
        f"Cannot load {folder}: its {META} points to {stored!r:.200}, and the folder holds no such "
        "parameters. Copy them into it."
    )
