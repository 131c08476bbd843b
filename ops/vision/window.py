"""Where a sliding window stands, from each of the ways in which one may be given."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.base.errors import warn
from blobnet.ops.shapes.channels import Order, is_channels_last
from blobnet.runtime import Error, Shape, Tensor


class WindowArguments(TypedDict, total=False):
    kernel: int
    kernel_h: int
    kernel_w: int
    kernels: Sequence[int]
    stride: int
    stride_h: int
    stride_w: int
    strides: Sequence[int]
    dilation: int
    dilation_h: int
    dilation_w: int
    dilations: Sequence[int]
    pad: int
    pad_t: int
    pad_l: int
    pad_b: int
    pad_r: int
    pads: Sequence[int]
    legacy_pad: Literal[0, 1, 2, 3]
    same_pad: bool
    odd_pad_first: bool
    rounding: Literal["down", "toward_zero", "up"]
    order: Order


class _LegacyPad(enum.IntEnum):
    NONE = 0
    VALID = 1
    SAME = 2
    CAFFE = 3


@dataclasses.dataclass(frozen=True)
class Axis:
    """Along `size` elements stand `count` windows. The first is at `start`: below 0 if padded.

    Where `ceil_mode` adds a window, its last `overhang` elements lie beyond even the padding.
    """

    size: int
    count: int
    start: int = 0
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    overhang: int = 0

    @property
    def before(self) -> int:
        """How much padding comes before the elements."""
        return max(-self.start, 0)

    @property
    def end(self) -> int:
        """The index that follows the last window."""
        return self.start + (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        """The length with all the padding that a window touches."""
        return self.before + max(self.size, self.end)

    @property
    def is_tiled(self) -> bool:
        """Whether each element is in exactly one window, and no padding is in any."""
        abutting = self.dilation == 1 and (self.stride == self.kernel or self.count == 1)
        return abutting and self.start == 0 and self.count * self.kernel == self.size

    def taps(self) -> Tensor:
        """Give the index, perhaps in the padding, of element `[k, n]`: the kth of window n."""
        within, starts = np.arange(self.kernel) * self.dilation, np.arange(self.count) * self.stride
        return self.start + within[:, None] + starts

    def inside(self, margin: int = 0) -> Tensor:
        """Tell which of `taps` are elements, or at most `margin` beyond them."""
        taps = self.taps()
        return (taps >= -margin) & (taps < self.size + margin)


@dataclasses.dataclass(frozen=True)
class Window:
    """The windows on a batch of images."""

    axes: tuple[Axis, ...]
    channels_last: bool

    @classmethod
    def sliding(cls, images: Shape, arguments: Mapping[str, Any]) -> Window:
        """Slide over `images`, as convolutions and pools do."""
        legacy = arguments.get("legacy_pad", _LegacyPad.NONE)
        axes = []
        for size, kernel, stride, dilation, before, after in _read(images, arguments):
            span, overhang = (kernel - 1) * dilation + 1, 0
            slack = before + size + after - span
            if legacy == _LegacyPad.SAME:
                count = -(-size // stride)
                before = int(((count - 1) * stride + span - size) / 2)
            elif legacy == _LegacyPad.CAFFE:
                count = 1 - (span - size - 2 * before) // stride
                count -= before > 0 and (count - 1) * stride >= size + before
            elif arguments.get("ceil_mode"):
                count = 1 - (-slack // stride)
                count -= (count - 1) * stride >= before + size
                overhang = max((count - 1) * stride - slack, 0)
            else:
                count = 1 + _steps(slack, stride, arguments.get("rounding", "down"))
            if count < 1:
                raise Error(
                    f"a window of {span} does not fit in {size} elements "
                    f"with {before + after} of padding"
                )
            axes.append(Axis(size, count, -before, kernel, stride, dilation, overhang))
        return cls(tuple(axes), is_channels_last(arguments))

    @classmethod
    def spreading(cls, images: Shape, arguments: Mapping[str, Any]) -> Window:
        """Put one window on a larger image for each pixel of `images`, as ConvTranspose does."""
        given = _read(images, arguments)
        extras = _per_axis(arguments, "adj", len(given), default=0, least=0)
        wanted = _per_axis(arguments, "output_size", len(given), default=0, least=0)
        crops = _per_axis(arguments, "cropped_size", len(given), default=0, least=0)
        axes = []
        for (count, kernel, stride, dilation, before, after), adj, size, crop in zip(
            given, extras, wanted, crops, strict=True
        ):
            if adj > stride and adj >= dilation:
                raise Error(f"`adj` cannot exceed the stride, but {adj} exceeds {stride}")
            whole = (count - 1) * stride + (kernel - 1) * dilation + 1
            if crop:
                before = _first_half(max(whole + adj - crop, 0), arguments)
                after = whole + adj - crop - before
            least = whole - before - after
            if size and not least <= size < least + stride:
                raise Error(
                    f"the output's size must be {least} to {least + stride - 1}, not {size}"
                )
            size = size or least + adj
            if size < 0:
                raise Error(f"the padding, {before + after} in all, is larger than the output")
            axes.append(Axis(size, count, -before, kernel, stride, dilation))
        return cls(tuple(axes), is_channels_last(arguments))

    @classmethod
    def covering(cls, images: Shape, arguments: Mapping[str, Any]) -> Window:
        """Put one window on the whole of each image."""
        axes = []
        for size, _, *steps, before, after in _read(
            images, {**arguments, "kernels": (), "kernel": 1}
        ):
            if steps != [1, 1] or before or after:
                raise Error("global pooling takes no stride, dilation or padding")
            axes.append(Axis(size, count=1, kernel=size))
        return cls(tuple(axes), is_channels_last(arguments))

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def sizes(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def counts(self) -> Shape:
        return tuple(axis.count for axis in self.axes)

    @property
    def padded(self) -> Shape:
        return tuple(axis.padded for axis in self.axes)

    @property
    def channel_axis(self) -> int:
        return len(self.axes) + 1 if self.channels_last else 1

    def shape(self, images: int, channels: int, sizes: Shape) -> Shape:
        return (images, *sizes, channels) if self.channels_last else (images, channels, *sizes)

    def channels_first(self, x: Tensor) -> Tensor:
        return np.moveaxis(x, self.channel_axis, 1)

    def planes(self, images: Shape) -> tuple[int, tuple[Axis, ...]]:
        """See `images` as contiguous planes that no window leaves; give their number and axes."""
        if self.channels_last:
            return images[0], (*self.axes, Axis(size=images[-1], count=images[-1]))
        return images[0] * images[1], self.axes

    def interior(self, padded: Tensor) -> Tensor:
        """View padded images, with their channels first, without the padding."""
        return _cut(padded, [slice(axis.before, axis.before + axis.size) for axis in self.axes])

    def view(self, padded: Tensor) -> Tensor:
        """View padded images, with their channels first, as `[..., *kernel, *counts]`."""
        first = _cut(padded, [slice(axis.before + axis.start, None) for axis in self.axes])
        rank = len(self.axes)
        pitches = list(zip(self.axes, padded.strides[-rank:], strict=True))
        within = [axis.dilation * pitch for axis, pitch in pitches]
        between = [axis.stride * pitch for axis, pitch in pitches]
        shape = (*padded.shape[:-rank], *self.kernel, *self.counts)
        return as_strided(first, shape, (*padded.strides[:-rank], *within, *between))


def _steps(slack: int, stride: int, rounding: str) -> int:
    """Tell how many windows follow the first, when it leaves `slack` elements, perhaps below 0."""
    if rounding == "down":
        return slack // stride
    slack += stride - 1 if rounding == "up" else 0
    return slack // stride if slack >= 0 else -(-slack // stride)


def _first_half(padding: int, arguments: Mapping[str, Any]) -> int:
    return (padding + bool(arguments.get("odd_pad_first"))) // 2


def _cut(x: Tensor, last_axes: list[slice]) -> Tensor:
    whole = [slice(None)] * (x.ndim - len(last_axes))
    return x[tuple(whole + last_axes)]


def _read(images: Shape, arguments: Mapping[str, Any]) -> list[tuple[int, ...]]:
    """Give the size, kernel, stride, dilation and both pads of each spatial axis."""
    sizes = images[1:-1] if is_channels_last(arguments) else images[2:]
    rank = len(sizes)
    if not 1 <= rank <= 3:
        raise Error("its input must have a batch, channels, and one to three spatial dimensions")
    kernel = _per_axis(arguments, "kernel", rank, default=0, least=1)
    stride = _per_axis(arguments, "stride", rank, default=1, least=1)
    dilation = _per_axis(arguments, "dilation", rank, default=1, least=1)
    pads = _per_axis(arguments, "pad", 2 * rank, default=0, least=None, sides="tlbr")
    if any(pads) and arguments.get("legacy_pad") in (_LegacyPad.VALID, _LegacyPad.SAME):
        raise Error("`legacy_pad` 1 and 2 choose the padding themselves. Remove it, or the pads")
    if arguments.get("same_pad"):
        needed = [
            max((size - 1) // step * step + (taps - 1) * gap + 1 - size, 0)
            for size, taps, step, gap in zip(sizes, kernel, stride, dilation, strict=True)
        ]
        starts = [_first_half(total, arguments) for total in needed]
        pads = starts + [total - start for total, start in zip(needed, starts, strict=True)]
    return list(zip(sizes, kernel, stride, dilation, pads[:rank], pads[rank:], strict=True))


def _per_axis(
    arguments: Mapping[str, Any],
    name: str,
    count: int,
    *,
    default: int,
    least: int | None,
    sides: str = "hw",
) -> Sequence[int]:
    """Read `names`, or else `name`, or else all of `name_h` and its like."""
    keys = [f"{name}_{side}" for side in sides]
    values: Sequence[int] = [default] * count
    if arguments.get(f"{name}s"):
        values = arguments[f"{name}s"]
    elif name in arguments:
        values = [arguments[name]] * count
    elif all(key in arguments for key in keys):
        values = [arguments[key] for key in keys]
    elif any(arguments.get(key, default) != default for key in keys):
        warn(f"{', '.join(keys)} are ignored unless all are given.")
    if len(values) != count:
        raise Error(f"this input needs {count} {name}s, but {len(values)} are given")
    if least is not None and min(values) < least:
        raise Error(f"`{name}` or `{name}s` must be given as {least} or more, not {list(values)}")
    return values
