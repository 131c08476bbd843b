"""Operators that make constants, or hand a value on."""

from collections.abc import Sequence

import numpy as np

from blobnet._paddle.translation.builder import FLOAT32, Builder, element_type
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import new_argument, new_input


@translates("assign", keeps_sequences=True)
def assign(net: Builder, x: str) -> str:
    return x


@translates("cast", keeps_sequences=True)
def cast(net: Builder, x: str, *, out_dtype: int) -> str:
    return net.cast(x, out_dtype)


@translates("fill_constant", slots="ValueTensor? ShapeTensor? ShapeTensorList*")
def fill_constant(
    net: Builder,
    given: str | None,
    vector: str | None,
    sizes: list[str],
    *,
    shape: Sequence[int] = (),
    dtype: int = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
) -> str:
    if given:
        element = net.cast(net.add("Reshape", given, net.integers([])), dtype)
    else:
        element = _element(net, str_value or value, dtype)
    return net.add("Expand", element, net.integers([vector] if vector else sizes or shape))


changed(
    "fill_constant",
    "Take the value as an input.",
    new_input("ValueTensor", "The value, as a tensor of one element."),
)
changed(
    "fill_constant",
    "Let a program choose where the result lies.",
    new_argument("place_type", "The kind of device.", -1),
)


@translates("fill_constant_batch_size_like", slots="Input")
def fill_batch(
    net: Builder,
    like: str,
    *,
    shape: Sequence[int],
    dtype: int = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> str:
    batch = net.add("Shape", like, axes=[input_dim_idx])
    sizes = net.integers([batch if n == output_dim_idx else size for n, size in enumerate(shape)])
    return net.add("Expand", _element(net, str_value or value, dtype), sizes)


@translates("fill_any_like", "fill_zeros_like", keeps_sequences=True)
def fill_like(net: Builder, x: str, *, dtype: int = -1, value: float = 0.0) -> str:
    element = _element(net, value, net.tensors[x].data_type if dtype < 0 else dtype)
    return net.add("Expand", element, net.add("Shape", x))


def _element(net: Builder, value: str | float, dtype: int) -> str:
    """An attribute's float has only 32 bits, so programs spell the value out as well."""
    try:
        number = int(value) if str(value).removeprefix("-").isdecimal() else float(value)
        return net.constant(number, element_type(dtype))
    except (ValueError, OverflowError):
        raise Error(f"{element_type(dtype)} cannot hold the value {value!r:.80}") from None


@translates("assign_value", slots="")
def assign_value(
    net: Builder,
    *,
    shape: Sequence[int],
    dtype: int,
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    bool_values: Sequence[int] = (),
) -> str:
    values = fp32_values or fp64_values or int32_values or int64_values or bool_values
    try:
        return net.constant(np.reshape(values, shape), element_type(dtype))
    except ValueError:
        raise Error(f"its {len(values)} values do not have the shape {list(shape)}") from None


@translates("range", slots="Start End Step")
def count_range(net: Builder, start: str, end: str, step: str) -> str:
    return net.add("Range", start, end, step)
