"""Caffe2's gradients of the operators on bags and segments."""

from collections.abc import Sequence

from blobnet.ops.caffe2_backward.aliases import restate
from blobnet.ops.common import like_input
from blobnet.ops.sparse.bags import bag_weights_gradient, lengths_max_gradient, spread_over_bags
from blobnet.ops.sparse.gather import gather, gather_gradient
from blobnet.runtime import (
    Error,
    Floats,
    Indices,
    Ints,
    Launches,
    Numbers,
    Tensor,
    TensorSpec,
    operator,
)

for _prefix in ("SparseLengths", "Lengths"):
    for _reduction in ("Sum", "Mean"):
        restate(
            f"{_prefix}IndicesInGradient{_reduction}Gradient",
            spread_over_bags,
            "dy lengths items",
            fixed={"mean": _reduction == "Mean"},
        )
restate(
    "SparseLengthsIndicesInGradientWeightedSumGradient",
    spread_over_bags,
    "weights dy lengths items",
    fixed={"mean": False},
    unread={"grad_on_weights": False},
)
restate("LengthsMaxWithMainInputAndForwardOutputGradient", lengths_max_gradient, "y dy lengths x")
restate(
    "UnsortedSegmentSumGradient",
    gather,
    "x ids",
    fixed={"axis": 0, "wrap_indices": False, "match_outer": False, "dense_gradient": False},
    unread={"num_segments": -1},
)


@operator("SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient", outputs=2)
def weighted_bags_gradient(
    weights: Floats,
    dy: Floats,
    lengths: Ints,
    table: Floats,
    ids: Indices,
    *,
    grad_on_weights: bool = True,
    out: Sequence[Tensor],
) -> Launches:
    """Give what SpreadOverBags and BagWeightsGradient give, for SparseLengthsWeightedSum."""
    yield from spread_over_bags(dy, lengths, ids, weights, out=out[0])
    yield from bag_weights_gradient(table, ids, lengths, dy, out=out[1])


@weighted_bags_gradient.infer
def _(
    weights: TensorSpec, dy: TensorSpec, lengths: TensorSpec, table: TensorSpec, ids: TensorSpec
) -> list[TensorSpec]:
    if not weights.shape == ids.shape == (ids.size,):
        raise Error("`weights` and `ids` must be vectors of one length")
    if dy.shape != (bags := (lengths.size, *table.shape[1:])):
        raise Error(f"the gradient of the bags must have the shape {list(bags)}")
    return [TensorSpec((ids.size, *table.shape[1:])), weights]


@operator("BatchGatherGradient")
def batch_gather_gradient(
    x: Tensor,
    ids: Indices,
    dy: Numbers,
    *,
    axis: int = 1,
    wrap_indices: bool = False,
    match_outer: bool = False,
    out: Tensor,
) -> Launches:
    """Caffe2's form of GatherGradient, whose `axis` is 1 by default."""
    how = {"axis": axis, "wrap_indices": wrap_indices, "match_outer": match_outer}
    yield from gather_gradient(x, ids, dy, out=out, **how)


batch_gather_gradient.infer(like_input)
