"""Where a window's pads lie, for images of any size.

Our windows have many ways to round and to pad, and ONNX has few. But once an image is larger than
the window, every way repeats with the stride. So the pads of a few small sizes tell those of all.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error
from blobnet.ops.vision.window import Axis, Window

_LARGE = 1 << 30


class Placement(NamedTuple):
    """The windows along one axis: for each size that it may have, up to where they repeat."""

    samples: Sequence[Axis]
    is_fixed: bool

    @classmethod
    def of(cls, size: int | None, place: Callable[[int], Axis]) -> Self:
        if size is not None:
            return cls([place(size)], is_fixed=True)
        large, samples = place(_LARGE), []
        margins = abs(large.start) + abs(large.end - large.size)
        for each in range(1, large.kernel * large.dilation + margins + 3 * large.stride):
            # The window does not fit in the smallest.
            with contextlib.suppress(Error):
                samples.append(place(each))
        return cls(samples, is_fixed=False)

    def steady_pads(self) -> tuple[int, int] | None:
        """Give pads that serve for every size, where what no window reaches is left over."""
        starts, afters = {x.start for x in self.samples}, [x.end - x.size for x in self.samples]
        least, most = max(afters), min(afters) + self.samples[0].stride - 1
        if len(starts) > 1 or least > most:
            return None
        before = -starts.pop()
        return before, next(after for after in (before, 0, least) if least <= after <= most)

    def looked_up(self, size: Value, measure: Callable[[Axis], tuple[int, int]]) -> Value:
        """Give the vector of what `measure` says of the windows along an axis of this `size`."""
        graph, last = size.graph, self.samples[-1]
        if len(found := set(map(measure, self.samples))) == 1:
            return graph.vector(found.pop())
        table = np.zeros((last.size + 1, 2), np.int64)
        table[[x.size for x in self.samples]] = list(map(measure, self.samples))
        period = last.size + 1 - last.stride
        like = graph.add("Min", size, graph.add("Mod", size - period, last.stride) + period)
        return graph.constant(table).take(like.scalar())


class Placements(list[Placement]):
    """Those of all the spatial axes of images that have their channels first."""

    def __init__(self, x: Value, arguments: Mapping[str, Any]) -> None:
        rank = len(arguments.get("kernels", ())) if not x.has_shape else x.ndim - 2
        sizes = x.shape[2:] if x.has_shape else (None,) * rank
        arguments = {**arguments, "order": "NCHW"}

        def along(axis: int) -> Callable[[int], Axis]:
            def place(size: int) -> Axis:
                shape = (1, 1, *(size if n == axis else _LARGE for n in range(rank)))
                return Window.sliding(shape, arguments).axes[axis]

            return place

        if rank < 1:
            raise Error("its input must have a batch, channels, and a height or a width")
        super().__init__(Placement.of(size, along(n)) for n, size in enumerate(sizes))
        self._x = x

    @property
    def attributes(self) -> dict[str, list[int]]:
        """ONNX's attributes for the window, less its pads."""
        axes = [each.samples[0] for each in self]
        return {
            "kernel_shape": [axis.kernel for axis in axes],
            "strides": [axis.stride for axis in axes],
            "dilations": [axis.dilation for axis in axes],
        }

    def padding(self, *, below_kernel: bool = False) -> dict[str, Any] | None:
        """Give ONNX's attribute for the pads, if one will do. Pools need them `below_kernel`."""
        pads = [each.steady_pads() for each in self]
        limits = self.attributes["kernel_shape"] if below_kernel else [_LARGE] * len(self)
        if all(x and min(x) >= 0 and max(x) < most for x, most in zip(pads, limits, strict=True)):
            return {"pads": np.transpose(np.array(pads)).ravel().tolist()}
        for name, odd in ("SAME_UPPER", 0), ("SAME_LOWER", 1):
            if all(_is_same(axis, odd) for each in self for axis in each.samples):
                return {"auto_pad": name}
        return None

    def measured(self, measure: Callable[[Axis], tuple[int, int]]) -> list[Value]:
        return [each.looked_up(self._x.size(2 + n), measure) for n, each in enumerate(self)]

    def padded(self, fill: float = 0.0) -> Value:
        """Give the images with just the borders that the windows reach, and nothing beyond."""
        return padded(self._x, self.measured(pads_of), fill)


def pads_of(axis: Axis) -> tuple[int, int]:
    return -axis.start, axis.end - axis.size


def padded(images: Value, pairs: Sequence[Value], fill: float = 0.0) -> Value:
    """Each spatial axis has a pair of widths. A negative one crops."""
    graph = images.graph
    if all(pair.array is not None for pair in pairs):
        pads = graph.vector(np.array([pair.array for pair in pairs]).T)
    else:
        pads = graph.vector(*pairs).reshape(len(pairs), 2).transpose(1, 0).ravel()
    return images.pad(pads, range(2, 2 + len(pairs)), fill)


def _is_same(axis: Axis, odd_first: int) -> bool:
    """ONNX Runtime takes `auto_pad` neither with dilations, nor where it would crop."""
    total = sum(pads_of(axis))
    is_plain = axis.dilation == 1 and total >= 0 and axis.count == -(-axis.size // axis.stride)
    return is_plain and -axis.start == (total + odd_first) // 2
