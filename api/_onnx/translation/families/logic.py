"""Comparisons, logic, bits, and choosing elements by a condition."""

from typing import Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMERIC, REALS, translates

_OURS = {
    "Equal": "EQ",
    "Less": "LT",
    "LessOrEqual": "LE",
    "Greater": "GT",
    "GreaterOrEqual": "GE",
    "Xor": "NE",
    **{name: name for name in ("And", "Or", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor")},
}


def _declare(op_type: str, ours: str) -> None:
    translates(op_type, takes=(*NUMERIC, np.dtype(np.bool_)))(lambda net, *xs: net.add(ours, *xs))


for _names in _OURS.items():
    _declare(*_names)


@translates("Where")
def where(net: Builder, condition: str, a: str, b: str) -> str:
    if a not in net.unrounded and b not in net.unrounded:
        return net.add("Where", condition, a, b)
    # Masking is a link in a chain of float16 operators, as in attention.
    wide = REALS[0]
    chosen = net.add("Where", condition, net.widen(a, wide), net.widen(b, wide))
    return net.narrow(chosen, net.dtype(a), wide)


@translates("IsNaN", takes=REALS)
def is_nan(net: Builder, x: str) -> str:
    return net.add("NE", x, x)


@translates("IsInf", takes=REALS)
def is_inf(net: Builder, x: str, *, detect_negative: int = 1, detect_positive: int = 1) -> str:
    dtype = net.dtype(x)
    if detect_negative and detect_positive:
        return net.add("EQ", net.add("Abs", x), net.constant(np.inf, dtype))
    # Nothing equals NaN.
    sought = np.inf if detect_positive else -np.inf if detect_negative else np.nan
    return net.add("EQ", x, net.constant(sought, dtype))


@translates("BitwiseNot")
def bitwise_not(net: Builder, x: str) -> str:
    return net.add("BitwiseXor", x, net.constant(~np.zeros((), net.dtype(x))))


@translates("BitShift")
def bit_shift(net: Builder, a: str, b: str, *, direction: Literal["LEFT", "RIGHT"]) -> str:
    return net.add("BitShift", a, b, direction=direction)
