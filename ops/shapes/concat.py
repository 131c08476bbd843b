"""Concat and Split, each of which is the other's gradient."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index, check_same_type
from blobnet.ops.kernels.copies import copy_view, tells_sizes, write_sizes
from blobnet.ops.shapes.channels import Order
from blobnet.ops.shapes.sizes import sizes_from
from blobnet.runtime import (
    MANY,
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


@operator("Concat", outputs=2)
def concat(
    *parts: Tensor,
    axis: int | None = None,
    order: Order = "NCHW",
    add_axis: bool = False,
    out: Sequence[Tensor],
) -> Launches:
    """Join tensors along `axis`, by default the channels of `order`.

    With `add_axis`, a given `axis` is a new one, along which they are stacked. The second output
    holds each part's size along the axis, as int32.
    """
    whole, sizes = out
    check_same_type(*parts)
    axis = _joining_axis(axis, order, whole.ndim)
    places = list(_places(whole, parts, axis))
    for part, place in zip(parts, places, strict=True):
        yield copy_view(part.reshape(place.shape), place)
    yield from write_sizes([place.shape[axis] for place in places], sizes)


@concat.infer
def _(
    *parts: TensorSpec, axis: int | None, order: Order, add_axis: bool
) -> tuple[TensorSpec, TensorSpec]:
    stacked = add_axis and axis is not None
    axis = _joining_axis(axis, order, parts[0].ndim + stacked)
    shapes = [(*x.shape[:axis], 1, *x.shape[axis:]) if stacked else x.shape for x in parts]
    for position, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]) or _resized(shape, axis) != _resized(shapes[0], axis):
            allowed = "" if stacked else f" in more than axis {axis}"
            raise Error(f"the shapes of inputs 0 and {position} differ{allowed}")
    sizes = [shape[axis] for shape in shapes]
    is_known = axis == 0 and all(x.values is not None for x in parts)
    values = [value for x in parts for value in x.values or ()] if is_known else None
    whole = TensorSpec(_resized(shapes[0], axis, sum(sizes)), parts[0].dtype, values)
    return whole, TensorSpec([len(sizes)], np.int32, sizes)


tells_sizes(concat, 1)


@concat.gradient
def _(
    net: Net,
    dy: BlobReference | None,
    *,
    parts: Sequence[BlobReference],
    out: Sequence[BlobReference],
    **arguments: Any,
) -> Any:
    return dy and net.Split([dy, out[1]], len(parts), **arguments)


@operator("Split", outputs=(1, MANY))
def split_tensor(
    x: Tensor,
    sizes: Sizes | None = None,
    *,
    split: Sequence[int] = (),
    axis: int | None = None,
    order: Order = "NCHW",
    add_axis: bool = False,
    uneven: bool = False,
    out: Sequence[Tensor],
) -> Launches:
    """Cut `x` into its outputs along `axis`, by default the channels of `order`.

    The parts have the sizes in `split` or in `sizes`, or else equal ones; with `uneven`, the last
    may be smaller. With `add_axis`, each takes one index of a given `axis`, and lacks that axis.
    """
    places = _places(x, out, _joining_axis(axis, order, x.ndim))
    for part, place in zip(out, places, strict=True):
        yield copy_view(place, part.reshape(place.shape))


@split_tensor.infer
def _(
    x: TensorSpec,
    sizes: TensorSpec | None,
    *,
    split: Sequence[int],
    axis: int | None,
    order: Order,
    add_axis: bool,
    uneven: bool,
    outputs: int,
) -> list[TensorSpec] | None:
    stacked = add_axis and axis is not None
    axis = _joining_axis(axis, order, x.ndim)
    total = x.shape[axis]
    if stacked:
        if total != outputs:
            raise Error(f"with add_axis it needs {total} outputs, one for each index of the axis")
        return [TensorSpec(_resized(x.shape, axis), x.dtype)] * outputs
    if sizes is None and not split:
        if total % outputs and not uneven:
            raise Error(
                f"axis {axis}, of size {total}, does not divide into {outputs} equal parts. "
                "Give their sizes in 'split'"
            )
        each = -(-total // outputs)
        split = [min(each, max(total - n * each, 0)) for n in range(outputs)]
    wanted = sizes_from(sizes, split or None, "split")
    if wanted is None:
        return None
    if len(wanted) != outputs or min(wanted) < 0 or sum(wanted) != total:
        raise Error(f"it needs {outputs} sizes that add up to {total}, not {list(wanted)}")
    return [TensorSpec(_resized(x.shape, axis, size), x.dtype) for size in wanted]


@split_tensor.gradient
def _(
    net: Net,
    *above: BlobReference | None,
    out: Sequence[BlobReference],
    axis: int | None,
    order: Order,
    add_axis: bool,
) -> Any:
    parts = [dy or net.ZerosLike(y) for dy, y in zip(above, out, strict=True)]
    return net.Concat(parts, 2, axis=axis, order=order, add_axis=add_axis)[0]


def _joining_axis(axis: int | None, order: Order, ndim: int) -> int:
    channels = 1 if order == "NCHW" else -1
    return axis_index(channels if axis is None else axis, ndim)


def _resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Put `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _places(whole: Tensor, parts: Sequence[Tensor], axis: int) -> Iterator[Tensor]:
    """Give the view of `whole` in which each part lies."""
    sizes = (part.shape[axis] if part.ndim == whole.ndim else 1 for part in parts)
    for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        yield whole[(slice(None),) * axis + (slice(start, stop),)]
