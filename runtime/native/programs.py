"""A run of kernel launches, as tables that `crew.work` follows."""

import array
import functools
from collections.abc import Sequence

import numpy as np

from blobnet.db import threads
from blobnet.db.jit import KernelLaunch
from blobnet.runtime.native import crew

# Waking a helper costs the caller about as much as this many simple operations.
_WORTH_A_HELPER = 1 << 18
_WORDS_PER_CACHE_LINE = 8


class Program:
    """One thread at a time may run it. After any exception, it must not run again."""

    def __init__(self, launches: Sequence[KernelLaunch]) -> None:
        self._launches = launches
        self._divide(threads.available())
        # Which launch raised, if one did.
        self.failed = 0

    def _divide(self, available: int) -> None:
        """Make the tables for that many threads. They are new, as a late helper reads the old."""
        shared = sum(launch.work for launch in self._launches if launch.most_parts > 1)
        useful = max(launch.most_parts for launch in self._launches)
        self._crew = min(useful, available) if shared > _WORTH_A_HELPER else 1
        rows, pitch = array.array("q"), _WORDS_PER_CACHE_LINE + self._crew
        for number, launch in enumerate(self._launches, 1):
            assert launch.layout is not None
            adapter, function, words = launch.layout
            parts, at = min(launch.most_parts, self._crew), words.buffer_info()[0]
            rows.extend((adapter, function, at, launch.count or 0, parts, number * pitch))
        self._table = np.frombuffer(rows, np.int64).reshape(len(self._launches), -1)
        state = np.zeros((1 + len(self._launches)) * pitch, np.int64)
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
