"""`draw`: finds the operators, and all that is known of their inputs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from blobnet._cli import terminal, words
from blobnet._cli.nets import readers
from blobnet._cli.options import refuse_existing
from blobnet._models import Port
from blobnet._serving import model_loader, sources
from blobnet._serving.interface import Interface
from blobnet.base import dtypes
from blobnet.base.errors import Error, did_you_mean, warn
from blobnet.base.notebook import counted
from blobnet.db.drivers import explaining
from blobnet.db.drivers.atomic import write_atomically
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.runtime import messages
from blobnet.runtime.display import graphviz
from blobnet.runtime.graph import dataflow, inference
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.types import TensorSpec

if TYPE_CHECKING:
    from blobnet._serving.onnx_models import OnnxFile


class _Subject(NamedTuple):
    title: str
    ops: Sequence[OperatorDef]
    parameters: dict[str, TensorSpec]
    declared: dict[str, Port]


class _Drawn(NamedTuple):
    graph: graphviz.Graph
    operators: int
    problems: list[str]


def draw(
    path: str,
    init: str | None,
    params: str | None,
    shapes: Sequence[str],
    feeds: Sequence[str],
    output: str | None,
    *,
    svg: bool,
    force: bool,
    as_json: bool,
) -> None:
    if output is not None:
        svg = _is_svg(output, svg)
        refuse_existing(output, force)
    subject, fed = _open(path, params), dict[str, TensorSpec]()
    for feed in feeds:
        fed |= inference.specs_of(readers.read_feed(feed))
    if isinstance(subject, _Subject):
        graph, count, problems = _draw_net(subject, init, fed, shapes)
    elif init is None:
        graph, count, problems = _draw_onnx(subject, Path(path).name, fed, shapes)
    else:
        raise Error(f"{path} is an ONNX model, which has no init net. Leave out --init.")
    with terminal.progress("Drawing", None):
        text = graph.as_svg() if svg else graph.as_dot()
    if output is not None:
        with explaining("write", output):
            write_atomically(output, text.encode())
    if as_json:
        report = {"input": path, "output": output, "format": "svg" if svg else "dot"}
        drawn = {"drawing": text} if output is None else {}
        terminal.print_json({**report, "operators": count, "warnings": problems, **drawn})
    elif output is None:
        terminal.print_document(text)
    else:
        terminal.say(f"Drew {counted(count, 'operator')} in {output}.")
    for problem in problems:
        warn(problem)


def _draw_net(
    subject: _Subject, init: str | None, fed: Mapping[str, TensorSpec], shapes: Sequence[str]
) -> _Drawn:
    init_net = NetDef() if init is None else readers.read_net(init)
    known = {**inference.infer([init_net], subject.parameters | _declared_specs(subject)), **fed}
    inputs = dataflow.read_before_written(subject.ops)
    known |= dict(_shape(text, inputs, subject.declared) for text in shapes)
    graph = graphviz.operators_and_blobs(subject.title, subject.ops, known)
    problems = [f"{failure.removesuffix('.')}." for failure in graph.failures]
    given = {*known, *dataflow.written(init_net.op)}
    if unknown := [name for name in inputs if name not in given]:
        problems.append(
            f"Shapes are missing, since none is known for {words.some(unknown)}. "
            "Give them with --shape, --init or --feed."
        )
    return _Drawn(graph, len(subject.ops), problems)


def _draw_onnx(
    model: "OnnxFile", title: str, fed: Mapping[str, TensorSpec], shapes: Sequence[str]
) -> _Drawn:
    """Its own nodes are drawn, so that a model which is refused can be looked into too."""
    inputs, problems = model.inputs(), []
    given = dict(_shape(text, list(inputs), inputs) for text in shapes)
    try:
        model.translated()
    except Error as error:
        problems.append(str(error))
    return _Drawn(model.drawn(title, {**fed, **given}), model.nodes, problems)


def _is_svg(output: str, is_asked_for: bool) -> bool:
    suffix = Path(output).suffix.lower()
    if suffix not in (".dot", ".gv", ".svg") or (is_asked_for and suffix != ".svg"):
        wanted = ".svg" if is_asked_for else ".dot or .svg"
        raise Error(f"Cannot write {output}: the suffix tells the format. End it in {wanted}.")
    return suffix == ".svg"


def _open(path: str, params: str | None) -> "_Subject | OnnxFile":
    """A bare net is drawn whatever it holds, and ONNX too. Other models must be servable."""
    specimen = Specimen(path)
    is_onnx = (table.by_content(specimen) or table.by_name(specimen)) is table.ONNX
    if params is None and specimen.is_file and not (specimen.starts_with_a_blob or is_onnx):
        data = readers.read_message(path)
        try:
            program = messages.parse_net_or_plan(data, path)
        except Error:
            if not messages.is_binary(data):
                raise
        else:
            return _Subject(program.name or Path(path).name, readers.operators_of(program), {}, {})
    parts = sources.find(path, readers.parameters_at(params))
    if onnx := sources.as_onnx(model_loader.unpacked(parts[0], None)[0], parts[1]):
        return onnx
    model, settings = model_loader.open_model(*parts, False, None, "CPU", None)
    ports = Interface(model, settings.IO, loddable=True, batch_size=None).ports
    declared = {port.name: port for port in ports}
    return _Subject(Path(path).name, model.net.op, inference.specs_of(model.parameters), declared)


def _declared_specs(subject: _Subject) -> dict[str, TensorSpec]:
    """A batch that is free is drawn as 1."""
    return {
        name: TensorSpec(
            [1 if size is None else size for size in shape], "f4" if dtype is None else dtype
        )
        for name, dtype, shape, *_ in subject.declared.values()
        if shape is not None and None not in shape[1:]
    }


def _shape(text: str, inputs: Sequence[str], ports: Mapping[str, Port]) -> tuple[str, TensorSpec]:
    name, _, rest = text.rpartition("=")
    sizes, _, type_name = rest.partition(":")
    parts = [
        size.strip() for size in re.split("[,x]", sizes.strip("[](), ")) if sizes.strip("[]()")
    ]
    if not all(size.isdecimal() and len(size) < 19 for size in parts):
        raise Error(f"Cannot read --shape {text!r}. Write it as data=1,3,224,224 or label=8:int32.")
    name = name or next(iter([*ports, *inputs]), "")
    if name not in inputs:
        hint = did_you_mean(name, inputs) or f" It has {words.some(inputs) or 'none'}."
        raise Error(f"The net has no input {name!r}.{hint}")
    declared = ports.get(name, Port(name)).dtype
    dtype = dtypes.named(type_name or ("float32" if declared is None else declared.name))
    if dtype is None:
        raise Error(f"--shape {text!r} has an unknown type. Give one such as float32 or int64.")
    return name, TensorSpec(map(int, parts), dtype)
