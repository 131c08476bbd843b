"""Memory that JAX and NumPy share on the CPU.

A NumPy view of a JAX array keeps its memory alive through `delete`, and keeps it from being
donated: the computation then writes to new memory. In the other direction, `device_put` and
`from_dlpack` adopt aligned memory without a copy, and whoever gave it can still change it.
"""

import functools
import os
from collections.abc import Collection
from types import CodeType
from typing import Any

import jax
import numpy as np

from blobnet.base.boxes import Box
from blobnet.base.dtypes import DType, Tensor
from blobnet.db.records import inventory

_ALIGNMENT = 64
_JAX = os.path.dirname(jax.__file__) + os.sep
_JAX_NUMPY = os.path.join(_JAX, "_src", "numpy", "")
_LAUNCHERS = ("ExecuteReplicated.__call__", "apply_primitive")


def adoptable(boxes: Collection[Box], dtype: DType) -> dict[Box, Tensor]:
    """Give an empty array for each box, which JAX can take as its own.

    They share one allocation, since NumPy asks for huge pages only for large ones.
    """
    free = inventory.allocate((sum(box.size + _ALIGNMENT for box in boxes),), dtype).view(np.uint8)
    arrays = {}
    for box in boxes:
        start = -free.ctypes.data % _ALIGNMENT
        stop = start + box.size * dtype.itemsize
        arrays[box], free = free[start:stop].view(dtype).reshape(box.shape), free[stop:]
    return arrays


def is_computed(array: Any) -> bool:
    """Tell whether an array is the output of a computation, whose memory is JAX's alone.

    JAX does not say who owns a buffer, but notes for its profiler which function made it. If that
    is absent or unknown, the answer is no, which costs only a copy.
    """
    frames = getattr(getattr(array, "traceback", None), "raw_frames", None)
    return frames is not None and any(map(_runs_computations, frames()[0][:1]))


@functools.lru_cache(256)
def _runs_computations(caller: CodeType) -> bool:
    # A function that has been compiled is called with no frame of JAX's in between.
    file = caller.co_filename
    is_compiled_call = not file.startswith(_JAX) or file.startswith(_JAX_NUMPY)
    return is_compiled_call or caller.co_qualname in _LAUNCHERS
