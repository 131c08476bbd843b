"""A run of kernel launches, as tables that `crew.work` follows."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blobnet.db import threads
from blobnet.db.jit import KernelLaunch
from blobnet.runtime.native import calls, crew

# Waking a helper costs the caller about as much as this many simple operations.
_WORTH_A_HELPER = 1 << 18
_WORDS_PER_CACHE_LINE = 8


class Call(NamedTuple):
    launch: KernelLaunch
    adapter: int
    function: int
    words: list[int]


def as_call(launch: object) -> Call | None:
    """Give a launch in the form that a program takes, if it has one."""
    if not isinstance(launch, KernelLaunch):
        return None
    found = calls.lay_out(launch.kernel, launch.args, launch.count is not None)
    return None if found is None else Call(launch, *found)


def _for_threads(call: Call, count: int) -> Call:
    launch = call.launch.for_threads(count)
    return call if launch.args is call.launch.args else as_call(launch) or call


class Program:
    """One thread at a time may run it. After any exception, it must not run again."""

    def __init__(self, given: Sequence[Call]) -> None:
        self._given = given
        self._divide(threads.available())
        # Which launch raised, if one did.
        self.failed = 0

    def _divide(self, available: int) -> None:
        """Make the tables for that many threads. They are new, as a late helper reads the old."""
        given = [_for_threads(call, available) for call in self._given]
        self._launches = [call.launch for call in given]
        shared = sum(launch.work for launch in self._launches if launch.most_parts > 1)
        useful = max(launch.most_parts for launch in self._launches)
        self._crew = min(useful, available) if shared > _WORTH_A_HELPER else 1
        self._words = np.array([word for call in given for word in call.words], np.int64)
        rows, words_at, state_at = [], self._words.ctypes.data, _WORDS_PER_CACHE_LINE
        for launch, adapter, function, words in given:
            parts = min(launch.most_parts, self._crew)
            rows.append((adapter, function, words_at, launch.count or 0, parts, state_at))
            words_at += self._words.itemsize * len(words)
            state_at += max(1 + parts, _WORDS_PER_CACHE_LINE)
        self._table, state = np.array(rows, np.int64), np.zeros(state_at, np.int64)
        self._work = functools.partial(crew.work.compiled, self._table, state)
        self._runs, self._divided_for = 0, available

    def __call__(self) -> None:
        if (available := threads.available()) != self._divided_for:
            self._divide(available)
        self._runs += 1
        if (size := self._crew) > 1:
            helpers = range(1, size)
            threads.offer([functools.partial(self._work, self._runs, n, size) for n in helpers])
        if failure := self._work(self._runs, 0, size):
            self.failed, part = divmod(failure - 1, crew.MOST_PARTS)
            # Kernels raise before they write, so Python can repeat the call and get the exception.
            self._launches[self.failed].part(part, self._table[self.failed, crew.PARTS])
            raise RuntimeError("a kernel failed, and did not when it was run again")
