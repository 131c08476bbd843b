"""Operators that combine tensors element by element."""

import functools

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMBERS, NUMERIC, REALS, translates
from blobnet.db.records.floats import is_float
from blobnet.ops.elementwise.elements import limits_of


def _declare(op_type: str, **arguments: bool) -> None:
    translates(op_type, takes=NUMERIC)(lambda net, *xs: net.add(op_type, *xs, **arguments))


for _name in ("Add", "Sub", "Mul", "Div"):
    _declare(_name)
# PyTorch, too, divides a gradient among the inputs that tie.
_declare("Max", share_ties=True)
_declare("Min", share_ties=True)


@translates("Sum", takes=REALS)
def total(net: Builder, *xs: str) -> str:
    return functools.reduce(functools.partial(net.add, "Add"), xs)


@translates("Mean", takes=REALS)
def mean(net: Builder, *xs: str) -> str:
    return net.add("Div", total(net, *xs), net.constant(len(xs), net.dtype(xs[0])))


@translates("Mod", takes=NUMERIC)
def remainder(net: Builder, a: str, b: str, *, fmod: int = 0) -> str:
    return net.add("Mod", a, b, fmod=bool(fmod))


@translates("Pow", takes=NUMBERS)
def power(net: Builder, a: str, b: str) -> str:
    own, other, fixed = net.dtype(a), net.dtype(b), net.constants.get(b)
    # An argument spares the exponent's gradient, which is dear, and NaN for a negative base.
    if is_float(own) and fixed is not None and fixed.ndim == 0:
        exponent = float(fixed)
        if float(np.float32(exponent)) == exponent:
            return net.add("Sqr", a) if exponent == 2 else net.add("Pow", a, exponent=exponent)
    if is_float(own):
        wide = other if other == np.float64 else own
    else:
        wide = np.dtype(np.float64 if is_float(other) else np.int64)
    return net.cast(net.add("Pow", net.cast(a, wide), net.cast(b, wide)), own, given=wide)


@translates("Clip", takes=REALS)
def clip_by_attributes(net: Builder, x: str, *, min: float, max: float) -> str:
    return _clip_between(net, x, min, max)


@translates("Clip", since=11, takes=NUMERIC)
def clip(net: Builder, x: str, low: str | None = None, high: str | None = None) -> str:
    dtype = net.dtype(x)
    limits = limits_of(dtype)
    given = [(low, np.array(limits.min, dtype)), (high, np.array(limits.max, dtype))]
    fixed = [net.constants.get(bound) if bound else limit for bound, limit in given]
    numbers = [value.item() for value in fixed if value is not None and value.size == 1]
    if dtype == np.float32 and len(numbers) == 2:
        return _clip_between(net, x, *numbers)
    bounds = [bound or net.constant(limit, dtype) for bound, limit in given]
    stored = [net.constants.get(bound, net.parameters.get(bound)) for bound in bounds]
    return net.add("Clip", x, *bounds, inclusive=not _is_relu6(*stored))


def _clip_between(net: Builder, x: str, low: float, high: float) -> str:
    return net.add("Clip", x, min=low, max=high, inclusive=not _is_relu6(low, high))


def _is_relu6(low: object, high: object) -> bool:
    """PyTorch exports `clamp` and ReLU6 alike, but only `clamp` has a gradient at its bounds."""
    return bool(np.all(low == 0) and np.all(high == 6))
