"""Operators that run nets: branches, loops, and blocks with blobs of their own."""

from collections.abc import Sequence

import numpy as np

from blobnet.base import dtypes
from blobnet.db.records import codecs
from blobnet.runtime import MANY, Blob, Context, Error, operator
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import BlobMap, cells_of
from blobnet.runtime.execution.context import stream_key
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import operators
from blobnet.runtime.workspace import Workspace


def _bound(ctx: Context, *nets: NetDef | None) -> list[BoundNet | None]:
    """Bind all the nets at the first run, so that a mistake in a rare branch shows at once."""
    if "nets" not in ctx.state:
        ctx.state["nets"] = [
            None if net is None else _bind(ctx, net, ctx.workspace) for net in nets
        ]
    bound: list[BoundNet | None] = ctx.state["nets"]
    return bound


def _bind(ctx: Context, net: NetDef, workspace: BlobMap) -> BoundNet:
    bound = BoundNet(net, workspace, within=stream_key(ctx))
    bound.create_outputs()
    return bound


def _run(net: BoundNet | None) -> None:
    if net is not None:
        net.run()


def is_true(value: object) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == np.bool_ and value.size == 1:
        return bool(value)
    if isinstance(value, Empty):
        raise Error(f"its condition {value.value}. Feed it, or run the net that makes it")
    raise Error(f"its condition must be one bool, not {dtypes.describe(value)}")


@operator("If", inputs=(1, MANY), outputs=(0, MANY), in_place="any")
def run_if(
    condition: Blob, *used: Blob, ctx: Context, then_net: NetDef, else_net: NetDef | None = None
) -> None:
    """Run `then_net` if `condition`, one bool, is true, and otherwise `else_net`.

    Both run in the operator's workspace. Further inputs, and the outputs, only declare the blobs
    that they read and write.
    """
    then, otherwise = _bound(ctx, then_net, else_net)
    _run(then if is_true(condition.value) else otherwise)


@operator("While", inputs=(1, MANY), outputs=(0, MANY), in_place="any")
def run_while(
    condition: Blob, *used: Blob, ctx: Context, loop_net: NetDef, cond_net: NetDef | None = None
) -> None:
    """Run `loop_net` for as long as `condition`, one bool, is true.

    `cond_net` runs before each test. Both run in the operator's workspace. Further inputs, and
    the outputs, only declare the blobs that they read and write.
    """
    test, body = _bound(ctx, cond_net, loop_net)
    _run(test)
    while is_true(condition.value):
        _run(body)
        _run(test)


class Scope:
    """Remembers the workspace in which a Do last ran."""

    def __init__(self) -> None:
        self.workspace: BlobMap | None = None

    def __repr__(self) -> str:
        return "Scope()"


# It holds only scratch values, but without a codec its workspace could not be saved whole.
codecs.register("blobnet.Scope", Scope, lambda _: b"", lambda _: Scope())


@operator("CreateScope")
def create_scope() -> Scope:
    """Give a new scope, which is the last input and the last output of Do."""
    return Scope()


@operator("Do", outputs=(1, MANY), in_place="any")
def run_apart(
    *blobs: Blob,
    ctx: Context,
    net: NetDef,
    inner_blobs: Sequence[str] = (),
    outer_blobs_idx: Sequence[int] = (),
    reuse_workspace: bool = False,
    copy_external_blobs: bool = False,
    saved_fwd_blobs: Sequence[str] = (),
) -> None:
    """Run `net` in a workspace of its own, which sees only the operator's inputs and outputs.

    The last input and the last output are one scope, from CreateScope. The others are numbered,
    inputs first and each name once: the net knows number `outer_blobs_idx[i]` as `inner_blobs[i]`.
    With `reuse_workspace`, it also sees the blobs of the last Do that ran with this scope.
    `copy_external_blobs` and `saved_fwd_blobs` serve Caffe2's gradients, and have no effect.
    """
    scope = blobs[-1].value
    if not isinstance(scope, Scope):
        raise Error(f"its last input, {ctx.inputs[-1]!r}, must be the output of CreateScope")
    reused = scope.workspace if reuse_workspace else None
    bound: BoundNet | None = ctx.state.get("net")
    if bound is None or reused not in (None, bound.workspace):
        inner = workspace_beside(ctx.workspace) if reused is None else reused
        for name, outer in inner_names(
            ctx.inputs, ctx.outputs, inner_blobs, outer_blobs_idx
        ).items():
            cells_of(inner).link(name, cells_of(ctx.workspace)[outer])
        bound = ctx.state["net"] = _bind(ctx, net, inner)
    scope.workspace = bound.workspace
    bound.run()


operators["Do"].isolates = True


def workspace_beside(outer: BlobMap) -> Workspace:
    """Give a workspace that shares everything with `outer` but its blobs."""
    inner = Workspace(root=outer.root)
    cells_of(inner).streams = cells_of(outer).streams
    return inner


def inner_names(
    inputs: Sequence[str], outputs: Sequence[str], inner: Sequence[str], positions: Sequence[int]
) -> dict[str, str]:
    """Give, for each name inside a Do, the name outside."""
    outer = list(dict.fromkeys([*inputs[:-1], *outputs[:-1]]))
    if inputs[-1] != outputs[-1]:
        raise Error(f"its last output must be its scope, {inputs[-1]!r}")
    if sorted(positions) != list(range(len(outer))):
        raise Error(
            f"outer_blobs_idx is {list(positions)}, and must number each of {outer} once, from 0"
        )
    if len(inner) != len(outer) or len(set(inner)) != len(inner):
        raise Error(f"inner_blobs is {list(inner)}, and must hold {len(outer)} different names")
    return {name: outer[position] for name, position in zip(inner, positions, strict=True)}
