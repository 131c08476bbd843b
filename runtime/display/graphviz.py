"""Nets as Graphviz graphs. Users' text goes only into labels: in an id, a colon means a port."""

import dataclasses
import shutil
import subprocess
from collections.abc import Iterable, Mapping

from blobnet.base.errors import Error
from blobnet.base.notebook import as_text
from blobnet.runtime.graph import dataflow, inference
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.types import TensorSpec

_OPERATOR = {"shape": "box", "style": "filled", "fillcolor": "lightsteelblue"}
_FAILING = _OPERATOR | {"fillcolor": "salmon"}
_BLOB = {"shape": "ellipse"}


@dataclasses.dataclass
class Graph:
    """`nodes` has each node's attributes by its id, spelt as DOT wants them."""

    title: str
    nodes: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    edges: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    # Why shapes could not be inferred, for each operator that is drawn as failing.
    failures: list[str] = dataclasses.field(default_factory=list)

    def add(self, style: Mapping[str, str], *lines: object) -> str:
        node = f"n{len(self.nodes) + 1}"
        self.nodes[node] = {"label": quoted(*lines), **style}
        return node

    def add_operator(self, position: int, op: OperatorDef) -> str:
        return self.add(_OPERATOR, f"{op.name}{'/' * bool(op.name)}{op.type} (op#{position})")

    def add_blob(self, name: str, about: object = None) -> str:
        return self.add(_BLOB, name, *([] if about is None else [about]))

    def as_dot(self) -> str:
        lines = [
            f"digraph net {{\n  graph [label={quoted(self.title)}, labelloc=t];",
            '  node [fontname="Helvetica", fontsize=11];',
            *(
                f"  {node} [{', '.join(map('='.join, attributes.items()))}];"
                for node, attributes in self.nodes.items()
            ),
            *(f"  {source} -> {target};" for source, target in self.edges),
        ]
        return "\n".join(lines) + "\n}\n"

    def as_svg(self, timeout: float | None = None) -> str:
        if (program := shutil.which("dot")) is None:
            raise Error(
                "SVG needs Graphviz's `dot` program. Run `apt install graphviz` or "
                "`brew install graphviz`."
            )
        try:
            done = subprocess.run(
                [program, "-Tsvg"],
                input=self.as_dot(),
                capture_output=True,
                encoding="utf-8",
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Error(f"Graphviz could not draw the net: {error}.") from error
        if done.returncode:
            raise Error(f"Graphviz could not draw the net: {done.stderr.strip()}")
        return done.stdout


def quoted(*lines: object) -> str:
    """Quote text so that Graphviz shows it as it is, whatever it holds."""
    escaped = (
        as_text(line).replace("\\", "\\\\").replace("&", "&amp;").replace('"', "&quot;")
        for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'


def operators_and_blobs(
    title: str, ops: Iterable[OperatorDef], given: Mapping[str, TensorSpec] | None = None
) -> Graph:
    """A blob gets a new node each time that it is written. With `given`, shapes are inferred."""
    graph, known = Graph(title), dict(given or {})
    latest: dict[str, str] = {}

    def add_blob(name: str) -> str:
        latest[name] = graph.add_blob(name, known.get(name))
        return latest[name]

    for position, op in enumerate(ops):
        node = graph.add_operator(position, op)
        graph.edges += [(latest.get(name) or add_blob(name), node) for name in _read_by(op)]
        try:
            specs = {} if given is None else inference.infer_operator(op, known)
        except Exception as error:
            # A drawing is wanted most when the net is wrong.
            inputs = ", ".join(f"{name!r} {known[name]}" for name in op.input if name in known)
            graph.failures.append(f"{op.type} (op#{position}) cannot run on {inputs}: {error}")
            graph.nodes[node] |= _FAILING
            specs = {}
        written = dataflow.written([op])
        for name in written:
            known.pop(name, None)
        known |= specs
        graph.edges += [(node, add_blob(name)) for name in written]
    return graph


def operators_alone(title: str, ops: Iterable[OperatorDef], *, only_direct: bool) -> Graph:
    """`only_direct` leaves out the edges that others imply."""
    graph = Graph(title)
    writers: dict[str, int] = {}
    nodes: list[str] = []
    # For each operator, a bit for each operator that it depends on.
    ancestors: list[int] = []
    for position, op in enumerate(ops):
        nodes.append(graph.add_operator(position, op))
        implied = 0
        for parent in sorted({writers[n] for n in _read_by(op) if n in writers}, reverse=True):
            if not implied >> parent & 1:
                graph.edges.append((nodes[parent], nodes[-1]))
            if only_direct:
                implied |= ancestors[parent] | 1 << parent
        ancestors.append(implied)
        writers.update(dict.fromkeys(dataflow.written([op]), position))
    return graph


def _read_by(op: OperatorDef) -> Iterable[str]:
    return dict.fromkeys(dataflow.read_by(op))
