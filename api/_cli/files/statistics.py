"""Sums up a tensor a block at a time, so that no copy of the whole is made."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor

_BLOCK = 1 << 18
_BINS = 10


def is_numeric(array: object) -> bool:
    return isinstance(array, np.ndarray) and (
        array.dtype.kind in "biufc" or array.dtype.name in dtypes.IN_ML_DTYPES
    )


def blocks(array: Tensor) -> Iterator[Tensor]:
    """Give the elements in order: integers and bools as they are, and floats widened."""
    flat = array.reshape(-1)
    wide = flat.dtype if flat.dtype.kind in "biu" else complex if flat.dtype.kind == "c" else float
    for start in range(0, flat.size, _BLOCK):
        yield flat[start : start + _BLOCK].astype(wide, copy=False)


def _finite(array: Tensor) -> Iterator[Tensor]:
    for block in blocks(array):
        real = abs(block) if block.dtype.kind == "c" else block
        real = real.view(np.uint8) if real.dtype == bool else real
        if (kept := real[np.isfinite(real)]).size:
            yield kept


@np.errstate(all="ignore")
def summary(array: Tensor) -> dict[str, Any]:
    """All but the counts are of the finite elements; of their magnitudes, if they are complex."""
    counts = np.zeros(3, np.int64)
    for block in blocks(array):
        counts += [np.count_nonzero(x) for x in (np.isnan(block), np.isinf(block), block == 0)]
    found: dict[str, Any] = dict(zip(("nan", "inf", "zeros"), counts.tolist(), strict=True))
    ends = [(block.min().item(), block.max().item(), block.size) for block in _finite(array)]
    if not ends:
        return found | dict.fromkeys(("min", "max", "mean", "std")) | {"histogram": []}
    lows, highs, sizes = zip(*ends, strict=True)
    low, high, count = min(lows), max(highs), sum(sizes)
    mean, std = _moments(array, low, high, count)
    histogram = _histogram(array, low, high)
    return found | {"min": low, "max": high, "mean": mean, "std": std, "histogram": histogram}


def _moments(array: Tensor, low: Any, high: Any, count: int) -> tuple[float, float]:
    """Large integers are first moved near zero, and large floats scaled, so that sums hold them."""
    base = low if isinstance(low, int) and high - low < 2**53 <= max(-low, high) else 0
    scale = math.ldexp(1.0, math.frexp(max(abs(low - base), abs(high - base)))[1] - 1)
    mean = math.fsum(((block - base) / scale).sum() for block in _finite(array)) / count
    spread = math.fsum(np.square((block - base) / scale - mean).sum() for block in _finite(array))
    return base + mean * scale, math.sqrt(spread / count) * scale


def _histogram(array: Tensor, low: Any, high: Any) -> list[dict[str, Any]]:
    """A bin of integers holds both its edges. Of floats, only the last holds its upper one."""
    if isinstance(low, int):
        width = (high - low) // _BINS + 1
        starts = list(range(low, high + 1, width))
        stops = [min(start + width - 1, high) for start in starts]
    else:
        edges = (low * (1 - n / _BINS) + high * (n / _BINS) for n in range(_BINS))
        starts = sorted({low, *(edge for edge in edges if low < edge < high)})
        stops = [*starts[1:], high]
    at_least = np.zeros(len(starts) + 1, np.int64)
    for block in _finite(array):
        at_least[:-1] += [np.count_nonzero(block >= start) for start in starts]
    rows = zip(starts, stops, (-np.diff(at_least)).tolist(), strict=True)
    return [{"from": start, "to": stop, "count": count} for start, stop, count in rows]
