"""Convolutions, and their transposes.

A convolution ties together three tensors: images, weights, and one response for each window and
filter. Any one of them follows from the other two, and each operator here is some of those three.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from blobnet.ops.common import same_shapes
from blobnet.ops.kernels.copies import copy_view, copy_within
from blobnet.ops.linalg.bias import bias_gradient
from blobnet.ops.linalg.contraction import broadcast, contract
from blobnet.ops.shapes.channels import is_channels_last
from blobnet.ops.vision import planes, winograd
from blobnet.ops.vision.window import Axis, Window, WindowArguments
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launch,
    Launches,
    Net,
    Operator,
    Shape,
    Tensor,
    TensorSpec,
    operator,
    scratch,
)

_ZERO = np.zeros((), np.float32)


class ConvArguments(WindowArguments, total=False):
    group: int
    infer_kernel: bool
    no_bias: bool
    no_gradient_to_input: bool


class TransposeArguments(ConvArguments, total=False):
    adj: int
    adj_h: int
    adj_w: int
    adjs: Sequence[int]
    output_sizes: Sequence[int]
    cropped_sizes: Sequence[int]


class _Convolution:
    """In its formulas `n` counts images, `g` groups, `c` their channels and `m` their filters."""

    def __init__(self, window: Window, w: Shape, arguments: ConvArguments) -> None:
        self.window, self.groups = window, arguments.get("group", 1)
        rank = len(window.axes)
        if len(w) != rank + 2 or w != window.shape(w[0], w[window.channel_axis], window.kernel):
            raise Error(f"the weights' shape does not match the kernel, {list(window.kernel)}")
        if self.groups < 1 or w[0] % self.groups:
            raise Error(f"the weights' {w[0]} rows cannot be split into {self.groups} groups")
        self.filters, self.channels = w[0], w[window.channel_axis] * self.groups
        taps, places = "ijk"[:rank], "dhw"[:rank]
        self._weights, self._responses = f"gmc{taps}", f"ngm{places}"
        self._windows = f"ngc{taps}{places}"

    def responses(
        self, x: Tensor, w: Tensor, b: Tensor | None, y: Tensor, *, relu: bool = False
    ) -> Launches:
        """Fill `y`, by weighing each window of `x`."""
        window = self.window
        depthwise = 1 < self.groups == self.channels == self.filters
        b = np.zeros(self.filters, np.float32) if b is None else b
        if depthwise and y.size and not window.channels_last:
            yield planes.weighted_sums(x, window.axes, y, w, b, relu=relu)
        elif self.groups == 1 and winograd.pays(window, len(x), self.channels, self.filters):
            yield from winograd.convolve(x, window, y, w, b, relu=relu)
        else:
            yield from self.by_windows(x, w, b, y, None, relu=relu)

    def by_windows(
        self, x: Tensor, w: Tensor, b: Tensor, y: Tensor, addend: Tensor | None, *, relu: bool
    ) -> Launches:
        """Do as `responses` does, in the way that suits any convolution, and add `addend`."""
        windows = yield from self._windows_of(x, self.window)
        formula = f"{self._weights},{self._windows}->{self._responses}"
        w, y = self._filters(w), self._grouped(y)
        yield from contract(formula, w, windows, y, bias=self._bias(b, y), addend=addend, relu=relu)

    def weights(self, x: Tensor, y: Tensor, w: Tensor) -> Launches:
        """Fill `w`, by summing the windows of `x`, each times its response."""
        windows = yield from self._windows_of(x, self.window)
        formula = f"{self._responses},{self._windows}->{self._weights}"
        yield from contract(formula, self._grouped(y), windows, self._filters(w))

    def images(self, y: Tensor, w: Tensor, b: Tensor | None, x: Tensor) -> Launches:
        """Fill `x`, by adding to each window the filters, each times its response."""
        window, is_tiled = self.window, all(axis.is_tiled for axis in self.window.axes)
        has_phases = all(
            a.dilation == 1 < a.stride and a.kernel % a.stride == 0 for a in window.axes
        )
        if has_phases and not is_tiled and x.size and y.size:
            yield from self._by_phases(y, w, b, x)
            return
        w, y = self._filters(w), self._grouped(y)
        formula = f"{self._weights},{self._responses}->{self._windows}"
        if is_tiled:
            windows = window.view(self._grouped(x))
            yield from contract(formula, w, y, windows, bias=self._bias(b, windows))
            return
        padded = x
        if window.padded != window.sizes:
            padded = scratch(window.shape(len(x), self.channels, window.padded))
        total = self._grouped(padded)
        start = self._bias(b, total)
        yield copy_view(_ZERO if start is None else start, total)
        # Each image gets the weights to itself, since only images and groups never overlap.
        w = broadcast(w, (len(x), *w.shape))
        yield from contract(f"n{formula}", w, y, window.view(total), accumulate=True)
        if padded is not x:
            yield copy_view(window.interior(total), self._grouped(x))

    def _by_phases(self, y: Tensor, w: Tensor, b: Tensor | None, x: Tensor) -> Launches:
        """Do as `images` does where strides divide the kernel, with no two sums in one place.

        Pixels that are equally far into a stride meet the same taps, so each such phase is a plain
        convolution of `y`.
        """
        axes, phased, crops = [], [], []
        for axis in self.window.axes:
            span, (first, skipped) = axis.kernel // axis.stride, divmod(-axis.start, axis.stride)
            count = -(-(skipped + axis.size) // axis.stride)
            axes.append(Axis(axis.count, count, first - span + 1, span))
            phased.append((count, axis.stride))
            crops.append(slice(skipped, skipped + axis.size))
        windows = yield from self._windows_of(y, Window(tuple(axes), self.window.channels_last))
        x, w = self._grouped(x), self._filters(w)
        whole = scratch((*x.shape[:3], *(count * stride for count, stride in phased)))
        w = w.reshape(
            *w.shape[:3], *(n for a in self.window.axes for n in (a.kernel // a.stride, a.stride))
        )
        w, out = (
            np.flip(w, tuple(range(3, w.ndim, 2))),
            whole.reshape(*x.shape[:3], *np.ravel(phased)),
        )
        taps, places = "ijk"[: len(axes)], "dhw"[: len(axes)]
        of_w, of_out = ("".join(map("".join, zip(x, "pqr", strict=False))) for x in (taps, places))
        formula = f"gmc{of_w},ngm{taps}{places}->ngc{of_out}"
        yield from contract(formula, w, windows, out, bias=self._bias(b, out))
        yield copy_view(whole[:, :, :, *crops], x)

    def _windows_of(self, x: Tensor, window: Window) -> Generator[Launch, None, Tensor]:
        """Give a view of all windows, after yielding the launches that pad `x`, if any must."""
        if window.padded != window.sizes:
            padded = scratch(window.shape(len(x), x.shape[window.channel_axis], window.padded))
            corner = window.shape(0, 0, tuple(axis.before for axis in window.axes))
            yield from copy_within(x, padded, corner, _ZERO)
            x = padded
        return window.view(self._grouped(x))

    def _grouped(self, x: Tensor) -> Tensor:
        n, channels, *sizes = (x := self.window.channels_first(x)).shape
        return x.reshape(n, self.groups, channels // self.groups, *sizes)

    def _filters(self, w: Tensor) -> Tensor:
        w = self.window.channels_first(w)
        return w.reshape(self.groups, self.filters // self.groups, *w.shape[1:])

    def _bias(self, b: Tensor | None, grouped: Tensor) -> Tensor | None:
        return None if b is None else b.reshape(*grouped.shape[1:3], *[1] * (grouped.ndim - 3))


def _direct(x: Shape, w: Shape, arguments: ConvArguments) -> _Convolution:
    return _Convolution(Window.sliding(x, _with_kernel(w, arguments)), w, arguments)


def _transposed(x: Shape, w: Shape, arguments: TransposeArguments) -> _Convolution:
    return _Convolution(Window.spreading(x, _with_kernel(w, arguments)), w, arguments)


def _with_kernel(w: Shape, arguments: ConvArguments) -> Mapping[str, Any]:
    if not arguments.get("infer_kernel"):
        return arguments
    return {**arguments, "kernels": w[1:-1] if is_channels_last(arguments) else w[2:]}


@operator("Conv")
def conv(
    x: Floats, w: Floats, b: Floats | None = None, *, out: Tensor, **how: Unpack[ConvArguments]
) -> Launches:
    """Slide the filters `w` over images of one to three spatial dimensions, and add the bias `b`.

    `w` is `[M, C / group, *kernel]`, or `[M, *kernel, C / group]` when `order` is "NHWC".

    The window's `kernel` is required; `stride` and `dilation` are 1 by default, and `pad` is 0.
    Each is one number, or a list (`kernels`; `pads` has all starts and then all ends), or one
    number for each side (`kernel_h` and `kernel_w`; `pad_t`, `pad_l`, `pad_b` and `pad_r`).
    `legacy_pad` 1 does not pad, 2 pads to `ceil(size / stride)` outputs, and 3 rounds the number of
    outputs up, as Caffe does. With `no_gradient_to_input`, `x` gets no gradient.

    `same_pad` replaces the pads as `legacy_pad` 2 does, but never crops. An odd pad goes at the
    end, or with `odd_pad_first` at the start. `rounding` says how the number of strides that fit is
    rounded: "down", which is the default, "up", or "toward_zero", which gives one output even where
    the window is a little too large. With `infer_kernel`, the shape of `w` gives the kernel.
    """
    yield from _direct(x.shape, w.shape, how).responses(x, w, b, out)


@operator("ConvRelu")
def conv_relu(
    x: Floats, w: Floats, b: Floats | None = None, *, out: Tensor, **how: Unpack[ConvArguments]
) -> Launches:
    """Compute Conv and then Relu, in one pass. Rewrite passes make it."""
    yield from _direct(x.shape, w.shape, how).responses(x, w, b, out, relu=True)


@operator("ConvAdd")
def conv_add(
    x: Floats,
    w: Floats,
    b: Floats,
    addend: Floats,
    *,
    relu: bool = False,
    out: Tensor,
    **how: Unpack[ConvArguments],
) -> Launches:
    """Compute Conv, add a tensor of the result's shape, and with `relu` apply Relu, in one pass.

    Rewrite passes make it.
    """
    yield from _direct(x.shape, w.shape, how).by_windows(x, w, b, out, addend, relu=relu)


@operator("ConvTranspose")
def conv_transpose(
    x: Floats, w: Floats, b: Floats | None = None, *, out: Tensor, **how: Unpack[TransposeArguments]
) -> Launches:
    """Spread each pixel of `x` over a window of the output, as Conv's gradient does, and add `b`.

    `w` is `[C, M / group, *kernel]`, or `[C, *kernel, M / group]` when `order` is "NHWC". The
    window is given as for Conv. Padding shortens the output, and `adj` lengthens it at the end,
    as does `output_sizes`, which gives the lengths themselves. `cropped_sizes` also gives the
    lengths, but replaces the pads with those that cut both ends evenly.
    """
    yield from _transposed(x.shape, w.shape, how).images(x, w, b, out)


@operator("ConvGradient", outputs=(1, 3))
def conv_gradient(
    x: Floats, w: Floats, dy: Floats, *, out: Sequence[Tensor], **how: Unpack[ConvArguments]
) -> Launches:
    """Give the gradients of Conv's weights, its bias unless `no_bias`, and optionally its input."""
    convolution, (dw, *rest) = _direct(x.shape, w.shape, how), out
    yield from convolution.weights(x, dy, dw)
    if rest and not how.get("no_bias"):
        yield bias_gradient(dy, convolution.window.channel_axis, rest.pop(0))
    if rest:
        yield from convolution.images(dy, w, None, rest[0])


