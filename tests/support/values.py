"""Everyday values, each with a template. `tests/data/format_2/values.minidb` holds them."""

import argparse
import collections
import dataclasses
import enum
import types
import typing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

Mode = enum.Enum("Mode", "TRAIN EVAL")
Level = enum.IntEnum("Level", "LOW HIGH")
Split = enum.StrEnum("Split", "TRAIN VALID")
Parts = enum.Flag("Parts", "BODY HEAD TAIL")
Bits = enum.IntFlag("Bits", "A B")


class Pair(typing.NamedTuple):
    a: int
    b: object


@dataclasses.dataclass
class Config:
    rate: float = 0.1
    mode: Mode = Mode.TRAIN


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    step: int = 0


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Losses(list):
    pass


class Shape(tuple):
    pass


class Steps(int):
    pass


_NEVER = datetime.min
_SECOND_HALF_PAST_TWO = datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))

# What is saved, and a template for it.
STANDARD = {
    "path": (Path("data/é"), Path()),
    "posix path": (PurePosixPath("/a/../b"), PurePosixPath()),
    "windows path": (PureWindowsPath(r"C:\a"), PureWindowsPath()),
    "naive time": (datetime(2020, 1, 2, 3, 4, 5, 6), _NEVER),
    "utc": (datetime(2020, 1, 2, tzinfo=UTC), _NEVER),
    "named offset": (datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=-5), "EST")), _NEVER),
    "fold": (_SECOND_HALF_PAST_TWO, _NEVER),
    "date": (date(1, 2, 3), date.max),
    "time": (time(1, 2, 3, 4, ZoneInfo("Asia/Tokyo")), time()),
    "timedelta": (timedelta(-999_999_999, 1, 1), timedelta()),
    "datetime64": (np.datetime64("2020-01-02T03", "h"), np.datetime64("2000")),
    "not a time": (np.datetime64("NaT"), np.datetime64("2000")),
    "timedelta64": (np.timedelta64(3, "10ms"), np.timedelta64(0, "s")),
    "decimal": (Decimal("-1.10"), Decimal()),
    "signalling": (Decimal("sNaN"), Decimal()),
    "fraction": (Fraction(1, 2**1100), Fraction()),
    "uuid": (UUID(int=7), UUID(int=0)),
    "range": (range(1, 2**70, 3), range(0)),
    "slice": (slice(None, -1, 2), slice(0)),
    "bytearray": (bytearray(b"\0a"), bytearray(b"zzz")),
    "set": ({1, 2, 3}, {9}),
    "frozenset": (frozenset({(1, "a")}), frozenset()),
    "deque": (collections.deque([1.0, np.arange(2)], 5), collections.deque([0.0])),
    "defaultdict": (collections.defaultdict(list, a=[1]), collections.defaultdict(list, b=[])),
    "mappingproxy": (types.MappingProxyType({"a": 1}), types.MappingProxyType({"a": 0})),
    "namespace": (argparse.Namespace(a=Path("x"), b=None), argparse.Namespace(a="", b=1)),
    "simple": (types.SimpleNamespace(w=np.ones(2)), types.SimpleNamespace(w=np.zeros(2))),
    "dtype": (np.dtype(">f4"), np.dtype("f8")),
    "text dtype": (np.dtype("U5"), np.dtype("f8")),
    "scalar type": (np.float32, np.int8),
    "python type": (float, int),
    "keys": ({Path("a"): 1, date(2020, 1, 1): np.ones(1), frozenset({2, 1}): 3, np.int8: 4}, {}),
}
# What is saved, a template, and what comes back without one.
OWN = {
    "enum": (Mode.EVAL, Mode.TRAIN, 2),
    "int enum": (Level.HIGH, Level.LOW, 2),
    "str enum": (Split.VALID, Split.TRAIN, "valid"),
    "flags": (Parts.BODY | Parts.TAIL, Parts.HEAD, 5),
    "no flags": (Parts(0), Parts.HEAD, 0),
    "unnamed bits": (Bits(9), Bits.B, 9),
    "named tuple": (Pair(1, Path("a")), Pair(0, None), {"a": 1, "b": Path("a")}),
    "dataclass": (Config(0.5, Mode.EVAL), Config(), {"rate": 0.5, "mode": 2}),
    "frozen": (Frozen(3), Frozen(), {"step": 3}),
    "dict subclass": (Attributes(a=1, b=2), Attributes(a=0), {"a": 1, "b": 2}),
    "user dict": (collections.UserDict(a=1), collections.UserDict(), {"a": 1}),
    "list subclass": (Losses([1.0, 2.0]), Losses(), [1.0, 2.0]),
    "tuple subclass": (Shape((1, 2)), Shape(), [1, 2]),
    "int subclass": (Steps(4), Steps(), 4),
    "enum keys": ({Mode.EVAL: [1], Mode.TRAIN: []}, {Mode.TRAIN: []}, {2: [1], 1: []}),
    "record keys": (
        {Frozen(1): 1, Pair(1, 2): 2},
        {Frozen(1): 0, Pair(1, 2): 0},
        {(1,): 1, (1, 2): 2},
    ),
    "set of enums": ({Level.HIGH}, {Level.LOW}, {2}),
}


def assert_alike(got, want):
    """By their text too, which shows the types inside, and time zones."""
    assert (type(got), repr(got)) == (type(want), repr(want))
