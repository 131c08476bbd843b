"""Asking for a table's rows before they are needed.

Ids jump about, so the processor cannot guess the next row, and would wait for each in turn.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from blobnet.runtime import Tensor, kernel

# How many ids ahead a kernel asks for rows: enough to cover the latency of memory.
AHEAD = 16

_CACHE_LINE = 64
# Past this much of a row, the processor's own prefetcher has caught on.
_MOST_BYTES = 512


class _Intrinsic:
    """A numba intrinsic that, like a kernel, imports numba only when it is first needed."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        self._definition = definition

    @functools.cached_property
    def _numba_type_(self) -> object:
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        declared = intrinsic(self._definition)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(declared)

    def __call__(self, *args: Any) -> None:
        """Outside compiled code, there is nothing to do."""


@_Intrinsic
def _prefetch(typing_context: Any, array: Any, byte_offset: Any) -> Any:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_every_level, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(prefetch, [address, for_reading, into_every_level, as_data])

    return types.void(array, types.intp), generate


@kernel
def prefetch_row(table: Tensor, row: int) -> None:
    size = table.strides[0]
    # With fixed bounds, this unrolls into a few instructions.
    for offset in range(0, _MOST_BYTES, _CACHE_LINE):
        if offset < size:
            _prefetch(table, np.intp(row) * size + offset)
