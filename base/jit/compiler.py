"""All that blobnet knows of numba, apart from its types. Importing this module imports numba.

Much of it is private to numba, which is why `setup.cfg` caps numba's version.
"""

import contextlib
import dataclasses
import functools
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import llvmlite
import numba
import numba._dispatcher
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import caching, compiler, compiler_lock, registry, serialize
from numba.core.runtime import rtsys

from blobnet.base.collector import collector_paused
from blobnet.base.jit import cache
from blobnet.base.jit.fingerprints import Routine, enclosed, fingerprint
from blobnet.base.jit.instructions import Instruction

# Sums may be reordered and fused, which lets loops vectorize. NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz"}
# Those of numba's settings that change the code it makes.
_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"

# Tells the types of a tuple's items as bytes, many times faster than `numba.typeof` tells them.
types_of = numba._dispatcher.compute_fingerprint
# LLVM is not safe for threads, so whoever else uses it must hold this too.
llvm_lock = compiler_lock.global_compiler_lock


def callable_from_python(kernel: Routine) -> Callable[..., Any]:
    """Give a function that compiles the kernel, or loads it, for each new list of types."""
    if numba.config.DISABLE_JIT:
        return kernel.function
    dispatcher = _dispatcher(kernel.function, kernel.reorder, fingerprint(kernel), nogil=True)
    dispatcher.compile = collector_paused()(dispatcher.compile)
    dispatcher._cache = _Cache(kernel)
    return cast(Callable[..., Any], dispatcher)


def _dispatcher(function: Any, reorder: bool, mark: str | None, **options: bool) -> Any:
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    # A symbol is named after its function and a count within the process. Two closures that two
    # processes cached could share both, and then one would run for the other.
    twin.__qualname__ = f"{function.__qualname__}_{mark}"
    arithmetic = {"error_model": "numpy", "fastmath": reorder and _REORDERING}
    return numba.njit(twin, no_cfunc_wrapper=True, **arithmetic, **options)


@functools.cache
def _subroutine(kernel: Routine) -> Any:
    """A kernel as other kernels call it. With no entry for Python, it compiles sooner."""
    mark = fingerprint(kernel)
    dispatcher = _dispatcher(kernel.function, kernel.reorder, mark, no_cpython_wrapper=True)
    # numba would compile it again for each constant that it is given.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template(tuple(map(_plain, args)), named)
    return dispatcher


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple(list(map(_plain, kind)))
    return types.unliteral(kind)


@functools.cache
def _instruction_type(instruction: Any) -> Any:
    def declare(_: object, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = [builder.extract_value(packed[0], n) for n in range(len(given))]
            for n, kind in enumerate(given):
                if isinstance(kind, types.Array):
                    values[n] = context.make_array(kind)(context, builder, values[n]).data
            result = instruction.function(instruction.site(builder, given), *values)
            if isinstance(result, list):
                return context.make_tuple(builder, signature.return_type, result)
            return context.get_dummy_value() if result is None else result

        return instruction.gives(*given)(types.StarArgTuple.from_types(given)), generate

    declared = extending.intrinsic(prefer_literal=True)(declare)
    registry.cpu_target.typing_context.refresh()
    return registry.cpu_target.typing_context.resolve_value_type(declared)


extending.typeof_impl.register(Routine, lambda value, _: numba.typeof(_subroutine(value)))
extending.typeof_impl.register(Instruction, lambda value, _: _instruction_type(value))


def target_has(feature: str) -> bool:
    """Tell whether kernels are compiled for a processor with this feature, as LLVM names it."""
    *_, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


@functools.cache
def vector_type(lanes: int) -> Any:
    """Give the type of a vector of float32 that lives in registers."""
    kind = type("Vector", (types.Type,), {})
    held_as = ir.VectorType(ir.FloatType(), lanes)
    extending.register_model(kind)(
        functools.partial(extending.models.PrimitiveModel, be_type=held_as)
    )
    return kind(f"float32x{lanes}")


@dataclasses.dataclass(frozen=True, eq=False)
class NativeFunction:
    """A compiled kernel's address, and the LLVM types of the words that its arguments become."""

    address: int
    parameters: tuple[Any, ...]


def native_function(dispatcher: Any, args: tuple[Any, ...]) -> NativeFunction | None:
    """Give what a kernel would run for `args`, unless that returns something or is not compiled."""
    if numba.config.DISABLE_JIT:
        return None
    given = tuple(map(numba.typeof, args))
    dispatcher.compile(given)
    compiled = dispatcher.overloads[given]
    if compiled.signature.return_type != types.none:
        return None
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    parameters = compiled.target_context.get_arg_packer(given).argument_types
    return NativeFunction(address, tuple(parameters))


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Stands in for numba's cache, which sees only a kernel's own file and trusts what it reads."""

    def __init__(self, kernel: Routine) -> None:
        self._kernel = kernel
        self._places = cache.folders(numba.config.CACHE_DIR)

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> Any:
        with contextlib.suppress(Exception):
            entry = self._entry(signature, context)
            if entry and (payload := cache.read(self._places, *entry)):
                # numba would refresh the context, which imports all that it can compile, and SciPy.
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _explain_the_wait()
        return None

    def save_overload(self, signature: tuple[Any, ...], compiled: Any) -> None:
        holds_addresses = compiled.library.has_dynamic_globals or compiled.lifted
        has_changed = fingerprint(self._kernel, afresh=True) != fingerprint(self._kernel)
        with contextlib.suppress(Exception):
            entry = self._entry(signature, compiled.target_context)
            if entry and not holds_addresses and not has_changed:
                cache.write(self._places, *entry, serialize.dumps(compiled._reduce()))

    def _entry(self, signature: tuple[Any, ...], context: Any) -> tuple[str, str] | None:
        """Give the name and the version under which to cache, unless it would not be safe to."""
        function = self._kernel.function
        code = fingerprint((self._kernel, _dispatcher, _instruction_type, vector_type))
        if code is None or not all(map(_is_told_by_its_name, signature)):
            return None
        source = function.__code__.co_filename, function.__qualname__, enclosed(function)
        target = sys.implementation.cache_tag, context.codegen().magic_tuple(), str(signature)
        libraries = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        return (
            f"{function.__name__}-{fingerprint((source, target))}",
            f"{code}{libraries}{settings}",
        )


@functools.cache
def _explain_the_wait() -> None:
    # A stream that is closed or absent is no reason not to compile.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty():
            print(
                "blobnet is compiling kernels for this processor, which may take a few seconds. "
                "They are cached for later runs.",
                file=sys.stderr,
            )


def _is_told_by_its_name(kind: Any) -> bool:
    """The name of a function's type, or of a named tuple's, does not say what is in it."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return all(map(_is_told_by_its_name, kind))
    return isinstance(kind, types.Array | types.Number | types.Boolean | types.NoneType)
