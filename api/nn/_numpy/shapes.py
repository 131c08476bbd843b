"""Reshaping, joining and cutting."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from blobnet.nn._nodes import refusal
from blobnet.nn._numpy.arithmetic import alike
from blobnet.nn._values import (
    Axes,
    Length,
    Size,
    Value,
    as_value,
    call,
    call_many,
    element_type,
    implements,
    samples_of,
    vector,
)


def axes_of(x: Value, axis: Axes, added: int = 0) -> list[int]:
    """Count the axes from the front. `added` says how many more the result has than `x`."""
    ndim = x.ndim + added
    axes = range(ndim) if axis is None else np.ravel(axis).tolist()
    if not all(type(n) is int and -ndim <= n < ndim for n in axes):
        raise refusal(f"An operation on axis {axis}", f"its axes are {-ndim} to {ndim - 1}", x)
    return [n % ndim for n in axes]


def _lengths(shape: Length | Sequence[Length]) -> list[Length]:
    return list(shape) if isinstance(shape, tuple | list) else [shape]  # type: ignore[list-item]


@implements(np.shape)
def shape_of(x: Value) -> tuple[Length, ...]:
    return x.shape


@implements(np.reshape)
def reshape(x: Value, shape: Length | Sequence[Length]) -> Value:
    wanted: list[Any] = _lengths(shape)
    if wanted.count(-1) == 1 and 0 not in wanted:
        wanted[wanted.index(-1)] = x.size // math.prod(size for size in wanted if size != -1)
    if math.prod(wanted) != x.size or any(min(samples_of(size)) < 0 for size in wanted):
        reason = f"its {x.size} elements do not make up the shape {tuple(_lengths(shape))}"
        raise refusal("reshape", reason, x)
    if tuple(wanted) == x.shape:
        return x
    # Reshape keeps the size where it is given 0, and works out the one that is -1. Most shapes
    # can thus be an argument, which spares each run the operators that would compute them.
    kept = [n for n, size in enumerate(x.shape[: len(wanted)]) if size == wanted[n]]
    fixed = [(0 if n in kept else -1) if isinstance(x, Size) else x for n, x in enumerate(wanted)]
    if wanted and fixed.count(-1) < 2 and 0 not in wanted:
        return call("Reshape", x, shape=fixed)
    return call("Reshape", x, vector(wanted), allowzero=True)


@implements(np.ravel)
def ravel(x: Value) -> Value:
    return x.flatten()


@implements(np.transpose)
def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(x.ndim)[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise refusal("transpose", "it needs every axis. To exchange two, use `swapaxes`", x)
    return x if list(order) == list(range(x.ndim)) else call("Transpose", x, axes=order)


@implements(np.swapaxes)
def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    order, (a, b) = list(range(x.ndim)), axes_of(x, [axis1, axis2])
    order[a], order[b] = b, a
    return transpose(x, order)


@implements(np.moveaxis)
def moveaxis(x: Value, source: Axes, destination: Axes) -> Value:
    moves = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in moves.values())
    return transpose(x, [moves[n] if n in moves else next(rest) for n in range(x.ndim)])


@implements(np.squeeze)
def squeeze(x: Value, axis: Axes = None) -> Value:
    axes = [n for n, size in enumerate(x.shape) if size == 1] if axis is None else axes_of(x, axis)
    return call("Squeeze", x, dims=axes) if axes else x


@implements(np.expand_dims)
def expand_dims(x: Value, axis: int | Sequence[int]) -> Value:
    axes = axes_of(x, axis, added=np.size(axis))
    return call("ExpandDims", x, dims=axes) if axes else x


@implements(np.broadcast_to)
def broadcast_to(x: Value, shape: Length | Sequence[Length]) -> Value:
    result = call("Expand", x, vector(wanted := _lengths(shape)))
    if result.shape != tuple(wanted):
        raise refusal("broadcast_to", f"that does not broadcast to {tuple(wanted)}", x)
    return result


@implements(np.full_like)
def full_like(
    x: Value, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Any = None
) -> Value:
    element = as_value(fill_value, x.dtype if dtype is None else element_type(dtype))
    return broadcast_to(element, x.shape if shape is None else shape)


@implements(np.zeros_like)
def zeros_like(x: Value, dtype: DTypeLike | None = None, *, shape: Any = None) -> Value:
    return full_like(x, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(x: Value, dtype: DTypeLike | None = None, *, shape: Any = None) -> Value:
    return full_like(x, 1, dtype, shape=shape)


@implements(np.concatenate)
def concatenate(parts: Sequence[Any], axis: int = 0) -> Value:
    return call("Concat", *alike(*parts), axis=axis)


@implements(np.stack)
def stack(parts: Sequence[Any], axis: int = 0) -> Value:
    values = alike(*parts)
    return call("Concat", *values, axis=axes_of(values[0], axis, added=1)[0], add_axis=True)


@implements(np.split)
def split(x: Value, indices_or_sections: int | Sequence[Length], axis: int = 0) -> list[Value]:
    (axis,) = axes_of(x, axis)
    if isinstance(indices_or_sections, int):
        return call_many("Split", indices_or_sections, x, axis=axis)
    bounds: Any = itertools.pairwise([0, *indices_or_sections, x.shape[axis]])
    sizes = [end - start for start, end in bounds]
    return call_many("Split", len(sizes), x, vector(sizes), axis=axis)


@implements(np.tile)
def tile(x: Value, reps: Length | Sequence[Length]) -> Value:
    counts = _lengths(reps)
    x = expand_dims(x, range(len(counts) - x.ndim))
    return call("Tile", x, vector([1] * (x.ndim - len(counts)) + counts))


@implements(np.repeat)
def repeat(x: Value, repeats: Length, axis: int | None = None) -> Value:
    x = x.ravel() if axis is None else x
    after = axes_of(x, axis or 0)[0] + 1
    copies = broadcast_to(expand_dims(x, after), [*x.shape[:after], repeats, *x.shape[after:]])
    return copies.flatten(after - 1, after)


@implements(np.pad)
def pad(x: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    widths = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).T.ravel().tolist()
    return call("Pad", x, vector(widths), as_value(constant_values, x.dtype), mode=mode)


@implements(np.triu)
def triu(x: Value, k: Length = 0) -> Value:
    return call("Trilu", x, k, upper=True)


@implements(np.tril)
def tril(x: Value, k: Length = 0) -> Value:
    return call("Trilu", x, k, upper=False)
