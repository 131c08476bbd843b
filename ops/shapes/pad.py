"""Pad, which puts borders round a tensor."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from blobnet.ops.common import axis_index, check_same_type
from blobnet.ops.kernels.copies import box_of, copy_view, copy_within
from blobnet.ops.shapes.sizes import sizes_from, with_values
from blobnet.runtime import (
    BlobReference,
    Error,
    Launches,
    Net,
    Shape,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)

Mode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


class _Axis(NamedTuple):
    """What becomes of an axis: some of its elements are kept, between two borders."""

    before: int
    kept: range
    after: int

    @property
    def size(self) -> int:
        return self.before + len(self.kept) + self.after

    def borders(self, mode: Mode) -> tuple[Tensor, Tensor]:
        """Give the borders' places in the output, and the place there that each one repeats."""
        inside = np.arange(self.before, self.size - self.after)
        places = np.r_[: self.before, self.size - self.after : self.size]
        return places, np.pad(inside, (self.before, self.after), mode)[places]


@operator("Pad")
def pad(
    x: Tensor,
    pads: Sizes,
    value: Tensor | None = None,
    axes: Sizes | None = None,
    *,
    mode: Mode = "constant",
    out: Tensor,
) -> Launches:
    """Add borders to the `axes` of `x`, by default to all, in one of NumPy's modes.

    `pads` holds the width before each axis, and then the width after each. A negative
    one removes elements first. In the mode "constant" the borders hold `value`, by default zero.
    """
    layout = _known_layout(x.shape, pads, axes, mode)
    if mode == "constant" and value is not None:
        check_same_type(x, value)
    if mode == "constant":
        border = np.zeros((), x.dtype) if value is None else value.reshape(())
        yield from copy_within(_kept(x, layout), out, [axis.before for axis in layout], border)
        return
    yield copy_view(_kept(x, layout), _inside(out, layout))
    for position, axis in enumerate(layout):
        if axis.before or axis.after:
            yield functools.partial(_repeat, out.swapaxes(0, position), *axis.borders(mode))


@pad.infer
def _(
    x: TensorSpec,
    pads: TensorSpec,
    value: TensorSpec | None,
    axes: TensorSpec | None,
    *,
    mode: Mode,
) -> TensorSpec | None:
    if mode == "constant" and value is not None and value.size != 1:
        raise Error("its `value` must be one element")
    layout = _layout(x.shape, pads, axes, mode)
    return None if layout is None else TensorSpec((axis.size for axis in layout), x.dtype)


@pad.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], mode: Mode) -> Any:
    if mode != "constant" or len(inputs) < 3:
        return net.PadGradient([dy, *inputs], mode=mode)
    dx, dvalue = net.PadGradient([dy, *inputs], 2, mode=mode)
    return dx, None, dvalue


@operator("PadGradient", outputs=(1, 2))
def pad_gradient(
    dy: Tensor,
    x: Tensor,
    pads: Sizes,
    value: Tensor | None = None,
    axes: Sizes | None = None,
    *,
    mode: Mode = "constant",
) -> tuple[Tensor, Tensor]:
    """Add each element of `dy` to the gradient of what Pad took it from: `x`, or else `value`."""
    layout = _known_layout(x.shape, pads, axes, mode)
    if list(dy.shape) != (padded := [axis.size for axis in layout]):
        raise Error(f"the gradient must have the padded shape, {padded}")
    folded, dx = dy.copy(), np.zeros(x.shape, dy.dtype)
    for position, axis in enumerate(layout):
        if mode != "constant" and (axis.before or axis.after):
            rows, (places, sources) = folded.swapaxes(0, position), axis.borders(mode)
            np.add.at(rows, sources, rows[places])
    _kept(dx, layout)[...] = _inside(folded, layout)
    _inside(folded, layout)[...] = 0
    return dx, np.full(() if value is None else value.shape, folded.sum(), dy.dtype)


@pad_gradient.infer
def _(
    dy: TensorSpec, x: TensorSpec, pads: TensorSpec, value: TensorSpec | None
) -> tuple[TensorSpec, TensorSpec]:
    return TensorSpec(x.shape, dy.dtype), TensorSpec(() if value is None else value.shape, dy.dtype)


def _layout(
    shape: Shape, given_pads: TensorSpec, given_axes: TensorSpec | None, mode: Mode
) -> list[_Axis] | None:
    pads = sizes_from(given_pads, None, "pads")
    axes = sizes_from(given_axes, None, "axes", default=range(len(shape)))
    if pads is None or axes is None:
        return None
    if len(pads) != 2 * len(axes):
        raise Error(f"it needs two widths for each of {len(axes)} axes, not {list(pads)}")
    layout = [_Axis(0, range(size), 0) for size in shape]
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        size = shape[axis := axis_index(axis, len(shape))]
        if (total := before + size + after) < 0:
            raise Error(f"widths {before} and {after} remove more than axis {axis} has, {size}")
        kept = range(max(-before, 0), size + min(after, 0))
        if total and not kept and mode != "constant":
            raise Error(f"axis {axis} has no elements to repeat in mode {mode!r}")
        before = min(max(before, 0), total)
        layout[axis] = _Axis(before, kept or range(0), total - before - len(kept))
    return layout


def _known_layout(shape: Shape, pads: Tensor, axes: Tensor | None, mode: Mode) -> list[_Axis]:
    given = with_values([pads, axes])
    return _layout(shape, given[0], None if axes is None else given[1], mode) or []


def _kept(x: Tensor, layout: Sequence[_Axis]) -> Tensor:
    return box_of(x, [slice(axis.kept.start, axis.kept.stop) for axis in layout])


def _inside(y: Tensor, layout: Sequence[_Axis]) -> Tensor:
    return box_of(y, [slice(axis.before, axis.size - axis.after) for axis in layout])


def _repeat(rows: Tensor, places: Tensor, sources: Tensor) -> None:
    rows[places] = rows[sources]
