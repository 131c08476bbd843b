"""`caffe2.python.net_drawer`: nets as pydot graphs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from blobnet.db.errors import Error
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef

if TYPE_CHECKING:
    import pydot

_OPERATOR_STYLE = {"shape": "box", "style": "filled", "fillcolor": "lightsteelblue"}
_BLOB_STYLE = {"shape": "ellipse"}


class _Drawing:
    def __init__(self, operators_or_net: Any, name: str | None, rankdir: str) -> None:
        try:
            import pydot
        except ImportError:
            raise Error("Drawing a net needs pydot. Run `pip install pydot`.") from None
        self._pydot = pydot
        net = operators_or_net.Proto() if hasattr(operators_or_net, "Proto") else operators_or_net
        self.ops: Iterable[OperatorDef] = net.op if isinstance(net, NetDef) else net
        title = name or (net.name if isinstance(net, NetDef) else "") or "net"
        self.graph = pydot.Dot(_quoted(title), rankdir=rankdir)
        self._count = 0

    def node(self, label: str, style: dict[str, str]) -> str:
        # Names go only into labels: in a node's id, a colon would mean a port.
        self._count += 1
        self.graph.add_node(
            self._pydot.Node(f"n{self._count}", None, label=_quoted(label), **style)
        )
        return f"n{self._count}"

    def operator(self, position: int, op: OperatorDef) -> str:
        label = f"{op.name}/{op.type}" if op.name else op.type
        return self.node(f"{label} (op#{position})", _OPERATOR_STYLE)

    def edge(self, source: str, target: str) -> None:
        self.graph.add_edge(self._pydot.Edge(source, target))


def _quoted(text: str) -> str:
    """Quote text so that Graphviz shows it as it is, whatever it holds."""
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return '"' + visible.replace("\\", "\\\\").replace("&", "&amp;").replace('"', "&quot;") + '"'


def GetPydotGraph(
    operators_or_net: Any, name: str | None = None, rankdir: str = "LR"
) -> "pydot.Dot":
    """Draw operators and blobs. A blob gets a new node each time that it is written."""
    drawing = _Drawing(operators_or_net, name, rankdir)
    blobs: dict[str, str] = {}
    for position, op in enumerate(drawing.ops):
        node = drawing.operator(position, op)
        for blob in op.input:
            if blob not in blobs:
                blobs[blob] = drawing.node(blob, _BLOB_STYLE)
            drawing.edge(blobs[blob], node)
        for blob in op.output:
            blobs[blob] = drawing.node(blob, _BLOB_STYLE)
            drawing.edge(node, blobs[blob])
    return drawing.graph


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
) -> "pydot.Dot":
    """Draw operators alone. `minimal_dependency` leaves out the edges that others imply."""
    drawing = _Drawing(operators_or_net, name, rankdir)
    writers: dict[str, int] = {}
    nodes: list[str] = []
    # For each operator, a bit for each operator that it depends on.
    ancestors: list[int] = []
    for position, op in enumerate(drawing.ops):
        nodes.append(drawing.operator(position, op))
        parents = sorted({writers[blob] for blob in op.input if blob in writers})
        implied = 0
        for parent in reversed(parents):
            if not (minimal_dependency and implied >> parent & 1):
                drawing.edge(nodes[parent], nodes[-1])
            implied |= ancestors[parent] | 1 << parent
        ancestors.append(implied if minimal_dependency else 0)
        writers.update(dict.fromkeys(op.output, position))
    return drawing.graph
