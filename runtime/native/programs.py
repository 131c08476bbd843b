"""A run of kernel launches, as tables that `crew.work` follows."""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.base import threads
from blobnet.base.jit import KernelLaunch
from blobnet.runtime.native import crew

# Waking a helper costs the caller about as much as this many simple operations.
_WORTH_A_HELPER = 1 << 18


class Program:
    """Launches that are laid out. One thread at a time may run it, and none after an exception."""

    def __init__(self, launches: Sequence[KernelLaunch]) -> None:
        self._launches = launches
        rows = bytearray().join([launch.row for launch in launches])
        self._table = np.frombuffer(rows, np.int64).reshape(len(launches), -1)
        shared = [launch for launch in launches if launch.most_parts > 1]
        is_worth_sharing = sum([launch.work for launch in shared]) > _WORTH_A_HELPER
        self._most_threads = max([x.most_parts for x in shared]) if is_worth_sharing else 1
        self._crew = 0
        # Which launch raised, if one did.
        self.failed = 0

    def __call__(self) -> None:
        size = min(self._most_threads, threads.available()) if self._most_threads > 1 else 1
        if size != self._crew:
            # The state is new, since a late helper reads the old.
            state = crew.new_state(len(self._launches), size)
            self._work = functools.partial(crew.work.compiled, self._table, state)
            self._runs, self._crew = 0, size
        self._runs += 1
        if size > 1:
            helpers = range(1, size)
            threads.offer([functools.partial(self._work, self._runs, n, size) for n in helpers])
        if failure := self._work(self._runs, 0, size):
            self.failed, part = divmod(failure - 1, crew.MOST_PARTS)
            # Kernels raise before they write, so Python can repeat the call and get the exception.
            launch = self._launches[self.failed]
            launch.part(part, min(launch.most_parts, size))
            raise RuntimeError("a kernel failed, and did not when it was run again")
