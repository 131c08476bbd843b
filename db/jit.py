"""Kernels: numba functions that release the GIL, and import numba only when first used."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, overload

from blobnet.db import threads

# Waking a thread costs about as much as this many simple operations on elements.
_WORK_PER_THREAD = 1 << 17

# Sums may be reordered and fused, which lets loops vectorize. NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz"}


class Kernel:
    """A function compiled by numba. Python and other kernels call it alike.

    numba's own `parallel=True` is never used: depending on its threading layer, it kills forked
    children or aborts when two threads run kernels at once.
    """

    def __init__(self, function: Callable[..., Any], *, reorder: bool = False) -> None:
        self.function = function
        self._reorder = reorder
        self.__doc__ = function.__doc__

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        import numba

        options = {"nogil": True, "error_model": "numpy", "fastmath": self._reorder and _REORDERING}
        try:
            compiled: Callable[..., Any] = numba.njit(cache=True, **options)(self.function)
        except RuntimeError:  # Neither the package nor the home folder can hold a cache.
            compiled = numba.njit(**options)(self.function)
        return compiled

    @property
    def _numba_type_(self) -> object:
        """What numba asks a global for, when one kernel calls another."""
        import numba

        return numba.typeof(self.compiled)

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    def bind(self, *args: Any) -> Callable[[], object]:
        """Give a launch that calls `kernel(*args)`."""
        return functools.partial(self.compiled, *args)

    def over(self, count: int, *args: Any, cost: int = 1) -> Callable[[], object]:
        """Give a launch that calls `kernel(start, stop, *args)` on ranges that cover `count`.

        `cost` is the number of simple operations for each of the `count` items. The ranges run on
        several threads when that pays, so an item's result must not depend on its range.
        """
        parts = min(threads.available(), count, count * cost // _WORK_PER_THREAD)
        if parts <= 1:
            return self.bind(0, count, *args)
        edges = [count * part // parts for part in range(parts + 1)]
        calls = [self.bind(start, stop, *args) for start, stop in itertools.pairwise(edges)]
        return functools.partial(threads.run, calls)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, reorder: bool) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, reorder: bool = False) -> Any:
    """Make a function a `Kernel`. With `reorder`, the compiler may regroup its arithmetic."""
    return Kernel(function) if function else functools.partial(Kernel, reorder=reorder)
