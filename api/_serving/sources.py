"""Finds a model's files, and tells their format from what they hold."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from blobnet import _files
from blobnet._models import Model
from blobnet._packs import payloads
from blobnet._paddle import parameters, pickles, programs
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc
from blobnet._paddle.translation import translate
from blobnet._serving import caffe2_models
from blobnet.base.errors import CorruptDBError, Error, listed
from blobnet.db import drivers, locations
from blobnet.db.access import by_format, loader
from blobnet.db.drivers import minidb
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.records import single
from blobnet.db.records.db_reader import Load
from blobnet.runtime import messages
from blobnet.runtime.graph.definitions import without_source_lines
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

if TYPE_CHECKING:
    from blobnet._serving.onnx_models import OnnxFile

ModelSource: TypeAlias = str | os.PathLike[str] | Net | NetDef
ParametersSource: TypeAlias = ModelSource | Mapping[str, Any] | None

MEGENGINE_REFUSAL = (
    "it holds a MegEngine graph, which blobnet can show and extract but cannot run; "
    "run it with MegEngine Lite"
)
_SERVED = table.MODEL, table.ONNX, table.PACK, table.MEGENGINE, table.PADDLE_TENSORS
_PARAMETER_NAMES = ("params", "__params__", "init_net.pb", "init_net.pbtxt")


@dataclasses.dataclass
class Source:
    """A model or its parameters: a file's bytes, a net or blobs; or None, for a folder."""

    name: str
    content: bytes | NetDef | Mapping[str, Any] | None
    path: Path | None = None

    @classmethod
    def of_buffer(cls, buffer: Any, name: str) -> "Source":
        try:
            data = buffer if type(buffer) is bytes else memoryview(buffer).tobytes()
        except TypeError:
            raise Error(
                f"{name} must be bytes, not {type(buffer).__name__}. For a path, use load."
            ) from None
        _files.refuse_other_formats(Specimen.of_bytes(data, name), *_SERVED)
        return cls(name, data)

    @property
    def is_onnx(self) -> bool:
        """A file's name counts only if damage has left nothing else to tell it by."""
        if not isinstance(self.content, bytes) or payloads.is_ours(self.content):
            return False
        specimen = Specimen.of_bytes(self.content, self.name)
        return (table.by_content(specimen) or table.by_name(specimen)) is table.ONNX


def find(model: ModelSource, params: ParametersSource) -> tuple[Source, Source | None]:
    if isinstance(model, str | os.PathLike) and not drivers.recognize(locations.checked(model)):
        path = Path(locations.checked(model))
        model = messages.within_limit(
            _model_in(path) if os.path.isdir(path) else _with_suffix(path)
        )
    found = _part(model, "the given net")
    if found.is_onnx:
        return found, None if params is None else _tuned_weights(params)
    if params is None and found.path is not None and found.path.name not in _PARAMETER_NAMES:
        is_conventional = found.path.name in table.MODEL_FILES
        nearby = [found.path.with_name(name) for name in _PARAMETER_NAMES if is_conventional]
        params = next(filter(os.path.isfile, [found.path.with_suffix(".pdiparams"), *nearby]), None)
    return found, None if params is None else _part(params, "the given parameters")


def _tuned_weights(given: ModelSource | Mapping[str, Any]) -> Source:
    """Read weights in any format, or from the newest step of a run."""
    if not isinstance(given, str | os.PathLike):
        return _part(given, "the given parameters")
    with contextlib.ExitStack() as held:
        inventory = by_format.open_any(location := locations.checked(given), held)
        tensors = {name for name, item in inventory.named().items() if item.dtype is not None}
        return Source(location, inventory.load(tensors.__contains__).blobs)


def _with_suffix(path: Path) -> Path:
    """Paddle's users name a model by the prefix that its files share."""
    program = Path(f"{path}.pdmodel")
    return program if not os.path.exists(path) and os.path.exists(program) else path


