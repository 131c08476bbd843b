"""Cond, which chooses between two functions."""

from collections.abc import Sequence
from typing import Any

from blobnet.ops.control.functions import Derivative, Function
from blobnet.ops.control.nested import is_true
from blobnet.runtime import MANY, BlobReference, Bools, Context, Net, operator
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import own_operators


@operator("Cond", inputs=(1, MANY))
def cond(
    condition: Bools,
    *values: object,
    ctx: Context,
    then_net: NetDef,
    else_net: NetDef,
    captured: Sequence[str] = (),
) -> tuple[Any, ...]:
    """Give the external outputs of `then_net` if `condition` is true, and else of `else_net`.

    Unlike those of If, the nets have blobs of their own. They see only `values`, under the names
    in `captured`, and may not change them. The gradient runs the chosen net again.
    """
    role, net = ("then", then_net) if is_true(condition) else ("else", else_net)
    return tuple(Function.kept(ctx, role, net, captured)())


own_operators["Cond"].isolates = True


@cond.gradient
def _(
    net: Net,
    *above: BlobReference | None,
    inputs: Sequence[BlobReference],
    then_net: NetDef,
    else_net: NetDef,
    captured: Sequence[str],
) -> list[BlobReference | None]:
    given = {position: dy for position, dy in enumerate(above) if dy}
    then, otherwise = (Derivative(branch, given, captured) for branch in (then_net, else_net))
    wanted = [name for name in captured if then.reaches(name) or otherwise.reaches(name)]
    if not wanted:
        return []
    gradients = [net.NextBlob() for _ in wanted]
    net.Cond(
        [*inputs, *given.values()],
        gradients,
        then_net=then.function((), wanted),
        else_net=otherwise.function((), wanted),
        captured=[*captured, *then.seeds],
    )
    return [None, *map(dict(zip(wanted, gradients, strict=True)).get, captured)]
