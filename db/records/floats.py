"""Finds NaNs at the speed of reading, in floats of any width."""

import functools

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor


@functools.cache
def is_float(dtype: DType) -> bool:
    return dtype.kind in "fc" or (dtype.name in dtypes.IN_ML_DTYPES and "float" in dtype.name)


def has_nan(values: Tensor) -> bool:
    """For contiguous floats. A maximum is the quickest pass, and is NaN if any is."""
    if not values.size:
        return False
    if values.itemsize > 2:
        return bool(np.isnan(values.view(values.real.dtype).max()))
    # Narrow floats have no quick maximum, but their NaNs are the highest patterns of each sign.
    signed, unsigned = (values.view(f"{kind}{values.itemsize}") for kind in "iu")
    positive, negative = _least_nans(values.dtype)
    may_be = int(signed.max()) >= positive or int(unsigned.max()) >= negative
    return may_be and bool(np.isnan(values).any())


@functools.cache
def _least_nans(dtype: DType) -> tuple[int, int]:
    patterns = np.arange(count := 1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        nans = patterns[np.isnan(patterns.view(dtype))].tolist()
    halves = [n for n in nans if n < count // 2], [n for n in nans if n >= count // 2]
    return min(halves[0], default=count), min(halves[1], default=count)