def _model_in(folder: Path) -> Path:
    """A JSON file counts last, and only where it is not some other library's settings."""
    for pattern in (*table.MODEL_FILES, *table.ONNX_FILES, "*.json"):
        if pattern == "*.json":
            _files.refuse_other_formats(Specimen(str(folder)), *_SERVED, table.PADDLE_3)
        found = [
            path
            for path in sorted(folder.glob(pattern))
            if not (path.name.startswith(".") or path.is_dir())
        ]
        if len(found) > 1:
            names = (str(path.relative_to(folder)) for path in found)
            raise Error(f"{folder} holds {listed(names)}. Name one of them.")
        if found:
            return found[0]
    usual = listed((*table.MODEL_FILES, "*.onnx"))
    raise Error(f"Cannot load {folder}: it holds none of {usual}. Name the file.")


def _part(given: object, name: str) -> Source:
    if isinstance(given, Net | NetDef):
        net = NetDef()
        net.CopyFrom(given.Proto() if isinstance(given, Net) else given)
        return Source(name, net)
    if isinstance(given, Mapping):
        blobs = given.snapshot() if isinstance(given, Workspace) else given
        return Source(name, Workspace(blobs).snapshot())
    if not isinstance(given, str | os.PathLike):
        raise Error(
            f"A model is loaded from a path or a net, not from {type(given).__name__}. "
            + ("For bytes, use from_bytes." if isinstance(given, bytes) else "Give its file.")
        )
    path = Path(locations.checked(given))
    if drivers.recognize(str(path)) not in (None, "minidb"):
        return Source(str(path), loader.load(path, into=Workspace()).snapshot(), path)
    if os.path.isdir(path):
        return Source(str(path), None, path)
    with drivers.explaining("read", str(path)):
        if table.by_content(specimen := Specimen(str(path))) is table.PADDLE_PICKLE:
            return Source(str(path), pickles.read(path), path)
        is_named_onnx = table.by_name(specimen) is table.ONNX
        if is_named_onnx and table.by_content(specimen) is table.TEXT:
            raise refusals.refusal(str(path), table.TEXT)
        _files.refuse_other_formats(specimen, *_SERVED)
        if table.by_content(specimen) is table.ONNX:
            from blobnet._onnx import outlines

            return Source(str(path), outlines.read(path), path)
    return Source(str(path), _files.read(path), path)


def open_model(
    model: Source, params: Source | None, quantification: bool | None, device: str | None = "CPU"
) -> Model:
    """A net that asks for a GPU is refused, unless `device` is "CPU"."""
    model, params = _unwrapped(model, params)
    if onnx := as_onnx(model, params):
        _refuse_quantification(model, quantification)
        return onnx.translated()
    if program := _as_program(model):
        made = translate(program, model.name)
        if params is not None and isinstance(params.content, Mapping):
            variables = programs.tensors_of(program, only_parameters=True)
            made.parameters = parameters.chosen(params.content, variables, params.name)
        else:
            made.parameters = parameters.read(_layout(program, model, params), quantification)
        return made
    if params is not None and params.content is None:
        params = _tuned_weights(params.name)
    first, second = _as_caffe2(model), None if params is None else _as_caffe2(params)
    _refuse_quantification(model, quantification)
    if isinstance(first, Mapping):
        first, second = (second, first) if isinstance(second, NetDef) else (first, None)
    if isinstance(first, Mapping):
        return caffe2_models.from_export(first, model.name, device)
    source = (
        model.name
        if params is None or params.name == model.name
        else f"{model.name} with {params.name}"
    )
    if isinstance(second, NetDef):
        return caffe2_models.from_nets(first, second, source, device)
    return caffe2_models.from_blobs(first, second or {}, source, device)


def _refuse_quantification(model: Source, quantification: bool | None) -> None:
    if quantification:
        raise Error(
            f"Cannot load {model.name} with 8-bit parameters: only Paddle's models have them. "
            "Leave out `quantification`, and a pack's `has_compression`."
        )


