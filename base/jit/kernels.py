"""Kernels, and launches: kernels with their arguments, divided among threads when that pays."""

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from blobnet.base import threads
from blobnet.base.collector import collector_paused
from blobnet.base.jit.fingerprints import Routine

# In simple operations on elements: what it costs to hand work to a thread that is already waiting
# in compiled code, and to one that Python must wake.
_WORTH_A_PART = 1 << 13
_WORTH_WAKING_A_THREAD = 1 << 18

_NO_WORDS = array.array("q")


class Kernel(Routine):
    """A function compiled by numba. Python and other kernels call it alike.

    numba's own `parallel=True` is never used: depending on its threading layer, it kills forked
    children or aborts when two threads run kernels at once.
    """

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        with collector_paused():
            from blobnet.base.jit import compiler

            return compiler.callable_from_python(self)

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    def bind(self, *args: Any) -> "KernelLaunch":
        """Give a launch that calls `kernel(*args)`."""
        return KernelLaunch(self, args)

    def over(self, count: int, *args: Any, cost: float = 1) -> "KernelLaunch":
        """Give a launch that calls `kernel(start, stop, *args)` on ranges that cover `count`.

        `cost` is the number of simple operations for each of the `count` items. The ranges run on
        several threads when that pays, so an item's result must not depend on its range.
        """
        return KernelLaunch(self, args, int(count), int(count * cost))


class KernelLaunch:
    """A kernel with its arguments. If it raises, it must do so before it changes an input."""

    def __init__(
        self, kernel: Kernel, args: tuple[Any, ...], count: int | None = None, work: int = 0
    ) -> None:
        self.kernel, self.args, self.count, self.work = kernel, args, count, work
        self.most_parts = max(1, min(count or 1, work // _WORTH_A_PART))
        # Once it is laid out for compiled code to make: its arguments, and its row in a table.
        self.words, self.row = _NO_WORDS, b""
        # For each array among the arguments, where among the words its address stands.
        self.addresses_at: Sequence[int] = ()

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
