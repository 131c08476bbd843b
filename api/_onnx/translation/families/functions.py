"""Mathematical functions of each element, and activations.

Mish, Shrink, Softsign, Swish and ThresholdedRelu need no rule, since ONNX's definitions serve.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMERIC, REALS, translates
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error

_OF_REALS = (
    *("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf", "Floor", "Ceil", "Round"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Sigmoid", "Softplus", "HardSwish"),
)


def _declare(op_type: str, ours: str, takes: Sequence[DType]) -> None:
    translates(op_type, takes=takes)(lambda net, x: net.add(ours, x))


for _name in _OF_REALS:
    _declare(_name, _name, REALS)
_declare("Abs", "Abs", NUMERIC)
_declare("Neg", "Negative", NUMERIC)
_declare("Sign", "Sign", NUMERIC)


@translates("Reciprocal", takes=REALS)
def reciprocal(net: Builder, x: str) -> str:
    return net.add("Div", net.constant(1, net.dtype(x)), x)


@translates("Relu", takes=NUMERIC)
def relu(net: Builder, x: str) -> str:
    if (dtype := net.dtype(x)) == np.float32:
        return net.add("Relu", x)
    if dtype == np.float64:
        return net.add("Clip", x, min=0.0, max=math.inf)
    return net.add("Max", x, net.constant(0, dtype))


@translates("LeakyRelu", takes=REALS)
def leaky_relu(net: Builder, x: str, *, alpha: float) -> str:
    return net.add("LeakyRelu", x, alpha=alpha, from_left=True)


@translates("Elu", takes=REALS)
def elu(net: Builder, x: str, *, alpha: float) -> str:
    return net.add("Elu", x, alpha=alpha, from_left=True)


@translates("Selu", takes=REALS)
def selu(net: Builder, x: str, *, alpha: float, gamma: float) -> str:
    return net.add("Scale", elu(net, x, alpha=alpha), scale=gamma)


@translates("Celu", takes=REALS)
def celu(net: Builder, x: str, *, alpha: float) -> str:
    if not alpha > 0:
        raise Error("an alpha that is not positive is not supported")
    scaled = net.add("Div", x, net.constant(alpha, net.dtype(x)))
    return net.add("Scale", net.add("Elu", scaled), scale=alpha)


@translates("HardSigmoid", takes=REALS)
def hard_sigmoid(net: Builder, x: str, *, alpha: float, beta: float) -> str:
    return net.add("HardSigmoid", x, alpha=alpha, beta=beta)


@translates("Gelu", takes=REALS)
def gelu(net: Builder, x: str, *, approximate: Literal["none", "tanh"]) -> str:
    return net.add("Gelu", x, approximate=approximate)


@translates("PRelu", takes=NUMERIC)
def prelu(net: Builder, x: str, slope: str) -> str:
    if net.dtype(x) == np.float32 and (order := _order_of(net.shape(x), net.shape(slope))):
        return net.add("PRelu", x, slope, order=order)
    is_positive = net.add("GT", x, net.constant(0, net.dtype(x)))
    return net.add("Where", is_positive, x, net.add("Mul", x, slope))


def _order_of(x: Sequence[Any] | None, slope: Sequence[Any] | None) -> str | None:
    """Give the layout in which the slopes lie along the channels, if they vary along one axis."""
    if slope is None:
        return None
    from_end = [axis - len(slope) for axis, size in enumerate(slope) if size != 1]
    if from_end in ([], [-1]):
        return "NHWC"
    return "NCHW" if x is not None and from_end == [1 - len(x)] else None