def as_onnx(model: Source, params: Source | None = None) -> "OnnxFile | None":
    """Parse the model if it is ONNX's, or is a pack's payload that holds one."""
    model, params = _unwrapped(model, params)
    if not (isinstance(model.content, bytes) and model.is_onnx):
        return None
    from blobnet._serving.onnx_models import OnnxFile

    file = OnnxFile(model.content, model.name, model.path)
    if params is not None:
        if isinstance(blobs := _as_caffe2(params), NetDef):
            raise Error(f"Cannot load {model.name} with {params.name}, a net. Give its weights.")
        file.take_weights(blobs, params.name)
    return file


def as_payload(model: Source, params: Source | None) -> bytes:
    """Give two buffers that `open_model` takes as it does these parts, joined."""
    model, params = _unwrapped(model, params)
    if onnx := as_onnx(model, params):
        # What could not be loaded from the pack is refused now.
        onnx.translated()
        return payloads.join(onnx.self_contained(), b"")
    opened = open_model(model, params, None)
    if program := _as_program(model):
        # The files as they are: 8-bit parameters stay small, and operators keep their places.
        assert isinstance(model.content, bytes)
        if params is not None and isinstance(params.content, Mapping):
            return payloads.join(model.content, parameters.to_bytes(opened.parameters))
        return payloads.join(
            model.content, b"".join(data for _, data, _ in _layout(program, model, params))
        )
    net = without_source_lines(opened.net)
    net.external_input[:] = [*(port.name for port in opened.inputs), *opened.parameters]
    net.external_output[:] = opened.outputs
    records = (
        (name.encode(), single.serialize(name, blob)) for name, blob in opened.parameters.items()
    )
    return payloads.join(net.SerializeToString(), minidb.to_bytes(records))


def _unwrapped(model: Source, params: Source | None) -> tuple[Source, Source | None]:
    if not (isinstance(model.content, bytes) and payloads.is_ours(model.content)):
        return model, params
    if params is not None:
        raise Error(f"{model.name} holds its own parameters. Leave out {params.name}.")
    first, second = payloads.split(model.content, model.name)
    return Source(model.name, bytes(first)), Source(model.name, bytes(second)) if second else None


def _as_program(model: Source) -> ProgramDesc | None:
    if not isinstance(model.content, bytes):
        return None
    if payloads.is_megengine_graph(model.content):
        raise Error(f"Cannot load {model.name}: {MEGENGINE_REFUSAL}.")
    programs.refuse_json(model.content, model.name)
    return programs.as_program(model.content)


def _layout(program: ProgramDesc, model: Source, params: Source | None) -> parameters.Layout:
    variables = programs.tensors_of(program, only_parameters=True)
    if params is not None and isinstance(params.content, bytes):
        return parameters.combined(params.content, params.name, variables)
    folder = model.path and model.path.parent if params is None else params.path
    if folder is None and variables:
        raise Error(f"Cannot load {model.name}: a Paddle program needs its file of parameters too.")
    return parameters.in_folder(folder or Path(), variables)


def _as_caffe2(part: Source) -> NetDef | Mapping[str, Any]:
    content = part.content
    if content is None:
        _files.refuse_other_formats(Specimen(part.name))
        raise Error(f"Cannot load {part.name}: the folder holds no db. Name the file.")
    if not isinstance(content, bytes):
        return content
    # A large net can look like the start of a minidb, so the stricter parser goes first.
    try:
        return messages.parse(NetDef, content, part.name)
    except Error as error:
        if (reader := minidb.BytesReader(content, part.name)).is_plausible():
            return Load(reader, part.name).blobs
        if isinstance(error, CorruptDBError):
            raise
        raise Error(f"{error} Nor is it a Paddle program, a db or a pack.") from None
