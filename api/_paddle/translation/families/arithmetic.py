"""Arithmetic on pairs of elements, and comparisons."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import changed_default, new_argument

_ALIGNING = {
    "elementwise_add": "Add",
    "elementwise_sub": "Sub",
    "elementwise_mul": "Mul",
    "elementwise_div": "Div",
    "elementwise_pow": "Pow",
    "logical_and": "And",
    "logical_or": "Or",
}
_COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less_than": "LT",
    "less_equal": "LE",
    "greater_than": "GT",
    "greater_equal": "GE",
}


def _declare_aligning(theirs: str, ours: str) -> None:
    """These of ours line their inputs up themselves, whatever ranks the program declares."""

    @translates(theirs, slots="X Y", keeps_sequences=True)
    def _(net: Builder, x: str, y: str, *, axis: int = -1) -> str:
        how: dict[str, Any] = {} if _checked(axis) == -1 else {"align": True, "axis": axis}
        return net.add(ours, x, y, **how)


def _declare_broadcasting(theirs: str, ours: str) -> None:
    @translates(theirs, slots="X Y", keeps_sequences=True)
    def _(net: Builder, x: str, y: str, *, axis: int = -1) -> str:
        return net.add(ours, *_lined_up(net, x, y, axis=axis))


def _lined_up(net: Builder, *operands: str, axis: int) -> Iterator[str]:
    rank = max(len(net.dims(x)) for x in operands)
    for x in operands:
        spare = 0 if _checked(axis) == -1 else rank - len(net.dims(x)) - axis
        yield net.add("ExpandDims", x, dims=range(-spare, 0)) if spare > 0 else x


def _checked(axis: int) -> int:
    if axis < -1:
        raise Error(f"`axis` cannot be {axis}")
    return axis


for _names in (_ALIGNING | _COMPARISONS).items():
    _declare_aligning(*_names)
for _name in ("Max", "Min", "Mod"):
    _declare_broadcasting(f"elementwise_{_name.lower()}", _name)


@translates("elementwise_floordiv", slots="X Y", keeps_sequences=True)
def divide_down(net: Builder, x: str, y: str, *, axis: int = -1) -> str:
    a, b = _lined_up(net, x, y, axis=axis)
    if net.dtype(x).kind == "f":
        return net.add("Floor", net.add("Div", a, b))
    return net.add("Div", net.add("Sub", a, net.add("Mod", a, b)), b)


for _type in ("add", "sub", "mul", "div", "pow", "max", "min", "mod", "floordiv"):
    changed(
        f"elementwise_{_type}",
        "Let oneDNN take a quantized second operand.",
        new_argument(
            "scale_y" if _type == "sub" else "Scale_y", "The factor by which Y was quantized.", 1.0
        ),
    )
for _type in _COMPARISONS:
    changed(
        _type,
        "Leave the result on the device of the inputs.",
        changed_default("force_cpu", "Whether the result lies on the host.", False),
    )


@translates("sum", slots="X*", keeps_sequences=True)
def total(net: Builder, terms: list[str]) -> str:
    return functools.reduce(functools.partial(net.add, "Add"), terms)


@translates("where", slots="Condition X Y")
def where(net: Builder, condition: str, x: str, y: str) -> str:
    return net.add("Where", condition, x, y)


@translates("scale", keeps_sequences=True)
def scale(
    net: Builder, x: str, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> str:
    if (scale, bias) == (1, 0):
        return x
    if bias_after_scale:
        return net.add("Affine", x, scale=scale, shift=bias)
    return net.add("Affine", net.add("Affine", x, shift=bias), scale=scale)


@translates("dropout", keeps_sequences=True)
def dropout(
    net: Builder,
    x: str,
    *,
    dropout_prob: float = 0.5,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
) -> str:
    if dropout_implementation == "upscale_in_train":
        return x
    return net.add("Scale", x, scale=1 - dropout_prob)