@operator("ConvTransposeGradient", outputs=(1, 3))
def conv_transpose_gradient(
    x: Floats, w: Floats, dy: Floats, *, out: Sequence[Tensor], **how: Unpack[TransposeArguments]
) -> Launches:
    """Give the gradients of ConvTranspose's inputs, in the order that ConvGradient does."""
    convolution, (dw, *rest) = _transposed(x.shape, w.shape, how), out
    yield from convolution.weights(dy, x, dw)
    if rest and not how.get("no_bias"):
        yield bias_gradient(dy, convolution.window.channel_axis, rest.pop(0))
    if rest:
        yield from convolution.responses(dy, w, None, rest[0])


@conv.infer
@conv_relu.infer
def _convolved(
    x: TensorSpec, w: TensorSpec, b: TensorSpec | None, **how: Unpack[ConvArguments]
) -> TensorSpec:
    made = _direct(x.shape, w.shape, how)
    return _output(x, b, made.window, made.channels, made.filters, made.window.counts)


@conv_add.infer
def _(x: TensorSpec, w: TensorSpec, b: TensorSpec, addend: TensorSpec, **how: Any) -> TensorSpec:
    return same_shapes(_convolved(x, w, b, **how), addend)


@conv_transpose.infer
def _spread(
    x: TensorSpec, w: TensorSpec, b: TensorSpec | None, **how: Unpack[TransposeArguments]
) -> TensorSpec:
    made = _transposed(x.shape, w.shape, how)
    return _output(x, b, made.window, made.filters, made.channels, made.window.sizes)


