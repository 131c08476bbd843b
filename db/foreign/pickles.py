"""Reads a pickle as inert data. Nothing that it names is imported or called.

Python's own unpickler is not used even with stand-ins, since a few bytes can make it take any
amount of memory or time. Here each instruction is paid for out of an `Allowance`.
"""

import collections
import dataclasses
import io
import pickletools
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple, cast

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import DType, Tensor
from blobnet.db.errors import Error

_MOST_INSTRUCTIONS = 1 << 22
_BASE_ALLOWANCE, _ALLOWANCE_PER_BYTE = 1 << 26, 4
# A place on the stack, and then one in a container or the memo.
_PER_INSTRUCTION = 24
_PER_ENTRY = 160
_DEEPEST = 64
_MOST_PARTS_OF_A_KEY = 64
_MOST_KEYS_OF_A_HASH = 16

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}
_PLAIN = (type(None), bool, int, float, str, bytes)
_NUMERIC_TYPE = re.compile(r"[biufc]\d{1,2}")


class InvalidError(Exception):
    """The bytes are no whole pickle, or do not say what their format's do."""


# What data that is not shaped as expected raises where it is used.
MISSHAPEN = (InvalidError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Allowance:
    """The memory that a file's pickles may make us take, which bounds the time as well."""

    def __init__(self, location: str, size: int) -> None:
        self._location = location
        self._most = self._left = _BASE_ALLOWANCE + _ALLOWANCE_PER_BYTE * size
        self._left_for_arrays = size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise self.refusal(f"it would take over {self._most >> 20} MiB of memory")

    def spend_on_array(self, size: int) -> None:
        """A pickle can refer to the same bytes again and again, and each array copies them."""
        self._left_for_arrays -= size
        if self._left_for_arrays < 0:
            raise self.refusal("its arrays are larger than the file")
        self.spend(size)

    def refusal(self, cause: str) -> Error:
        return Error(
            f"Cannot load {self._location}: its pickle is past blobnet's limits, since {cause}. "
            "If you trust it, load it with the library that wrote it, and save only its arrays."
        )


@dataclasses.dataclass(eq=False, slots=True)
class Name:
    """A class or a function, as `module.name`."""

    text: str


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Call:
    """An object: what would have made it, and what would then have been put into it."""

    function: str
    arguments: tuple[Any, ...]
    state: Any = None
    entries: dict[Any, Any] | None = None
    items: list[Any] | None = None


# The function of a `Call` whose one argument refers to something outside the pickle.
PERSISTENT = "persistent id"


class Odd(NamedTuple):
    """Stands in a state for a value that is not read."""

    kind: str
    shape: tuple[int, ...] | None = None


class _Bounded:
    """A file allocates for the length that it is asked for, before it looks at its own."""

    def __init__(self, file: IO[bytes]) -> None:
        start, self._end = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(start)
        self._file, self.readline = file, file.readline

    def read(self, size: int) -> bytes:
        if size > 1 << 16 and size > self._end - self._file.tell():
            raise InvalidError("it is cut short")
        return self._file.read(size)


def parse(file: IO[bytes], allowance: Allowance, references: list[Call] | None = None) -> Any:
    """Give the next pickle as plain values, `Name`s and `Call`s. Raises `InvalidError`.

    Its references to what lies outside it are added to `references` as well.
    """
    machine = _Machine(allowance, [] if references is None else references)
    try:
        # A damaged string can hold an escape that Python warns of.
        with warnings.catch_warnings(action="ignore"):
            machine.run(pickletools.genops(cast(IO[bytes], _Bounded(file))))
        return machine.stack.pop()
    except MISSHAPEN as error:
        raise InvalidError(f"its pickle is cut or invalid ({error!s:.200})") from None


class _Machine:
    def __init__(self, allowance: Allowance, references: list[Call]) -> None:
        self.stack: list[Any] = []
        self._references = references
        self._marks: list[int] = []
        self._memo: list[Any] = []
        self._allowance = allowance
        self._keys: dict[int, set[Any]] = collections.defaultdict(set)

    def run(self, instructions: Iterable[tuple[pickletools.OpcodeInfo, Any, object]]) -> None:
        for count, (opcode, argument, _) in enumerate(instructions):
            if count == _MOST_INSTRUCTIONS:
                raise self._allowance.refusal(f"it has over {count:,} instructions")
            self._allowance.spend(_PER_INSTRUCTION)
            if opcode.name in _LITERALS:
                self._push(argument)
            elif opcode.name in _CONSTANTS:
                self.stack.append(_CONSTANTS[opcode.name])
            else:
                self._step(opcode.name, argument)

    def _step(self, instruction: str, argument: Any) -> None:
        stack = self.stack
        match instruction:
            case "MEMOIZE":
                self._memo.append(stack[-1])
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._remember(argument)
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._allowance.spend(_PER_INSTRUCTION)
                self._marks.append(len(stack))
            case "TUPLE":
                self._push(tuple(self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._last(int(instruction[-1]))))
            case "REDUCE" | "NEWOBJ":
                self._call(*self._last(2))
            case "BINPERSID" | "PERSID":
                self._push(Call(PERSISTENT, (stack.pop() if argument is None else argument,)))
                self._references.append(stack[-1])
            case "EMPTY_LIST" | "LIST":
                self._push(self._marked() if instruction == "LIST" else [])
            case "EMPTY_DICT" | "DICT":
                pairs = self._marked() if instruction == "DICT" else []
                self._push({})
                self._set(pairs)
            case "EMPTY_SET":
                self._push(Call("builtins.set", ()))
            case "FROZENSET":
                self._push(Call("builtins.frozenset", (self._marked(),)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._append(self._last(1) if instruction == "APPEND" else self._marked())
            case "SETITEM" | "SETITEMS":
                self._set(self._last(2) if instruction == "SETITEM" else self._marked())
            case "GLOBAL":
                self._name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                self._name(*self._last(2))
            case "NEWOBJ_EX":
                self._call(*self._last(3)[:2])
            case "INST":
                arguments = tuple(self._marked())
                self._name(*argument.split(" ", 1))
                self._call(stack.pop(), arguments)
            case "OBJ":
                function, *rest = self._marked()
                self._call(function, tuple(rest))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "DUP":
                stack.append(stack[-1])
            case "POP":
                (self._marks if self._marks[-1:] == [len(stack)] else stack).pop()
            case "POP_MARK":
                self._marked()
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise InvalidError(f"{instruction} refers to something outside the file")

    def _push(self, made: object) -> None:
        self._allowance.spend(sys.getsizeof(made))
        self.stack.append(made)

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[Any]:
        start = self._marks.pop()
        values, self.stack[start:] = self.stack[start:], []
        return values

    def _remember(self, slot: int) -> None:
        if (absent := slot + 1 - len(self._memo)) > 2:
            raise InvalidError(f"it uses slot {slot} of {len(self._memo)}")
        self._memo += [None] * absent
        self._memo[slot] = self.stack[-1]

    def _name(self, module: str, name: str) -> None:
        if type(module) is not str or type(name) is not str:
            raise InvalidError("a name is not text")
        # Python 2 and NumPy 2 have other names for the same things.
        text = f"{module:.200}.{name:.200}".replace("__builtin__.", "builtins.")
        self._allowance.spend(sys.getsizeof(text))
        self._push(Name(text.replace("numpy._core.", "numpy.core.")))

    def _call(self, function: Name | Call, arguments: tuple[Any, ...]) -> None:
        if type(arguments) is not tuple:
            raise InvalidError("a call's arguments are no tuple")
        self._push(
            Call(function.text if isinstance(function, Name) else function.function, arguments)
        )

    def _append(self, values: list[Any]) -> None:
        target = self.stack[-1]
        if isinstance(target, Call):
            self._allowance.spend(_PER_ENTRY)
            target.items = target.items or []
            target = target.items
        target.extend(values)

    def _set(self, pairs: list[Any]) -> None:
        target = self.stack[-1]
        if isinstance(target, Call):
            self._allowance.spend(_PER_ENTRY)
            target.entries = target.entries or {}
            target = target.entries
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            self._admit(key)
            dict.__setitem__(target, key, value)

    def _admit(self, key: Any) -> None:
        """Hashing can take exponential time on shared tuples, and numbers can be made to clash."""
        parts = [key]
        for part in parts:
            self._allowance.spend(_PER_ENTRY + sys.getsizeof(part))
            parts += part if type(part) is tuple else ()
            if len(parts) > _MOST_PARTS_OF_A_KEY:
                raise self._allowance.refusal(f"a key has over {_MOST_PARTS_OF_A_KEY} parts")
        is_small = type(key) is int and key.bit_length() < 32
        if not (is_small or type(key) is str):
            self._allowance.spend(2 * _PER_ENTRY)
            (rivals := self._keys[hash(key)]).add(key)
            if len(rivals) > _MOST_KEYS_OF_A_HASH:
                raise self._allowance.refusal("its keys are made to have one hash")


class Builder:
    """Makes a state of what `parse` gave: containers, plain values, NumPy's arrays and `Odd`s.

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
        self._allowance.spend(sys.getsizeof(value) + name_size + _PER_INSTRUCTION)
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
            self._allowance.spend(_PER_ENTRY * (1 + len(entries)))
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
                self._allowance.spend(_PER_ENTRY * len(pairs))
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
        self._allowance.spend(_PER_ENTRY)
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
