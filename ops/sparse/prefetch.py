"""Asking for a table's rows before they are needed.

Ids jump about, so the processor cannot guess the next row, and would wait for each in turn.
"""

import numpy as np

from blobnet.ops.kernels import simd
from blobnet.runtime import Tensor, kernel

# How many ids ahead a kernel asks for rows: enough to cover the latency of memory.
AHEAD = 16

_CACHE_LINE = 64
# Past this much of a row, the processor's own prefetcher has caught on.
_MOST_BYTES = 512


@kernel
def prefetch_row(table: Tensor, row: int) -> None:
    size = table.strides[0]
    # With fixed bounds, this unrolls into a few instructions.
    for offset in range(0, _MOST_BYTES, _CACHE_LINE):
        if offset < size:
            simd.prefetch(simd.bytes_of(table), np.intp(row) * size + offset)
