"""Turns a parsed pickle into containers, plain values and NumPy's arrays."""

import collections
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.db.foreign.pickle_limits import PER_ENTRY, PER_INSTRUCTION, Allowance
from blobnet.db.foreign.pickles import Call, InvalidError, Name

_DEEPEST = 64
_PLAIN = (type(None), bool, int, float, str, bytes)
_NUMERIC_TYPE = re.compile(r"[biufc]\d{1,2}")


class Odd(NamedTuple):
    """Stands in a state for a value that is not read."""

    kind: str
    shape: tuple[int, ...] | None = None


class Builder:
    """Makes a state of what `pickles.parse` gave, with an `Odd` for each value that is not read.

    Args:
        leaf: Gives the value of an object that this class does not know. It may call `build`.
    """

    def __init__(
        self, allowance: Allowance, leaf: Callable[[Call | Name, tuple[Any, ...]], Any]
    ) -> None:
        self._allowance, self._leaf = allowance, leaf
        self._open: set[int] = set()
        # An array that is met again is tied.
        self._arrays: dict[Call, Tensor | Odd] = {}

    def build(self, value: Any, path: tuple[Any, ...] = (), name_size: int = 0) -> Any:
        """A value is paid for each time it is met, and so is the name that it will be given."""
        self._allowance.spend(sys.getsizeof(value) + name_size + PER_INSTRUCTION)
        if type(value) in _PLAIN:
            return value
        if id(value) in self._open:
            return Odd("reference to its own container")
        if len(self._open) >= _DEEPEST:
            return Odd(f"value nested over {_DEEPEST} deep")
        self._open.add(id(value))
        built = self._compound(value, path, name_size)
        self._open.remove(id(value))
        return built

    def _compound(self, value: Any, path: tuple[Any, ...], name_size: int) -> Any:
        def inner(key: Any, item: Any) -> Any:
            size = len(key) if isinstance(key, str) else len(f"{key}")
            return self.build(item, (*path, key), name_size + size + 1)

        def mapping(kind: Any, entries: dict[Any, Any]) -> Any:
            self._allowance.spend(PER_ENTRY * (1 + len(entries)))
            if not all(_is_plain(key) or _is_spelt_plainly(key) for key in entries):
                return Odd("mapping whose keys are objects")
            pairs = ((self.build(key, path), item) for key, item in entries.items())
            return kind({key: inner(key, item) for key, item in pairs})

        match value:
            case list() | tuple():
                return type(value)(inner(n, item) for n, item in enumerate(value))
            case bytearray():
                return bytes(value)
            case dict():
                return mapping(dict, value)
            case Call("collections.OrderedDict", () | ([],)) | Call("collections.defaultdict"):
                kind = collections.OrderedDict if "Ordered" in value.function else dict
                built = mapping(kind, value.entries or {})
                # PyTorch keeps its modules' versions here.
                has_versions = isinstance(value.state, dict) and "_metadata" in value.state
                if has_versions and isinstance(built, collections.OrderedDict):
                    vars(built)["_metadata"] = inner("_metadata", value.state["_metadata"])
                return built
            # Python 2 gives the pairs as an argument.
            case Call("collections.OrderedDict", (list(pairs),)):
                self._allowance.spend(PER_ENTRY * len(pairs))
                if all(type(key) is str for key, _ in pairs):
                    return mapping(collections.OrderedDict, dict(pairs))
            case Call("collections.Counter", (dict(counts),)):
                return mapping(collections.Counter, counts)
            case Call("builtins.tuple" | "torch.Size", ([*_] as items,)):
                return tuple(self.build(items, path, name_size))
            case Call("builtins.complex", (float(real), float(imaginary))):
                return complex(real, imaginary)
            case Call("_codecs.encode" | "builtins.bytes" | "builtins.bytearray"):
                self._allowance.spend(len(data := _bytes_of(value)))
                return bytes(data)
            case Call(function) if function in _ARRAY_MAKERS:
                if value not in self._arrays:
                    self._arrays[value] = self._array(value)
                return self._arrays[value]
        return self._leaf(value, path)

    def _array(self, call: Call) -> Any:
        axes = []
        if call.function.endswith("scalar"):
            (kind, data), shape, order = call.arguments, (), "C"
        elif call.function.endswith("_frombuffer"):
            data, kind, shape, order, *axes = call.arguments
        else:
            _, shape, kind, is_fortran, data = call.state
            order = "F" if is_fortran else "C"
        dtype = _dtype_of(kind)
        if dtype is None or (stored := dtypes.stored_as(dtype)) is None:
            return Odd("NumPy array of elements that are not numbers", sizes(shape))
        self._allowance.spend_on_array(len(data := _bytes_of(data)))
        self._allowance.spend(PER_ENTRY)
        values = np.frombuffer(data, dtype).reshape(
            sizes(shape), order="F" if order == "F" else "C"
        )
        array = (values.transpose(sizes(axes[0])) if order == "K" else values).astype(
            stored, order="C"
        )
        return array[()] if call.function.endswith("scalar") else array


_ARRAY_MAKERS = (
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy.core.numeric._frombuffer",
    "numpy.ndarray",
)


def sizes(shape: Any) -> tuple[int, ...]:
    """Give a shape or strides, checked."""
    if isinstance(shape, Call) and shape.function == "torch.Size":
        (shape,) = shape.arguments
    if len(shape) > 64 or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise InvalidError("a shape is impossible")
    return tuple(shape)


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else type(key) in _PLAIN


def _is_spelt_plainly(key: Any) -> bool:
    """Bytes, and NumPy's integers, are objects to a pickle."""
    match key:
        case Call("numpy.core.multiarray.scalar", (Call("numpy.dtype", (str(code), *_)), _)):
            return code[:1] in ("i", "u")
    return isinstance(key, Call) and key.function == "_codecs.encode"


def _dtype_of(kind: Call) -> DType | None:
    code = kind.arguments[0]
    if kind.function != "numpy.dtype" or type(code) is not str or not _NUMERIC_TYPE.fullmatch(code):
        return None
    if (order := kind.state[1]) not in ("<", ">", "|", "="):
        raise InvalidError("an array's byte order is unknown")
    dtype: DType = np.dtype(order + code)
    return dtype


def _bytes_of(value: Any) -> bytes | bytearray:
    """Before protocol 3, bytes are spelt as text."""
    if isinstance(value, Call) and value.function == "builtins.bytearray" and value.arguments:
        value = value.arguments[0]
    match value:
        case bytes() | bytearray():
            return value
        case str(text) | Call("_codecs.encode", (str(text), "latin1")):
            return text.encode("latin1")
        case Call("builtins.bytes" | "builtins.bytearray", ()):
            return b""
    raise InvalidError("it asks for bytes that it does not hold")
