"""The loop in which threads work through a list of launches together.

Each launch has parts, and starts when all parts of the one before are done. A thread takes its own
part first and then any that nobody has taken, so the caller alone can finish if no helper comes.
Counts only grow from run to run, so a helper that comes late finds its run done, and leaves. No
launch is ever worked on before the caller has come in, or after it has left.
"""

import struct
from typing import Any

import numpy as np
from numba import types

from blobnet.base.dtypes import Tensor
from blobnet.base.jit import Site, instruction, kernel

# The columns of the table of launches.
ADAPTER_AT, FUNCTION_AT, WORDS_AT, COUNT, PARTS = range(5)
ROW = struct.Struct("=5q")
# Each launch has a count of finished parts, and then for each part the last run that took it.
# Before them stand the launch and part that failed, as 1 + launch * MOST_PARTS + part, and the last
# run that the caller has begun.
_FAILURE, _BEGUN = range(2)
MOST_PARTS = 1 << 16
_WORDS_PER_CACHE_LINE = 8

# About ten microseconds, after which a waiting thread lets others have its core.
_SPINS = 1 << 13


def new_state(launches: int, crew: int) -> Tensor:
    return np.zeros((1 + launches) * (_WORDS_PER_CACHE_LINE + crew), np.int64)


@instruction(lambda *_: types.int64)
def _read(site: Site, state: Any, at: Any) -> Any:
    return site.builder.load_atomic(site.builder.gep(state, [at]), "acquire", 8)


@instruction(lambda *_: types.boolean)
def _replace(site: Site, state: Any, at: Any, old: Any, new: Any) -> Any:
    outcome = site.builder.cmpxchg(site.builder.gep(state, [at]), old, new, "seq_cst")
    return site.builder.extract_value(outcome, 1)


@instruction(lambda *_: types.int64)
def _count_one(site: Site, state: Any, at: Any) -> Any:
    return site.builder.atomic_rmw("add", site.builder.gep(state, [at]), at.type(1), "seq_cst")


@instruction(lambda *_: types.int32)
def _call(site: Site, adapter: Any, *words: Any) -> Any:
    kind = site.ir.FunctionType(site.ir.IntType(32), [word.type for word in words])
    return site.builder.call(site.builder.inttoptr(adapter, kind.as_pointer()), words)


@instruction(lambda *_: types.int32)
def _yield_the_core(site: Site) -> Any:
    module, kind = site.builder.module, site.ir.FunctionType(site.ir.IntType(32), [])
    function = module.globals.get("sched_yield") or site.ir.Function(module, kind, "sched_yield")
    return site.builder.call(function, [])


@kernel
def work(launches: Tensor, state: Tensor, run: int, thread: int, crew: int) -> int:
    """Take part in run number `run`, counted from 1. Thread 0 is the caller's.

    Gives the launch and part that failed, or 0.
    """
    if thread == 0:
        _count_one(state, _BEGUN)
    spins = 0
    while _read(state, _BEGUN) < run:
        spins += 1
        # A Ctrl-C may have stopped the caller on its way here.
        if spins > _SPINS:
            return 0
        _yield_the_core()
    for number in range(len(launches)):
        count, parts = launches[number, COUNT], min(launches[number, PARTS], crew)
        finished = (1 + number) * (_WORDS_PER_CACHE_LINE + crew)
        # A launch of one part stays with the caller, whose cache has its data.
        for turn in range(parts if parts > 1 or thread == 0 else 0):
            part = (thread * parts // crew + turn) % parts
            taken = finished + 1 + part
            if _read(state, taken) == run - 1 and _replace(state, taken, run - 1, run):
                start, stop = count * part // parts, count * (part + 1) // parts
                adapter, function = launches[number, ADAPTER_AT], launches[number, FUNCTION_AT]
                # numba's status is -2 for a function that gives None.
                status = _call(adapter, function, launches[number, WORDS_AT], start, stop)
                if status != 0 and status != -2:
                    _replace(state, _FAILURE, 0, 1 + number * MOST_PARTS + part)
                _count_one(state, finished)
        spins = 0
        while _read(state, finished) < run * parts:
            spins += 1
            if spins > _SPINS:
                _yield_the_core()
        # A thread that lags goes on to the launch that failed, and waits there for the others.
        failure = _read(state, _FAILURE)
        if 0 < failure <= (number + 1) * MOST_PARTS:
            return int(failure)
    return 0
