"""Caffe2's gradients of InstanceNorm and Dropout."""

from blobnet.ops.caffe2_backward.aliases import restate
from blobnet.ops.common import copy_elements, same_shapes
from blobnet.ops.elementwise.dropout import check_ratio, dropout_gradient
from blobnet.ops.normalization.groups import group_norm_gradient
from blobnet.runtime import Bools, Error, Floats, Launches, Tensor, TensorSpec, operator

restate(
    "InstanceNormGradient",
    group_norm_gradient,
    "x gamma beta dy [mean] [inverse_std]",
    fixed={"group": None},
)


@operator("DropoutGrad", in_place=True)
def dropout_grad(
    dy: Floats, mask: Bools | None = None, *, is_test: bool = False, ratio: float = 0.5, out: Tensor
) -> Launches:
    """Caffe2's form of DropoutGradient. With `is_test`, it copies `dy`."""
    if is_test:
        yield from copy_elements(dy, out)
    else:
        yield from dropout_gradient(dy, mask, ratio=ratio, out=out)


@dropout_grad.infer
def _(dy: TensorSpec, mask: TensorSpec | None, *, is_test: bool, ratio: float) -> TensorSpec:
    check_ratio(ratio)
    if is_test:
        return dy
    if mask is None:
        raise Error("without `is_test`, it needs Dropout's mask as a second input")
    return same_shapes(dy, mask)
