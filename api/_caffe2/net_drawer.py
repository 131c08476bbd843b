"""Draw nets as pydot graphs (`caffe2.python.net_drawer`). This needs the `draw` extra."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from blobnet.base.errors import Error
from blobnet.runtime.display import graphviz
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef

if TYPE_CHECKING:
    import pydot

__all__ = ["GetPydotGraph", "GetPydotGraphMinimal"]


def GetPydotGraph(
    operators_or_net: Any, name: str | None = None, rankdir: str = "LR"
) -> "pydot.Dot":
    """Return a `pydot.Dot` graph of operators and blobs, with a node for each write of a blob.

    Args:
        operators_or_net: A `Net`, a `NetDef`, a `ModelHelper` or a list of `OperatorDef`s.
        name: The graph's title. The default is the net's name.
        rankdir: Graphviz's layout direction, such as "LR" or "TB".

    Raises:
        Error: pydot is not installed.
    """
    return _as_pydot(graphviz.operators_and_blobs(*_title_and_ops(operators_or_net, name)), rankdir)


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
) -> "pydot.Dot":
    """Return a `pydot.Dot` graph of operators and their dependencies, without the blobs.

    Args:
        operators_or_net: A `Net`, a `NetDef`, a `ModelHelper` or a list of `OperatorDef`s.
        name: The graph's title. The default is the net's name.
        rankdir: Graphviz's layout direction, such as "LR" or "TB".
        minimal_dependency: Leave out the edges that other edges imply.

    Raises:
        Error: pydot is not installed.
    """
    title, ops = _title_and_ops(operators_or_net, name)
    return _as_pydot(graphviz.operators_alone(title, ops, only_direct=minimal_dependency), rankdir)


def _title_and_ops(operators_or_net: Any, name: str | None) -> tuple[str, Iterable[OperatorDef]]:
    net = operators_or_net.Proto() if hasattr(operators_or_net, "Proto") else operators_or_net
    if isinstance(net, NetDef):
        return name or net.name or "net", net.op
    return name or "net", net


def _as_pydot(graph: graphviz.Graph, rankdir: str) -> "pydot.Dot":
    try:
        import pydot
    except ImportError:
        raise Error("Drawing a net needs pydot. Run `pip install pydot`.") from None
    made = pydot.Dot(graphviz.quoted(graph.title), rankdir=rankdir)
    for node, attributes in graph.nodes.items():
        made.add_node(pydot.Node(node, None, **attributes))
    for source, target in graph.edges:
        made.add_edge(pydot.Edge(source, target))
    return made
