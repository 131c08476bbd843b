"""Pairing the elements of tensors that differ in shape, in NumPy's way or in Caffe2's older one."""

import functools
import math
from collections.abc import Callable
from typing import TypedDict, Unpack

import numpy as np

from blobnet.ops.common import broadcast_shape, check_same_type, copy_elements
from blobnet.ops.shapes.channels import Order
from blobnet.runtime import Error, Launches, Shape, Tensor, TensorSpec, allocate


class Broadcast(TypedDict, total=False):
    """The arguments that choose Caffe2's older broadcasting over NumPy's."""

    broadcast: bool
    align: bool
    axis: int
    axis_str: str
    order: Order


BROADCASTING = """

The inputs broadcast as in NumPy. With `broadcast`, the result has the shape of `a` instead, and `b`
must match a run of its dimensions: the last ones, or those from `axis`, or from the letter
`axis_str` of `order`. Leading and trailing dimensions of 1 in `b` match anything. With `align`,
the input with fewer dimensions starts at the other's `axis`, and dimensions of 1 broadcast."""


def aligned_shapes(a: Shape, b: Shape, how: Broadcast) -> tuple[Shape, Shape]:
    """Give two shapes of one length, under which NumPy pairs the elements as `how` asks."""
    if how.get("broadcast"):
        return a, _placed_within(a, b, how)
    ndim = max(len(a), len(b))
    if how.get("align"):
        a, b = (_starting_at(how.get("axis", 0), shape, ndim) for shape in (a, b))
    a, b = (1,) * (ndim - len(a)) + a, (1,) * (ndim - len(b)) + b
    if any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
        raise Error("the shapes of its inputs do not broadcast")
    return a, b


def _starting_at(axis: int, shape: Shape, ndim: int) -> Shape:
    if len(shape) == ndim:
        return shape
    padded = (1,) * min(axis, ndim) + shape + (1,) * ndim
    if not 0 <= axis <= ndim or any(dim != 1 for dim in padded[ndim:]):
        raise Error(f"shape {list(shape)} does not fit in {ndim} dimensions from axis {axis} on")
    return padded[:ndim]


def _placed_within(a: Shape, b: Shape, how: Broadcast) -> Shape:
    if math.prod(b) == 1:
        return (1,) * len(a)
    axis = how.get("axis", -1)
    if letter := how.get("axis_str"):
        order = how.get("order", "NCHW")
        if axis != -1 or letter not in list(order):
            raise Error(f"`axis_str` must be one letter of {order}, and cannot come with `axis`")
        axis = order.index(letter)
    if axis == -1:
        axis = len(a) - len(b)
    wide = [n for n, dim in enumerate(b) if dim != 1]
    run, start = b[wide[0] : wide[-1] + 1], axis + wide[0]
    if axis < 0 or len(b) > len(a) or a[start : start + len(run)] != run:
        raise Error("with `broadcast`, its second input must match a run of the first's dimensions")
    return (1,) * start + run + (1,) * (len(a) - start - len(run))


def aligned(a: Tensor, b: Tensor, how: Broadcast) -> tuple[Tensor, Tensor]:
    check_same_type(a, b)
    a_shape, b_shape = aligned_shapes(a.shape, b.shape, how)
    return a.reshape(a_shape), b.reshape(b_shape)


def broadcast_spec(a: TensorSpec, b: TensorSpec, **how: Unpack[Broadcast]) -> TensorSpec:
    """The inference rule of an operator that broadcasts two inputs, and keeps their type."""
    pairs = zip(*aligned_shapes(a.shape, b.shape, how), strict=True)
    return TensorSpec((n if m == 1 else m for m, n in pairs), a.dtype)


def common_shape(*inputs: TensorSpec) -> Shape:
    """Give the shape to which any number of inputs broadcast, as in NumPy."""
    if (shape := broadcast_shape(*(x.shape for x in inputs))) is None:
        raise Error("the shapes of its inputs do not broadcast")
    return shape


def unbroadcast(term: Callable[[Tensor], Launches], shape: Shape, out: Tensor) -> Launches:
    """Have `term` fill a tensor of `shape`, and sum that over the axes along which `out` is 1."""
    whole = out if out.shape == shape else allocate(shape, out.dtype)
    yield from term(whole)
    yield from sum_into(whole, out)


def sum_into(whole: Tensor, out: Tensor) -> Launches:
    """Sum `whole` over the axes along which `out` is 1."""
    axes = tuple(axis for axis, dim in enumerate(out.shape) if dim != whole.shape[axis])
    if axes:
        yield functools.partial(np.add.reduce, whole, axes, out=out, keepdims=True)
    else:
        yield from copy_elements(whole, out)
