"""Activations, and other functions of each element."""

from typing import Literal

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.runtime.schemas.versions import bugfix, new_argument, new_input


def _declare_activation(theirs: str, ours: str, **arguments: float) -> None:
    translates(theirs, keeps_sequences=True)(lambda net, x: net.add(ours, x, **arguments))


for _name in ("Relu", "Tanh", "Sigmoid", "Exp", "Log", "Sqrt", "Erf", "Abs", "Floor", "Sin", "Cos"):
    _declare_activation(_name.lower(), _name)
_declare_activation("square", "Sqr")
_declare_activation("rsqrt", "Pow", exponent=-0.5)
_declare_activation("logical_not", "Not")
# These two may carry their constants as attributes, which Paddle itself ignores.
_declare_activation("relu6", "Clip", min=0.0, max=6.0)
_declare_activation("hard_swish", "HardSwish")


@translates("swish", "silu", keeps_sequences=True)
def swish(net: Builder, x: str) -> str:
    """Paddle ignores the attribute `beta`."""
    return net.add("Mul", x, net.add("Sigmoid", x))


@translates("gelu", keeps_sequences=True)
def gelu(net: Builder, x: str, *, approximate: bool = False) -> str:
    return net.add("Gelu", x, approximate="tanh" if approximate else "none")


@translates("mish", keeps_sequences=True)
def mish(net: Builder, x: str) -> str:
    return net.add("Mul", x, net.add("Tanh", net.add("Softplus", x)))


changed(
    "mish",
    "Let oneDNN compute it.",
    new_argument("use_mkldnn", "Whether oneDNN's kernel is used.", False),
)


@translates("pow", keeps_sequences=True)
def power(net: Builder, x: str, *, factor: float = 1.0) -> str:
    return net.add("Pow", x, exponent=factor)


@translates("clip", slots="X Min? Max?", keeps_sequences=True)
def clip(net: Builder, x: str, low: str | None, high: str | None, *, min: float, max: float) -> str:
    dtype = net.dtype(x)
    if not (low or high) and dtype.kind == "f":
        return net.add("Clip", x, min=min, max=max)
    return net.add("Clip", x, low or net.constant(min, dtype), high or net.constant(max, dtype))


changed(
    "clip",
    "Take the bounds as inputs.",
    new_input("Min", "The lower bound."),
    new_input("Max", "The upper bound."),
)


@translates("prelu", slots="X Alpha", keeps_sequences=True)
def prelu(
    net: Builder,
    x: str,
    alpha: str,
    *,
    mode: Literal["all", "channel"] = "all",
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> str:
    return net.add("PRelu", x, net.add("FlattenToVec", alpha), order=data_format)


@translates("hard_sigmoid", keeps_sequences=True)
def hard_sigmoid(net: Builder, x: str, *, slope: float = 0.2, offset: float = 0.5) -> str:
    return net.add("HardSigmoid", x, alpha=slope, beta=offset)


@translates("leaky_relu", keeps_sequences=True)
def leaky_relu(net: Builder, x: str, *, alpha: float = 0.02, as_maximum: bool = False) -> str:
    if as_maximum and alpha > 1:
        return net.add("Max", x, net.add("Scale", x, scale=alpha))
    return net.add("LeakyRelu", x, alpha=alpha)


changed(
    "leaky_relu",
    "Choose the slope by the sign of the input.",
    bugfix("It gave max(x, alpha * x), which swaps the two slopes when alpha is above 1."),
    upgrade=lambda attributes: attributes | {"as_maximum": True},
)


@translates("softmax", keeps_sequences=True)
def softmax(net: Builder, x: str, *, axis: int = -1) -> str:
    return net.add("Softmax" if axis == -1 else "AxisSoftmax", x, axis=axis)
