"""Running sums and products along an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index, same_shapes
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Net,
    Numbers,
    Operator,
    Reals,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)


def scan(ufunc: np.ufunc, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    result = np.empty_like(x)
    old, new = (_in_order(tensor, axis, reverse) for tensor in (x, result))
    if exclusive:
        new[:1] = ufunc.identity
        old, new = old[:-1], new[1:]
    ufunc.accumulate(old, 0, x.dtype, new)
    return result


def _in_order(x: Tensor, axis: int, reverse: bool) -> Tensor:
    """View `x` so that a scan runs forward along its first axis."""
    return np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]


def _declare(name: str, noun: str, ufunc: np.ufunc) -> Operator:
    def accumulate(
        x: Numbers,
        given_axis: Sizes | None = None,
        *,
        axis: int | None = None,
        exclusive: bool = False,
        reverse: bool = False,
        out: Tensor,
    ) -> None:
        along = axis if given_axis is None else given_axis.item()
        out[...] = scan(ufunc, x, along or 0, exclusive, reverse)

    accumulate.__doc__ = (
        f"Give the running {noun} of `x` along `axis`, which is an argument or an input.\n\n"
        "With `exclusive`, each leaves out its own element. With `reverse`, they run from the end."
    )
    declared = operator(name)(accumulate)

    @declared.infer
    def _(x: TensorSpec, given_axis: TensorSpec | None, *, axis: int | None) -> TensorSpec:
        if (along := number_from(given_axis, axis, "axis")) is not None:
            axis_index(along, x.ndim)
        return x

    return declared


@_declare("CumSum", "sums", np.add).gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
    return net.CumSum([dy, *inputs[1:]], **how | {"reverse": not how["reverse"]})


@_declare("CumProd", "products", np.multiply).gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
    return net.CumProdGradient([dy, *inputs], **how)


@operator("CumProdGradient")
def cum_prod_gradient(
    dy: Reals,
    x: Reals,
    given_axis: Sizes | None = None,
    *,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    out: Tensor,
) -> None:
    """Give the gradient of CumProd's `x`, from `dy`, that of its output. `x` may hold zeros."""
    along = axis_index((axis or 0) if given_axis is None else given_axis.item(), x.ndim)
    out[...] = scan(np.multiply, x, along, True, reverse)
    dy, x, dx = (_in_order(tensor, along, reverse) for tensor in (dy, x, out))
    # The gradient of the product of all the elements up to the i-th, by way of later products.
    later = np.zeros(x.shape[1:], x.dtype)
    for i in reversed(range(len(x))):
        own = later if exclusive else later + dy[i]
        dx[i] *= own
        later = own * x[i] + dy[i] if exclusive else own * x[i]


@cum_prod_gradient.infer
def _(dy: TensorSpec, x: TensorSpec) -> TensorSpec:
    return same_shapes(x, dy)
