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
from collections.abc import Iterable
from typing import IO, Any, cast

from blobnet.db.foreign.pickle_limits import PER_ENTRY, PER_INSTRUCTION, Allowance

_MOST_INSTRUCTIONS = 1 << 22
_MOST_PARTS_OF_A_KEY = 64
_MOST_KEYS_OF_A_HASH = 16

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}


class InvalidError(Exception):
    """The bytes are no whole pickle, or do not say what their format's do."""


# What data that is not shaped as expected raises where it is used.
MISSHAPEN = (InvalidError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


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
            self._allowance.spend(PER_INSTRUCTION)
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
                self._allowance.spend(PER_INSTRUCTION)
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
            self._allowance.spend(PER_ENTRY)
            target.items = target.items or []
            target = target.items
        target.extend(values)

    def _set(self, pairs: list[Any]) -> None:
        target = self.stack[-1]
        if isinstance(target, Call):
            self._allowance.spend(PER_ENTRY)
            target.entries = target.entries or {}
            target = target.entries
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            self._admit(key)
            dict.__setitem__(target, key, value)

    def _admit(self, key: Any) -> None:
        """Hashing can take exponential time on shared tuples, and numbers can be made to clash."""
        parts = [key]
        for part in parts:
            self._allowance.spend(PER_ENTRY + sys.getsizeof(part))
            parts += part if type(part) is tuple else ()
            if len(parts) > _MOST_PARTS_OF_A_KEY:
                raise self._allowance.refusal(f"a key has over {_MOST_PARTS_OF_A_KEY} parts")
        is_small = type(key) is int and key.bit_length() < 32
        if not (is_small or type(key) is str):
            self._allowance.spend(2 * PER_ENTRY)
            (rivals := self._keys[hash(key)]).add(key)
            if len(rivals) > _MOST_KEYS_OF_A_HASH:
                raise self._allowance.refusal("its keys are made to have one hash")
