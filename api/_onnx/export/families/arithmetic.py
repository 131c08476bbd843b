"""Operators that pair the elements of several tensors."""

import functools
from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error

_NAMES = {
    "EQ": "Equal",
    "LT": "Less",
    "LE": "LessOrEqual",
    "GT": "Greater",
    "GE": "GreaterOrEqual",
}


def _aligned(a: Value, b: Value, how: dict[str, Any]) -> tuple[Value, Value]:
    """Reshape the two so that NumPy's broadcasting, which is ONNX's, pairs them as `how` asks."""
    if how.get("broadcast"):
        letter = how.get("axis_str")
        axis = how.get("order", "NCHW").find(letter) if letter else how.get("axis", -1)
        if b.ndim > a.ndim or set(b.shape) <= {1}:
            return a, b.scalar()
        return a, b if axis == -1 else _starting_at(axis, b, a.ndim)
    if how.get("align") and a.ndim != b.ndim:
        axis = how.get("axis", 0)
        if a.ndim < b.ndim:
            return _starting_at(axis, a, b.ndim), b
        return a, _starting_at(axis, b, a.ndim)
    return a, b


def _starting_at(axis: int, x: Value, ndim: int) -> Value:
    trailing = ndim - axis
    if not 0 <= axis <= ndim or not set(x.shape[trailing:]) <= {1, None}:
        raise Error(f"its inputs do not fit each other from axis {axis} on")
    return x.unsqueeze(*range(x.ndim, trailing)).squeeze(*range(trailing, x.ndim))


@exports("Add", "Sub", "Mul", "Div", "And", "Or", *_NAMES)
@exports("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def combine(graph: Builder, a: Value, b: Value, *, op_type: str, **how: Any) -> Value:
    return graph.add(_NAMES.get(op_type, op_type), *_aligned(a, b, how))


@exports("NE")
def not_equal(graph: Builder, a: Value, b: Value, **how: Any) -> Value:
    return graph.add("Not", graph.add("Equal", *_aligned(a, b, how)))


@exports("Pow")
def power(
    graph: Builder, a: Value, b: Value | None = None, *, exponent: float | None, **how: Any
) -> Value:
    if b:
        return graph.add("Pow", *_aligned(a, b, how))
    if exponent is None or (a.dtype.kind == "i" and exponent % 1):
        raise Error("it needs an exponent, and for integers a whole one")
    return graph.add("Pow", a, graph.constant(exponent, a.dtype))


@exports("Mod")
def mod(graph: Builder, a: Value, b: Value, *, fmod: bool) -> Value:
    if fmod or a.dtype.kind != "f":
        return graph.add("Mod", a, b, fmod=int(fmod))
    # For floats, ONNX has only the remainder with the sign of `a`.
    rest = graph.add("Mod", a, b, fmod=1)
    return graph.where(rest * graph.add("Sign", b) < 0, rest + b, rest)


@exports("BitShift")
def bit_shift(graph: Builder, a: Value, b: Value, *, direction: str) -> Value:
    """ONNX shifts only unsigned numbers, and leaves open what a count past their width does."""
    bits = a.cast(np.uint64)
    # The complement of a negative number has no sign to shift in.
    flips = direction == "RIGHT" and a.dtype.kind == "i"
    sign = (-(a < 0).cast(np.int64)).cast(np.uint64) if flips else None
    bits = graph.add("BitwiseXor", bits, sign) if sign else bits
    count = b.cast(np.uint64)
    shifted = graph.add("BitShift", bits, graph.add("Min", count, 63), direction=direction)
    shifted *= (count < 64).cast(np.uint64)
    return (graph.add("BitwiseXor", shifted, sign) if sign else shifted).cast(a.dtype)


@exports("Sum")
def total(graph: Builder, *xs: Value) -> Value:
    return functools.reduce(Value.__add__, xs)


@exports("WeightedSum", ignoring="grad_on_w")
def weighted_sum(graph: Builder, *terms: Value) -> Value:
    if len(terms) % 2:
        raise Error("each tensor must be followed by its weight")
    return total(graph, *(x * w.scalar() for x, w in zip(terms[::2], terms[1::2], strict=True)))


@exports("Max", "Min", ignoring="share_ties")
def extreme(graph: Builder, *xs: Value, op_type: str) -> Value:
    return graph.add(op_type, *xs)


@exports("Where")
def where(
    graph: Builder, condition: Value, a: Value, b: Value, *, broadcast_on_rows: bool
) -> Value:
    return graph.where(condition.by_row_of(a) if broadcast_on_rows else condition, a, b)
