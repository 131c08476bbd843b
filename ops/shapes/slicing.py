"""Slice, which cuts a box out of a tensor."""

import functools
from collections.abc import Sequence
from typing import Any

from blobnet.ops.shapes.copying import copy_view
from blobnet.ops.shapes.sizes import sizes_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)


@operator("Slice")
def slice_tensor(
    x: Tensor,
    given_starts: Sizes | None = None,
    given_ends: Sizes | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    out: Tensor,
) -> Launches:
    """Cut the leading axes of `x` from `starts` up to `ends`, which are arguments or inputs.

    Negative bounds count from one past the end, so -1 is the end and -2 drops one element.
    Bounds beyond the end stop there.
    """
    yield copy_view(_box(x, out.shape, given_starts, starts), out)


@slice_tensor.infer
def _infer_slice(
    x: TensorSpec,
    given_starts: TensorSpec | None,
    given_ends: TensorSpec | None,
    *,
    starts: Sequence[int] | None,
    ends: Sequence[int] | None,
) -> TensorSpec | None:
    starts, ends = sizes_from(given_starts, starts, "starts"), sizes_from(given_ends, ends, "ends")
    if starts is None or ends is None:
        return None
    if not len(starts) == len(ends) <= x.ndim:
        raise Error(f"it needs as many starts as ends, and at most {x.ndim} of each")
    sizes = list(x.shape)
    for axis, (start, end, size) in enumerate(zip(starts, ends, x.shape, strict=False)):
        first, past = _position(start, size), _position(end, size)
        if not 0 <= first <= past:
            raise Error(f"axis {axis}, of size {size}, cannot be cut from {start} to {end}")
        sizes[axis] = past - first
    return TensorSpec(sizes, x.dtype)


@slice_tensor.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **bounds: Any) -> Any:
    return net.SliceGradient([dy, *inputs], **bounds)


@operator("SliceGradient")
def slice_gradient(
    dy: Tensor,
    x: Tensor,
    given_starts: Sizes | None = None,
    given_ends: Sizes | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    out: Tensor,
) -> Launches:
    """Put `dy` where Slice cut it from `x`, with zeros round it."""
    yield functools.partial(out.fill, 0)
    yield copy_view(dy, _box(out, dy.shape, given_starts, starts))


@slice_gradient.infer
def _(
    dy: TensorSpec,
    x: TensorSpec,
    given_starts: TensorSpec | None,
    given_ends: TensorSpec | None,
    **bounds: Any,
) -> TensorSpec:
    y = _infer_slice(x, given_starts, given_ends, **bounds)
    if y is not None and y.shape != dy.shape:
        raise Error(f"the gradient must have the slice's shape, {list(y.shape)}")
    return TensorSpec(x.shape, dy.dtype)


def _position(bound: int, size: int) -> int:
    return size + 1 + bound if bound < 0 else min(bound, size)


def _box(x: Tensor, shape: Shape, given: Tensor | None, starts: Sequence[int] | None) -> Tensor:
    """Give the view of `x` that has `shape` and begins at the starts."""
    corner = map(_position, (starts or ()) if given is None else given.ravel().tolist(), x.shape)
    cuts = tuple(slice(first, first + size) for first, size in zip(corner, shape, strict=False))
    return x[cuts] if cuts else x
