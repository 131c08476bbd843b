"""Instructions: what a kernel needs of the machine and cannot say in Python, written as LLVM."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from blobnet.base.jit.fingerprints import Compilable


class Site:
    """The place in a kernel where an instruction is being written, and its arguments' types."""

    def __init__(self, builder: Any, types: Sequence[Any]) -> None:
        from llvmlite import ir

        self.ir, self.builder, self.types = ir, builder, types


class Instruction(Compilable):
    """A function that exists only inside kernels.

    `function(site, *values)` writes its code. It gets an array as a pointer to the first element,
    and gives a value, a list of values or None. `gives(*types)` tells the numba type of that.
    """

    def __init__(
        self, function: Callable[..., Any], gives: Callable[..., Any], site: type[Site]
    ) -> None:
        super().__init__(function, gives, site)
        self.gives, self.site = gives, site

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__name__} can be called only in a kernel")


def instruction(
    gives: Callable[..., Any], site: type[Site] = Site
) -> Callable[[Callable[..., Any]], Instruction]:
    """Make a function an `Instruction`."""
    return functools.partial(Instruction, gives=gives, site=site)
