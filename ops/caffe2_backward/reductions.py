"""Caffe2's gradients of the reductions."""

from blobnet.ops.caffe2_backward.aliases import restate
from blobnet.ops.reductions.ends import reduce_end_gradient
from blobnet.ops.reductions.extremes import reduce_extreme_gradient
from blobnet.ops.reductions.sums import reduce_sum_gradient

_OVER_AXES = {"noop_with_empty_axes": False}

restate(
    "SumElementsGradient",
    reduce_sum_gradient,
    "x dy",
    fixed={"axes": (), "keepdims": False, **_OVER_AXES},
)
restate("ReduceMeanGradient", reduce_sum_gradient, "dy x y", fixed={"average": True, **_OVER_AXES})
for _extreme in ("Max", "Min"):
    restate(
        f"Reduce{_extreme}Gradient",
        reduce_extreme_gradient,
        "dy x y",
        fixed={"share_ties": False, **_OVER_AXES},
        unread={"keepdims": True},
    )
for _end in ("Front", "Back"):
    for _reduction in ("Sum", "Mean"):
        restate(
            f"Reduce{_end}{_reduction}Gradient",
            reduce_end_gradient,
            "dy x [lengths]",
            fixed={"front": _end == "Front", "average": _reduction == "Mean"},
        )
