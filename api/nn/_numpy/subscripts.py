"""`x[...]`, with NumPy's meaning."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.nn import _samples
from blobnet.nn._nodes import Node, refusal
from blobnet.nn._numpy.shapes import axes_of, broadcast_to, expand_dims, moveaxis, squeeze, stack
from blobnet.nn._values import (
    Axes,
    Length,
    Size,
    Value,
    as_value,
    call,
    implements,
    samples_of,
    specs_for,
    vector,
)
from blobnet.runtime.schemas.schema import own_operators
from blobnet.runtime.types import TensorSpec

_END = np.iinfo(np.int64).max


@implements(operator.getitem)
def getitem(x: Value, index: Any) -> Value:
    items = _one_for_each_axis(x, index if isinstance(index, tuple) else (index,))
    x = expand_dims(x, [n for n, item in enumerate(items) if item is None])
    if any(isinstance(item, Value) for item in items):
        # Beside an array, a number counts as one too.
        items = [as_value(item) if isinstance(item, int | Size) else item for item in items]
    numbers = {n: item for n, item in enumerate(items) if isinstance(item, int | Size)}
    cuts = {n: item for n, item in enumerate(items) if isinstance(item, slice)}
    cuts |= {axis: _just(x, axis, number) for axis, number in numbers.items()}
    x = _sliced(x, {axis: cut for axis, cut in cuts.items() if not _is_whole(cut)})
    arrays = {n: item for n, item in enumerate(items) if isinstance(item, Value)}
    return _picked(x, arrays) if arrays else squeeze(x, list(numbers))


def _one_for_each_axis(x: Value, index: Sequence[Any]) -> list[Any]:
    """Give ints, sizes, slices and values of integers; and None for each axis to add."""
    items: list[Any] = []
    for item in index:
        if item is None or item is ... or isinstance(item, slice | Size):
            items.append(item)
        elif isinstance(item, int | np.integer) and not isinstance(item, bool):
            items.append(int(item))
        elif (value := as_value(item)).dtype == np.bool_ and value.ndim:
            items += [_Place(value, axis, places) for axis, places in enumerate(_true_in(value))]
        elif value.dtype.kind in "iu":
            items.append(value.astype(np.int64))
        else:
            raise refusal("Indexing", "an index must hold integers, or be a mask", x, value)
    dots = [n for n, item in enumerate(items) if item is ...]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(dots) > 1:
        raise refusal("Indexing", "it is given too many indices", x)
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    sizes = iter(x.shape)
    for n, item in enumerate(items):
        size = None if item is None else next(sizes)
        if isinstance(item, _Place):
            if item.mask.shape[item.axis] != size:
                raise refusal("Indexing", "the mask does not have its shape", x, item.mask)
            items[n] = item.places
    return items


class _Place:
    """Where the true elements of a mask lie along one of its axes."""

    def __init__(self, mask: Value, axis: int, places: Value) -> None:
        self.mask, self.axis, self.places = mask, axis, places


def _true_in(mask: Value) -> Value:
    """The same mask always picks as many elements, so it keeps their places."""
    if "_places" not in vars(mask):
        first, second = (TensorSpec((mask.ndim, n), np.int64) for n in _samples.fresh())
        vars(mask)["_places"] = Value(Node(own_operators["NonZero"], [mask]), (first, second))
    places: Value = vars(mask)["_places"]
    return places


def _is_whole(cut: slice) -> bool:
    return cut.start is None and cut.stop is None and cut.step is None


def _just(x: Value, axis: int, index: Any) -> slice:
    size = x.shape[axis]
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise refusal("Indexing", f"index {index} is out of range for a size of {size}", x)
    return slice(index, None if index == -1 else index + 1)


def _sliced(x: Value, cuts: dict[int, slice]) -> Value:
    if not cuts:
        return x
    bounds = {axis: _bounds(cut) for axis, cut in cuts.items()}
    starts, ends, steps = zip(*bounds.values(), strict=True)
    if not any(isinstance(bound, Size) for bound in (*starts, *ends)):
        return call("SliceAxes", x, axes=list(cuts), starts=starts, ends=ends, steps=steps)
    box = call("SliceAxes", x, *map(vector, (starts, ends, list(cuts), steps)))
    # A table's first `length` rows are taken to be that many, though the samples exceed its size.
    shape = list(box.shape)
    for axis, (start, end, step) in bounds.items():
        if isinstance(end, Size) and step == 1 and min(*samples_of(start), *end._samples) >= 0:
            shape[axis] = end - start
    return Value(box._node, specs_for(shape, x.dtype))


def _bounds(cut: slice) -> tuple[Any, Any, int]:
    step = 1 if cut.step is None else operator.index(cut.step)
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start, stop = (
        x if x is None or isinstance(x, Size) else operator.index(x) for x in (cut.start, cut.stop)
    )
    return first if start is None else start, last if stop is None else stop, step


def _picked(x: Value, arrays: dict[int, Value]) -> Value:
    axes, (first, *others) = list(arrays), arrays.values()
    if not others:
        return take(x, first, axes[0])
    shape = sum(others, first).shape
    ids = stack([broadcast_to(each, shape) for each in arrays.values()], -1)
    picked = call("GatherND", moveaxis(x, axes, range(len(axes))), ids)
    # The new axes take the place of the indexed ones if those are neighbours, and else lead.
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return moveaxis(picked, range(len(shape)), range(place, place + len(shape)))


@implements(np.take)
def take(x: Any, indices: Any, axis: int | None = None) -> Value:
    x = as_value(x).ravel() if axis is None else x
    return call("Gather", x, indices, axis=axis or 0, wrap_indices=True, dense_gradient=True)


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Value:
    x, indices = as_value(x), as_value(indices)
    (axis,) = axes_of(x, axis)
    if x.ndim == indices.ndim:
        others = x.sum(axis, keepdims=True) + indices.sum(axis, keepdims=True)
        x, indices = (_along(each, others.shape, axis) for each in (x, indices))
    return call("GatherElements", x, indices, axis=axis)


def _along(x: Value, shape: Sequence[Length], axis: int) -> Value:
    """Broadcast `x` to a shape, but for one axis."""
    wanted = (*shape[:axis], x.shape[axis], *shape[axis + 1 :])
    return x if x.shape == wanted else broadcast_to(x, wanted)


@implements(np.flip)
def flip(x: Value, axis: Axes = None) -> Value:
    return _sliced(x, dict.fromkeys(axes_of(x, axis), slice(None, None, -1)))
