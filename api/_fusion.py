"""Fuses the operators of a net that is to be trained, whose weights are no constants."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from blobnet.base.dtypes import Tensor
from blobnet.runtime import passes
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.passes.registry import passes as registered
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import mark_as_ours

# What these make has gradients. Their counterparts for a net that has its backward pass follow.
FORWARD = "fold_constants", "fold_shapes", "fuse_gelu", "fuse_norms", "fuse_attention"
BACKWARD = "fold_constants", "split_gradients", "fuse_chains"


def fuse(
    net: NetDef,
    names: Sequence[str],
    keep: Collection[str],
    inputs: Mapping[str, passes.Known],
    literals: Mapping[str, Tensor] = {},
) -> None:
    """Change the net's operators by the passes of these `names`. The blobs to `keep` stay.

    Args:
        literals: Inputs whose values the passes may rely on.
    """
    better, constants = passes.optimize(
        net, literals, keep, map(registered.__getitem__, names), inputs
    )
    del net.op[:]
    for name, x in constants.items():
        if name not in literals:
            how: dict[str, Any] = {"data": x.tobytes(), "dtype": x.dtype.name, "shape": x.shape}
            with scopes.name_scope("", reset=True), scopes.device_scope(None):
                mark_as_ours(op := create_operator("Constant", [], [name], **how))
            net.op.append(op)
    net.op.extend(better.op)