def _output(
    x: TensorSpec, b: TensorSpec | None, window: Window, takes: int, gives: int, sizes: Shape
) -> TensorSpec:
    if (given := x.shape[window.channel_axis]) != takes:
        raise Error(
            f"the input has {given} channels, but the weights take {takes}. "
            "Check `order` and `group`"
        )
    if b is not None and b.shape != (gives,):
        raise Error(f"the bias must have shape [{gives}], one value for each output channel")
    return TensorSpec(window.shape(x.shape[0], gives, sizes), x.dtype)


def _differentiate(forward: Operator, infer: Callable[..., TensorSpec], backward: Operator) -> None:
    @forward.gradient
    def _(
        net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], out: Any, **how: Any
    ) -> Sequence[BlobReference | None]:
        x, w, *bias = inputs
        to_input = not how.get("no_gradient_to_input")
        how["no_bias"] = not bias
        dy = net.ReluGradient([out, dy]) if forward is conv_relu else dy
        found = net.add(backward.name, [x, w, dy], 1 + len(bias) + to_input, **how)
        dw, *rest = found if isinstance(found, tuple) else [found]
        return [rest.pop() if to_input else None, dw, *rest]

    @backward.infer
    def _(
        x: TensorSpec, w: TensorSpec, dy: TensorSpec, *, outputs: int, **how: Any
    ) -> Sequence[TensorSpec]:
        y = infer(x, w, None, **how)
        if dy.shape != y.shape:
            raise Error(f"the output's gradient must be {y}")
        if how.get("no_bias") and outputs == 3:
            raise Error("with `no_bias` it has at most 2 outputs")
        channels = y.shape[-1 if is_channels_last(how) else 1]
        return (w, x) if how.get("no_bias") else (w, TensorSpec([channels], w.dtype), x)


_differentiate(conv, _convolved, conv_gradient)
_differentiate(conv_relu, _convolved, conv_gradient)
_differentiate(conv_transpose, _spread, conv_transpose_gradient)
