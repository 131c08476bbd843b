"""The values of Python's standard library."""

import argparse
import collections
import copy
import datetime
import decimal
import fractions
import pathlib
import types
import uuid
import zoneinfo
from typing import Any

from blobnet.base.errors import warn
from blobnet.db.state.kinds import Kind, RefusalError, class_kind

# Reducing a fraction takes time that grows with the square of this.
_MOST_FRACTION_BITS = 1 << 20
_TYPES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset),
        *(collections.Counter, collections.OrderedDict, collections.deque),
    )
}


def _zone_of(moment: Any) -> tuple[int, str | None, str | None]:
    """The text has the offset, which is all that is kept of another library's time zone."""
    zone = moment.tzinfo
    if isinstance(zone, zoneinfo.ZoneInfo) and zone.key is not None:
        return moment.fold, zone.key, None
    offset, name = moment.utcoffset(), moment.tzname()
    is_named = offset is not None and name != datetime.timezone(offset).tzname(None)
    return moment.fold, None, name if is_named else None


def _in_zone(moment: Any, fold: int, key: str | None, name: str | None) -> Any:
    zone = moment.tzinfo if name is None else datetime.timezone(moment.utcoffset(), name)
    if key is not None:
        try:
            zone = zoneinfo.ZoneInfo(key)
        except (zoneinfo.ZoneInfoNotFoundError, OSError):
            warn(f"The time zone {key!r:.80} is unknown here, so {moment} has only its offset.")
    return moment.replace(fold=fold, tzinfo=zone)


def _moment_kind(cls: Any) -> Kind:
    def make(text: str, *zone: Any) -> Any:
        return _in_zone(cls.fromisoformat(text), *zone)

    return Kind(cls.__name__, cls, str, cls.isoformat, make, _zone_of)


def _ratio(fraction: fractions.Fraction) -> tuple[int, int]:
    if _is_too_long(ratio := fraction.as_integer_ratio()):
        raise RefusalError("it is a fraction of over a million bits. Store its two integers")
    return ratio


def _fraction(ratio: tuple[int, int]) -> fractions.Fraction:
    if _is_too_long(ratio):
        raise ValueError("a fraction is too long")
    return fractions.Fraction(*ratio)


def _is_too_long(ratio: tuple[int, int]) -> bool:
    return max(map(int.bit_length, ratio)) > _MOST_FRACTION_BITS


def _bounds(span: range | slice) -> tuple[Any, ...]:
    return span.start, span.stop, span.step


def _refill(container: Any, contents: Any, *details: Any) -> None:
    container.clear()
    container.update(contents)


def _factory_of(mapping: Any) -> tuple[str | None]:
    """Any other factory is part of the script, and so comes from the template."""
    return (next((name for name, cls in _TYPES.items() if cls is mapping.default_factory), None),)


def _defaultdict(entries: dict[Any, Any], factory: str | None) -> Any:
    return collections.defaultdict(None if factory is None else _TYPES[factory], entries)


def _copy_with(mapping: Any, entries: dict[Any, Any], *details: Any) -> Any:
    _refill(made := copy.copy(mapping), entries)
    return made


def _namespace_kind(cls: type) -> Kind:
    def put(namespace: Any, entries: dict[str, Any]) -> None:
        _refill(vars(namespace), entries)

    def remake(like: Any, entries: dict[str, Any]) -> Any:
        put(made := copy.copy(like), entries)
        return made

    return Kind(
        cls.__name__,
        lambda other: issubclass(other, cls),
        dict,
        lambda namespace: dict(vars(namespace)),
        lambda entries: remake(cls(), entries),
        put=put,
        remake=remake,
    )


KINDS = (
    Kind("Path", type(pathlib.Path()), str, str, pathlib.Path),
    Kind("PurePosixPath", pathlib.PurePosixPath, str, str, pathlib.PurePosixPath),
    Kind("PureWindowsPath", pathlib.PureWindowsPath, str, str, pathlib.PureWindowsPath),
    _moment_kind(datetime.datetime),
    _moment_kind(datetime.time),
    Kind("date", datetime.date, str, datetime.date.isoformat, datetime.date.fromisoformat),
    Kind(
        "timedelta",
        datetime.timedelta,
        tuple,
        lambda span: (span.days, span.seconds, span.microseconds),
        lambda parts: datetime.timedelta(*parts),
    ),
    Kind("Decimal", decimal.Decimal, str, str, decimal.Decimal),
    Kind("Fraction", fractions.Fraction, tuple, _ratio, _fraction),
    Kind("UUID", uuid.UUID, str, str, uuid.UUID),
    Kind("range", range, tuple, _bounds, lambda bounds: range(*bounds)),
    Kind("slice", slice, tuple, _bounds, lambda bounds: slice(*bounds)),
    Kind("bytearray", bytearray, bytes, bytes, bytearray, put=bytearray.__init__),
    Kind("set", set, tuple, tuple, set, put=_refill),
    Kind("frozenset", frozenset, tuple, tuple, frozenset),
    Kind(
        "deque",
        collections.deque,
        list,
        list,
        collections.deque,
        lambda queue: (queue.maxlen,),
        # Nothing else can change its `maxlen`.
        put=collections.deque.__init__,
    ),
    Kind(
        "defaultdict",
        lambda cls: issubclass(cls, collections.defaultdict),
        dict,
        dict,
        _defaultdict,
        _factory_of,
        put=_refill,
        remake=_copy_with,
    ),
    Kind("mappingproxy", types.MappingProxyType, dict, dict, types.MappingProxyType),
    _namespace_kind(argparse.Namespace),
    _namespace_kind(types.SimpleNamespace),
    class_kind("type", lambda: _TYPES),
)
