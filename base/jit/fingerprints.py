"""A digest of all that goes into a kernel: its code, its constants, and those of what it calls.

It is taken from the objects in memory. The files may be newer than they are, in a process that
outlives an upgrade, and could not tell what a constant came to.
"""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

# Their contents are known by name, and the cache is keyed on their versions.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_SCALARS = bool, int, float, complex, str, bytes, types.NoneType, types.EllipsisType
_CACHED_FUNCTION = type(functools.cache(print))


class Compilable:
    """Becomes machine code, which its functions, classes and settings decide between them."""

    def __init__(self, function: Callable[..., Any], *aides: object, **settings: object) -> None:
        self.function = function
        self.sources, self.settings = (function, *aides), settings
        self.__doc__ = function.__doc__


class Routine(Compilable):
    """A function for numba to compile. With `reorder`, it may regroup the arithmetic."""

    def __init__(self, function: Callable[..., Any], *, reorder: bool = False) -> None:
        super().__init__(function, reorder=reorder)
        self.reorder = reorder


class _OpaqueError(Exception):
    """A value could change without its fingerprint changing."""


def fingerprint(value: object, *, afresh: bool = False) -> str | None:
    """Give a digest that is the same in every process, or None if `value` cannot have one.

    Each function counts as it was when first seen, as numba too freezes globals; unless `afresh`.
    """
    describe = _Description if afresh else _first_description
    digest = xxhash.xxh3_128()
    try:
        descriptions = [_Description((value,))]
        numbers: dict[object, int] = {}
        for description in descriptions:
            for reached in description.reached:
                if reached not in numbers:
                    numbers[reached] = len(numbers)
                    descriptions.append(describe(reached))
            links = [numbers[reached] for reached in description.reached]
            digest.update(f"{description.text}{links}".encode())
    except (_OpaqueError, RecursionError):
        return None
    return digest.hexdigest()


def enclosed(function: Any) -> tuple[object, ...]:
    """Give the values that tell a function from others that the same `def` made."""
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return cells, function.__defaults__, function.__kwdefaults__


class _Description:
    """One function, class or tuple as text. The functions and classes in it are only listed."""

    def __init__(self, subject: Any) -> None:
        self.reached: list[object] = []
        self._names: list[str] = []
        if isinstance(subject, types.FunctionType):
            self._names = list(dict.fromkeys(_names_in(subject.__code__)))
            scope = subject.__globals__
            used = {name: scope[name] for name in self._names if name in scope}
            subject = subject.__code__, enclosed(subject), used
        elif isinstance(subject, type):
            members = vars(subject).items()
            own = {k: v for k, v in members if k == "__init__" or not k.startswith("__")}
            subject = subject.__bases__, own
        self.text = ascii(self._plain(subject))

    def _plain(self, value: Any, within: tuple[object, ...] = ()) -> object:
        match value:
            case _ if type(value) in _SCALARS:
                return value
            case _ if type(value) in (tuple, list):
                return [type(value).__name__, *map(self._plain, value)]
            case slice():
                return "slice", self._plain([value.start, value.stop, value.step])
            case dict():
                return "dict", self._plain(list(value.items()))
            case set() | frozenset():
                return "set", sorted(ascii(self._plain(item)) for item in value)
            case np.dtype():
                return repr(value)
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                layout = type(value).__name__, repr(value.dtype), value.shape, value.strides
                return layout, xxhash.xxh3_128_hexdigest(value.tobytes())
            case np.ufunc(__name__=name) if vars(np).get(name) is value:
                return "ufunc", name
            case types.CodeType():
                # Not its lines, so that a comment costs no compiling.
                steps = value.co_code, value.co_exceptiontable, value.co_flags, value.co_argcount
                names = value.co_names, value.co_varnames, value.co_freevars
                return steps, names, self._plain(value.co_consts)
            case types.ModuleType() if _package(value.__name__) in _LIBRARIES or value in within:
                return "module", value.__name__
            case types.ModuleType() if "__getattr__" not in (scope := vars(value)):
                used = (key for key in self._names if key in scope)
                return [(key, self._plain(scope[key], (*within, value))) for key in used]
            case Compilable():
                self.reached += value.sources
                return type(value).__name__, self._plain(value.settings)
            case _ if isinstance(value, _CACHED_FUNCTION):
                return self._plain(value.__wrapped__)
        return self._named(value)

    def _named(self, value: Any) -> object:
        package = _package(getattr(value, "__module__", None) or "")
        if package in _LIBRARIES and hasattr(value, "__qualname__"):
            return "library", value.__module__, value.__qualname__
        # What numba compiles for a bare function of anyone else's may be declared anywhere.
        if package == "blobnet" and isinstance(value, types.FunctionType | type):
            self.reached.append(value)
            return ("reached",)
        raise _OpaqueError


_first_description = functools.cache(_Description)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _names_in(code: types.CodeType) -> Iterator[str]:
    """Give the globals and attributes that a function names, its inner functions included."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
