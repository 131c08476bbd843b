"""`pack` and `unpack`. The files have fixed names, so nothing in a pack says where they go."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from blobnet._cli import terminal, words
from blobnet._cli.nets import readers
from blobnet._cli.options import refuse_existing
from blobnet._packs import container, payloads, reader
from blobnet._paddle import programs
from blobnet._serving import pack_writer
from blobnet._serving.sources import Source
from blobnet.base.errors import Error, listed, warn
from blobnet.db.drivers import atomic, explaining, filesystem

_INFO, _MEGENGINE_GRAPH, _UNKNOWN_MODEL = "info.json", "model.mge", "model"
# Those under which `Predictor.load` finds a model and its parameters in a folder.
_PADDLE_FILES, _CAFFE2_FILES = ("model.pdmodel", "model.pdiparams"), ("predict_net.pb", "params")
_ONNX = "model.onnx"
_ALL_FILES = {_INFO, _MEGENGINE_GRAPH, _UNKNOWN_MODEL, _ONNX, *_PADDLE_FILES, *_CAFFE2_FILES}


def pack(
    model: str, output: str, params: str | None, info: str | None, *, force: bool, as_json: bool
) -> None:
    if os.path.exists(output) and not any(map(os.path.exists, (model, f"{model}.pdmodel"))):
        raise Error(f"Cannot pack {model}: there is no such file. Give the model, then the pack.")
    refuse_existing(output, force)
    if info is None and Path(model, _INFO).is_file():
        info = os.path.join(model, _INFO)
    if Path(model, _MEGENGINE_GRAPH).is_file():
        model = os.path.join(model, _MEGENGINE_GRAPH)
    with terminal.progress(f"Packing {model}", None):
        pack_writer.pack(output, model, readers.parameters_at(params), info)
    size = os.path.getsize(output)
    if as_json:
        terminal.print_json({"input": model, "output": output, "bytes": size, "info_file": info})
    else:
        with_info = f" with {info}" if info else ""
        terminal.say(f"Packed {model}{with_info} into {output} ({words.size(size)}).")


def unpack(path: str, folder: str, key: bytes | None, *, force: bool, as_json: bool) -> None:
    if not os.path.isdir(folder) and os.path.lexists(folder):
        raise Error(f"Cannot unpack into {folder}: it is not a folder. Name a new one.")
    if not os.path.isdir(folder) or os.listdir(folder):
        refuse_existing(folder, force)
    data = readers.read_message(path)
    opened = reader.open_pack(data, path, key)
    files, stored = _model_files(opened.payload, path), container.parse(data, path)
    if _UNKNOWN_MODEL in files and stored.model_cipher != container.PLAIN:
        warn(f"{path} decrypts to no known kind of model. Check the key.")
    # As it was written, and even if it calls itself not valid.
    if stored.info and stored.info_cipher == container.PLAIN:
        files[_INFO] = stored.info
    elif opened.info is not None:
        files[_INFO] = json.dumps(opened.info, indent=1).encode()
    with explaining("unpack into", folder):
        (_fill if os.path.isdir(folder) else _create)(Path(folder).resolve(), files)
    if as_json:
        sizes = {name: len(content) for name, content in files.items()}
        terminal.print_json({"input": path, "output": folder, "name": opened.name, "files": sizes})
    else:
        terminal.say(f"Unpacked {opened.name!r} into {folder}: {', '.join(files)}.")


def _model_files(payload: bytes, source: str) -> dict[str, bytes]:
    if not payloads.is_ours(payload):
        is_graph = payloads.is_megengine_graph(payload)
        return {_MEGENGINE_GRAPH if is_graph else _UNKNOWN_MODEL: payload}
    parts = list(map(bytes, payloads.split(payload, source)))
    if Source(_UNKNOWN_MODEL, parts[0]).is_onnx:
        return {_ONNX: parts[0]}
    names = _PADDLE_FILES if programs.as_program(parts[0]) else _CAFFE2_FILES
    return {name: part for name, part in zip(names, parts, strict=True) if part}


def _create(folder: Path, files: Mapping[str, bytes]) -> None:
    filesystem.make_folders(str(folder.parent))
    with atomic.Stage(str(folder.parent)) as stage:
        os.mkdir(stage.path)
        for name, content in files.items():
            Path(stage.path, name).write_bytes(content)
        stage.publish(str(folder))


def _fill(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace our files, once all are written. Others go only if all are an earlier unpack's."""
    present = set(atomic.listing(str(folder)))
    if folders := sorted(name for name in _ALL_FILES if (folder / name).is_dir() and name in files):
        raise Error(f"Cannot unpack into {folder}: {listed(folders)} is a folder. Name a new one.")
    stale = sorted(name for name in _ALL_FILES - files.keys() if (folder / name).is_file())
    with contextlib.ExitStack() as cleanup:
        stages = {name: cleanup.enter_context(atomic.Stage(str(folder))) for name in files}
        for name, stage in stages.items():
            Path(stage.path).write_bytes(files[name])
        for name, stage in stages.items():
            stage.publish(str(folder / name))
    if present <= _ALL_FILES:
        for name in stale:
            (folder / name).unlink()
    elif stale:
        warn(f"{folder} still holds {listed(stale)}, of another model.")
