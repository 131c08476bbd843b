"""Convolutions and pools of images, all of which have their channels first."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import new_argument

Layout: TypeAlias = Literal["NCHW", "AnyLayout"]
_Algorithm: TypeAlias = Literal["EXPLICIT", "VALID", "SAME"]


@translates("conv2d", "depthwise_conv2d", slots="Input Filter", output="Output")
def conv2d(
    net: Builder,
    x: str,
    w: str,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: _Algorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> str:
    window = _window(_kernel(net, w), strides, paddings, padding_algorithm, dilations)
    return net.add("Conv", x, w, group=groups, rounding="toward_zero", **window)


for _type in ("conv2d", "depthwise_conv2d"):
    changed(
        _type,
        "Let cuDNN add to a gradient in place.",
        new_argument("use_addto", "Whether the backward pass adds to its output.", False),
    )


@translates("conv2d_transpose", slots="Input Filter", output="Output")
def conv2d_transpose(
    net: Builder,
    x: str,
    w: str,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: _Algorithm = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    data_format: Layout = "NCHW",
) -> str:
    window = _window(_kernel(net, w), strides, paddings, padding_algorithm, dilations)
    if output_size:
        window["output_sizes"] = pair("`output_size`", output_size)
    elif output_padding:
        window["adjs"] = pair("`output_padding`", output_padding, least=0)
    return net.add("ConvTranspose", x, w, group=groups, **window)


changed(
    "conv2d_transpose",
    "Let the output be lengthened.",
    new_argument("output_padding", "What is added at the end of each spatial axis.", []),
)
changed(
    "conv2d_transpose",
    "Let oneDNN compute in other types.",
    new_argument("force_fp32_output", "Whether oneDNN gives float32 all the same.", False),
    new_argument("mkldnn_data_type", "The type in which oneDNN computes.", "float32"),
)


@translates("pool2d", keeps_sequences=True)
def pool2d(
    net: Builder,
    x: str,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: _Algorithm = "EXPLICIT",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
    data_format: Layout = "NCHW",
) -> str:
    pool = "MaxPool" if pooling_type == "max" else "AveragePool"
    if adaptive and pooling_type == "max":
        raise Error("adaptive max pooling is not supported, since Paddle computes it wrongly")
    if global_pooling or (adaptive and tuple(ksize) == (1, 1)):
        return net.add(pool, x, global_pooling=True)
    if adaptive:
        return net.add("AdaptiveAveragePool", x, sizes=pair("`ksize`", ksize))
    window = _window(pair("`ksize`", ksize), strides, paddings, padding_algorithm)
    rounding = "up" if ceil_mode else "toward_zero"
    return net.add(pool, x, rounding=rounding, count_even_pad=not exclusive, **window)


def _kernel(net: Builder, w: str) -> Sequence[int]:
    return pair(f"the sizes of {w!r} after its first two", net.dims(w)[2:])


def _window(
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: _Algorithm,
    dilations: Sequence[int] = (1, 1),
) -> dict[str, Any]:
    window: dict[str, Any] = {"kernels": kernel, "strides": pair("`strides`", strides)}
    if algorithm == "SAME":
        # Paddle ignores the dilations here.
        return window | {"same_pad": True}
    window["dilations"] = pair("`dilations`", dilations)
    if algorithm == "VALID":
        return window
    match paddings:
        case [height, width]:
            return window | {"pads": (height, width, height, width)}
        case [top, bottom, left, right]:
            return window | {"pads": (top, left, bottom, right)}
    raise Error(f"`paddings` must be two or four numbers, not {list(paddings)}")


def pair(what: str, values: Sequence[int], least: int = 1) -> Sequence[int]:
    if len(values) != 2 or min(values) < least:
        raise Error(f"{what} must be two numbers of {least} or more, not {list(values)}")
    return values
