"""The facts of the operators that compute: element by element, or as layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blobnet.ops.elementwise.casts import element_type
from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.facts import (
    BOOL,
    INT64,
    Facts,
    Found,
    Sizes,
    broadcast_shape,
    by_inference,
    facts_rule,
    numbers_in,
)
from blobnet.ops.rewrites.sizes import Size
from blobnet.runtime.passes import Node

# The arguments in which ONNX gives a convolution's window. Others would say more of it.
USUAL_WINDOW = frozenset({"group", "kernels", "strides", "dilations", "pads"})


def _equality(a: Size, b: Size) -> int | None:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    differences = a + b * -1 + -1, b + a * -1 + -1
    return 0 if any(map(sizes.is_natural, differences)) else None


# What an operator does to single sizes, where that can be told.
_ON_SIZES: dict[str, Callable[..., Size | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a + b * -1,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: sizes.quotient(a, b) if isinstance(b, int) else None,
    "EQ": _equality,
    "Where": lambda condition, a, b: a if condition else b,
}
_COMPARISONS = "EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or"


@facts_rule(*_ON_SIZES, *_COMPARISONS, "Pow", "Max", "Min", "Sum", "Elementwise")
@facts_rule("ReluGradient", "SigmoidGradient", "TanhGradient")
def _(*xs: Facts, node: Node, **how: Any) -> Found:
    operands = xs[node.type == "Where" :]
    dtype = next((x.dtype for x in operands if x.dtype is not None), None)
    dtype = BOOL if node.type in _COMPARISONS else dtype
    if any(how.get(name) for name in ("broadcast", "align", "broadcast_on_rows")):
        return Found(dtype)
    shape, values = broadcast_shape(x.shape for x in xs), None
    if node.type in _ON_SIZES and all(x.values for x in xs):
        count = math.prod(numbers_in(shape) or ())
        columns = zip(*((x.values or ()) * (count // len(x.values or ())) for x in xs), strict=True)
        results = [_ON_SIZES[node.type](*column) for column in columns]
        values = None if None in results else [x for x in results if x is not None]
    return Found(dtype, shape, values)


@facts_rule("Cast")
def _(x: Facts, *, to: int | str, **_: Any) -> Found:
    dtype = element_type(to)
    return Found(dtype, x.shape, x.values if dtype == INT64 else None)


@facts_rule("Softmax", "AxisSoftmax", "LogSoftmax", "LayerNorm", "RMSNorm", "CumSum", "ScatterND")
@facts_rule("Dropout", "Clip")
def _(x: Facts, *_others: Facts, **_: Any) -> Facts:
    return x._replace(values=None)


@facts_rule("ReduceMean", "ReduceSum", "ReduceMax")
def _(x: Facts, *given: Facts, axes: Sequence[int], keepdims: bool, **_: Any) -> Found | None:
    if x.shape is None or given or not axes or not keepdims:
        return None
    reduced = {range(len(x.shape))[axis] for axis in axes}
    return Found(x.dtype, [1 if n in reduced else size for n, size in enumerate(x.shape)])


@facts_rule("GaussianFill", "UniformFill")
def _(like: Facts | None = None, *more: Facts, **how: Any) -> Found | None:
    is_like = not (more or how.get("input_as_shape") or how.get("extra_shape"))
    return Found(np.dtype(np.float32), like.shape) if like and is_like else None


@facts_rule("BatchMatMul")
def _(
    a: Facts, b: Facts, *, trans_a: bool = False, trans_b: bool = False, **_: Any
) -> Found | None:
    if a.shape is None or b.shape is None or min(len(a.shape), len(b.shape)) < 2:
        return None
    stack = broadcast_shape([a.shape[:-2], b.shape[:-2]]) or ()
    return Found(a.dtype, [*stack, a.shape[-1 if trans_a else -2], b.shape[-2 if trans_b else -1]])


@facts_rule("FC", "FCRelu")
def _(x: Facts, _w: Facts, b: Facts, *, axis: int, **_: Any) -> Found:
    return Found(x.dtype, x.shape and b.shape and (*x.shape[:axis], *b.shape))


@facts_rule("PackedFC")
def _(x: Facts, _w: Facts, b: Facts, *_addend: Facts, **_: Any) -> Found:
    return Found(x.dtype, x.shape and b.shape and (*x.shape[:-1], *b.shape))


@facts_rule("ConvAdd")
def _(*xs: Facts, **_: Any) -> Facts:
    return xs[3]


@facts_rule("Conv", "ConvRelu")
def _(x: Facts, w: Facts, *_others: Facts, **how: Any) -> Found | None:
    if x.shape is None or w.shape is None or how.get("order", "NCHW") != "NCHW":
        return None
    if numbers_in(x.shape[1:]):
        one = by_inference(how["node"], [x._replace(shape=(1, *x.shape[1:])), w, *_others], 0)
        return Found(x.dtype, one.shape and [x.shape[0], *list(one.shape)[1:]])
    count, sides = len(x.shape) - 2, list[Size | None]()
    is_usual = how.keys() <= {"node", "position", *USUAL_WINDOW} and "kernels" in how
    strides, gaps = (how.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = how.get("pads") or [0] * 2 * count
    for n, size in enumerate(x.shape[2:]):
        growth = pads[n] + pads[count + n] - gaps[n] * (how["kernels"][n] - 1) if is_usual else 0
        sides.append(size + growth if is_usual and strides[n] == 1 and growth >= 0 else None)
    return Found(x.dtype, [x.shape[0], w.shape[0], *sides])


@facts_rule("PackedConv")
def _(x: Facts, _terms: Facts, b: Facts, *, pads: Sequence[int], **_: Any) -> Found | None:
    if x.shape is None or b.shape is None:
        return None
    sides = (x.shape[2 + n] + (pads[n] + pads[2 + n] - 2) for n in (0, 1))
    # The window may not fit, which only running the operator would tell.
    sure = (side if sizes.is_natural(side) else None for side in sides)
    return Found(x.dtype, [x.shape[0], *b.shape, *sure])


@facts_rule("Attention")
def _(*xs: Facts, **how: Any) -> Found | None:
    q, k, v, *masks = shapes = [x.shape for x in xs]
    if q is None or k is None or v is None or None in shapes:
        return None
    q, k, v = (
        _permuted(x, how.get(f"{name}_axes", ())) for x, name in zip((q, k, v), "qkv", strict=True)
    )
    stacks = [(*q[:-1], 1), (*k[:-2], 1, 1), (*v[:-2], 1, 1)]
    stack = broadcast_shape([*stacks, *(mask and (*mask[:-1], 1) for mask in masks)]) or ()
    return Found(xs[0].dtype, _permuted((*stack[:-1], v[-1]), how.get("out_axes", ())))


def _permuted(shape: Sizes, axes: Sequence[int]) -> Sizes:
    return tuple(shape[axis] for axis in axes) or shape
