"""Lays a kernel's arguments out in memory, so that compiled code can call it.

A numba function takes its arguments flattened into machine words. A small adapter, made once for
each list of word types, reads them from a table and makes the call.
"""

import array
import ctypes
import functools
import itertools
import struct
from typing import Any, TypeGuard

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from blobnet.base.dtypes import Tensor
from blobnet.base.jit import Kernel, KernelLaunch, compiler
from blobnet.runtime.native.crew import ROW

_WORD, _STATUS, _POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()
# adapter(function, words, start, stop) gives the function's status, which is 0 unless it raised.
_ADAPTER = ir.FunctionType(_STATUS, [_WORD] * 4)
_RESULT_WORDS = 8

# Where NumPy's C interface has an array's address. `array.ctypes.data` takes six times as long.
_DATA_AT = object.__basicsize__
_word_at = ctypes.c_int64.from_address

_numbers = itertools.count()
# By kernel and types, the addresses of the adapter and of the function.
_entries: dict[tuple[Kernel, bytes], tuple[int, int]] = {}


def is_native(launch: object) -> TypeGuard[KernelLaunch]:
    """Lay a launch out for programs, and tell whether that can be done.

    Its words hold addresses, which its arguments keep alive.
    """
    return isinstance(launch, KernelLaunch) and bool(launch.row or _lay_out(launch))


def address_of(x: Tensor) -> int:
    return _word_at(id(x) + _DATA_AT).value


def _lay_out(launch: KernelLaunch) -> bool:
    words, addresses_at = list[int](), list[int]()
    args, ranged = launch.args, launch.count is not None
    try:
        _add_words(args, words, addresses_at)
        key = launch.kernel, compiler.types_of(args)
    except (TypeError, ValueError):
        return False
    if key not in _entries:
        function = compiler.native_function(launch.kernel.compiled, (0, 0) * ranged + args)
        if function is None or len(function.parameters) != len(words) + 2 * ranged:
            return False
        kinds = (_POINTER if isinstance(x, ir.PointerType) else x for x in function.parameters)
        _entries[key] = _adapter(tuple(kinds), ranged), function.address
    launch.words, launch.addresses_at = array.array("q", words), addresses_at
    at = launch.words.buffer_info()[0]
    launch.row = ROW.pack(*_entries[key], at, launch.count or 0, launch.most_parts)
    return True


def _add_words(values: tuple[Any, ...], words: list[int], addresses_at: list[int]) -> None:
    for value in values:
        if type(value) is np.ndarray:
            # With no owner, the kernel also counts no references, over which threads would contend.
            words += 0, 0, value.size, value.itemsize
            addresses_at.append(len(words))
            words += address_of(value), *value.shape, *value.strides
        elif isinstance(value, int):
            words.append(value)
        elif isinstance(value, tuple):
            _add_words(value, words, addresses_at)
        elif isinstance(value, float):
            words.append(struct.unpack("=q", struct.pack("=d", value))[0])
        elif isinstance(value, np.float32):
            words.append(struct.unpack("=i", struct.pack("=f", value))[0])
        elif isinstance(value, np.integer | np.bool_):
            words.append((int(value) + 2**63) % 2**64 - 2**63)
        else:
            raise TypeError(type(value))


@functools.cache
def _adapter(kinds: tuple[Any, ...], ranged: bool) -> int:
    name = f"adapter{next(_numbers)}"
    module = ir.Module(name)
    adapter = ir.Function(module, _ADAPTER, name)
    builder = ir.IRBuilder(adapter.append_basic_block())
    function, table, *values = adapter.args
    values = values if ranged else []
    for offset, kind in enumerate(kinds[len(values) :]):
        address = builder.add(table, _WORD(8 * offset))
        values.append(builder.load(builder.inttoptr(address, kind.as_pointer())))
    # numba's functions first take where to put their result, and where to put their exception.
    unused = builder.bitcast(builder.alloca(_WORD, _RESULT_WORDS), _POINTER)
    callee = ir.FunctionType(_STATUS, [_POINTER, _POINTER, *kinds]).as_pointer()
    builder.ret(builder.call(builder.inttoptr(function, callee), [unused, unused, *values]))
    with compiler.llvm_lock:
        _engine().add_module(llvm.parse_assembly(str(module)))
        _engine().finalize_object()
        return int(_engine().get_function_address(name))


@functools.cache
def _engine() -> Any:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        opt=0, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
