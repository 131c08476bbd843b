"""Add If and While operators whose nets have local blobs (`caffe2.python.control_ops_util`)."""

from collections.abc import Collection, Iterable

from blobnet.base.errors import Error, listed
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.graph.references import BlobReference, scoped
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef

__all__ = ["add_if_op", "add_while_op"]


def add_if_op(
    if_net: Net,
    cond_blob: str,
    lexical_scope: Iterable[str],
    then_net: Net,
    else_net: Net | None = None,
) -> None:
    """Add an If operator that runs one of two nets.

    Args:
        if_net: The net that gets the operator.
        cond_blob: A blob that holds one bool.
        lexical_scope: The outer blobs that the branches may read and write. Any other blob that
            they write is local.
        then_net: The net to run if the condition is true.
        else_net: The net to run otherwise, if any.

    Raises:
        Error: A branch reads an outer blob that is not in `lexical_scope`.
    """
    nets = {"then_net": then_net, "else_net": else_net}
    _add_operator(if_net, "If", scoped(cond_blob), set(lexical_scope), nets)


def add_while_op(
    while_net: Net,
    cond_blob: str,
    lexical_scope: Iterable[str],
    loop_body_net: Net,
    condition_body_net: Net | None = None,
) -> None:
    """Add a While operator that runs a net for as long as a condition is true.

    Args:
        while_net: The net that gets the operator.
        cond_blob: A blob that holds one bool.
        lexical_scope: The outer blobs that the loop may read and write, besides `cond_blob`. Any
            other blob that it writes is local.
        loop_body_net: The loop's body.
        condition_body_net: A net that computes `cond_blob` before each iteration. Without one, the
            body must update it.

    Raises:
        Error: A net reads an outer blob that is not in `lexical_scope`, or `condition_body_net`
            does not write `cond_blob`.
    """
    condition, visible = scoped(cond_blob), set(lexical_scope)
    if condition_body_net is not None:
        if condition not in dataflow.written(condition_body_net.Proto().op):
            raise Error(
                f"Net {condition_body_net.Name()!r} must write the loop's condition, {condition!r}."
            )
        if condition not in visible:
            while_net.Const(False, condition)
    nets = {"loop_net": loop_body_net, "cond_net": condition_body_net}
    _add_operator(while_net, "While", condition, visible | {condition}, nets)


def _add_operator(
    net: Net,
    op_type: str,
    condition: BlobReference,
    visible: Collection[str],
    nested: dict[str, Net | None],
) -> None:
    given = {argument: inner.Proto() for argument, inner in nested.items() if inner is not None}
    scopes = {name: net.NextScopedBlob(f"{net.Name()}/{op_type}_{name}") for name in given}
    wrapped = {name: _wrapped_in_do(given[name], visible, scopes[name]) for name in given}
    for scope in scopes.values():
        net.CreateScope([], scope)
    blocks = [wrapper.op[0] for wrapper in wrapped.values()]
    inputs = _references([condition, *(name for block in blocks for name in block.input)])
    outputs = _references(name for block in blocks for name in block.output)
    net.add(op_type, inputs, outputs, **wrapped)
    declared = {*net.Proto().external_output, *scopes.values()}
    net.AddExternalOutput(*(name for name in outputs if name not in declared))


def _wrapped_in_do(net: NetDef, visible: Collection[str], scope: BlobReference) -> NetDef:
    read = dataflow.read_before_written(net.op)
    if hidden := [name for name in read if name not in visible]:
        raise Error(
            f"Net {net.name!r} reads {listed(hidden)}, which it cannot see. "
            "List it among the external blobs, or in the `initial_scope` of the NetBuilder."
        )
    written = [name for name in dataflow.written(net.op) if name in visible]
    shared = _references([*read, *written])
    block = create_operator(
        "Do",
        _references([*read, scope]),
        _references([*written, scope]),
        net=net,
        inner_blobs=shared,
        outer_blobs_idx=range(len(shared)),
    )
    return NetDef(name=f"do_{net.name}", op=[block])


def _references(names: Iterable[str]) -> list[BlobReference]:
    """Give each name once, as a reference, so that no name scope is applied to it again."""
    return list(map(BlobReference, dict.fromkeys(names)))
