"""Kernels: numba functions that release the GIL, and import numba only when first used."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, cast, overload

from blobnet.db import threads

# In simple operations on elements: what it costs to hand work to a thread that is already waiting
# in compiled code, and to one that Python must wake.
_WORTH_A_PART = 1 << 13
_WORTH_WAKING_A_THREAD = 1 << 18

# Sums may be reordered and fused, which lets loops vectorize. NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz"}


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes so many lasting objects that searches for garbage would slow it down."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Kernel:
    """A function compiled by numba. Python and other kernels call it alike.

    numba's own `parallel=True` is never used: depending on its threading layer, it kills forked
    children or aborts when two threads run kernels at once.
    """

    def __init__(self, function: Callable[..., Any], *, reorder: bool = False) -> None:
        self.function = function
        self._reorder = reorder
        self.__doc__ = function.__doc__

    @collector_paused()
    def _jit(self, **options: bool) -> Any:
        import numba

        arithmetic = {"error_model": "numpy", "fastmath": self._reorder and _REORDERING}
        return numba.njit(self.function, no_cfunc_wrapper=True, **arithmetic, **options)

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        compiled = self._jit(nogil=True)
        # With DISABLE_JIT there is no dispatcher, and it may be that no folder can hold a cache.
        if compiled is not self.function:
            compiled.compile = collector_paused()(compiled.compile)
            with contextlib.suppress(RuntimeError):
                compiled.enable_caching()
                compiled._cache.load_overload = functools.partial(_load_cached, compiled._cache)
        return cast(Callable[..., Any], compiled)

    @functools.cached_property
    def _subroutine(self) -> object:
        """The function as other kernels call it. With no entry for Python, it compiles sooner."""
        return self._jit(no_cpython_wrapper=True)

    @property
    def _numba_type_(self) -> object:
        """What numba asks a global for, when one kernel calls another."""
        import numba

        return numba.typeof(self._subroutine)

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    def bind(self, *args: Any) -> "KernelLaunch":
        """Give a launch that calls `kernel(*args)`."""
        return KernelLaunch(self, args)

    def over(self, count: int, *args: Any, cost: int = 1) -> "KernelLaunch":
        """Give a launch that calls `kernel(start, stop, *args)` on ranges that cover `count`.

        `cost` is the number of simple operations for each of the `count` items. The ranges run on
        several threads when that pays, so an item's result must not depend on its range.
        """
        return KernelLaunch(self, args, int(count), int(count * cost))


def _load_cached(cache: Any, signature: object, context: object) -> object:
    """numba would first import all that it can compile, and SciPy: half a second, for nothing."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


class KernelLaunch:
    """A kernel with its arguments. If it raises, it must do so before it changes an input."""

    def __init__(
        self, kernel: Kernel, args: tuple[Any, ...], count: int | None = None, work: int = 0
    ) -> None:
        self.kernel, self.args, self.count, self.work = kernel, args, count, work
        self.most_parts = max(1, min(count or 1, work // _WORTH_A_PART))

    def __call__(self) -> None:
        parts = min(self.most_parts, self.work // _WORTH_WAKING_A_THREAD)
        if parts > 1 and (parts := min(parts, threads.available())) > 1:
            threads.run([functools.partial(self.part, number, parts) for number in range(parts)])
        else:
            self.part(0, 1)

    def part(self, number: int, parts: int) -> None:
        count = self.count
        span = () if count is None else (count * number // parts, count * (number + 1) // parts)
        self.kernel.compiled(*span, *self.args)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, reorder: bool) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, reorder: bool = False) -> Any:
    """Make a function a `Kernel`. With `reorder`, the compiler may regroup its arithmetic."""
    return Kernel(function) if function else functools.partial(Kernel, reorder=reorder)
