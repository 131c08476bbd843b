"""Operator arguments: from Python values into `Argument` messages, and back by annotation."""

import collections.abc
import numbers
import os
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from google.protobuf.message import Message

from blobnet.base import dtypes
from blobnet.base.errors import Error, listed
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.runtime.proto.net_pb2 import Argument, NetDef

# How `Argument.floats` lies on the wire. Weights arrive in it by the million, and going through
# the bytes is many times faster than going through Python floats.
_WIRE_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_FLOATS_TAG = Argument.FLOATS_FIELD_NUMBER << 3 | 5


def record_names(net: NetDef, argument: str, names: Iterable[str]) -> None:
    """Keep a list of blobs' names among a net's own arguments."""
    net.arg.add(name=argument, strings=[name.encode() for name in names])


def recorded_names(net: NetDef, argument: str) -> list[str]:
    return [x.decode(errors="replace") for a in net.arg if a.name == argument for x in a.strings]


def make_argument(name: str, value: object) -> Argument:
    """Return an `Argument` message with this `name` and `value`.

    The value may be a number, a string, a path, a net, a message, an array or a list. Bools become
    ints, floats are rounded to float32, and arrays are flattened.

    Raises:
        Error: The value cannot be stored in an argument.
    """
    argument = Argument(name=name)
    try:
        _fill(argument, proto_of(value))
    except (TypeError, ValueError) as error:
        raise Error(f"Cannot use {value!r:.80} as argument {name!r}: {error}.") from error
    return argument


def proto_of(value: Any) -> Any:
    """Give the message that a net, a model or a plan stands for, and anything else as it is."""
    # Asked of the type, since a net takes any other attribute for the name of an operator.
    return value.Proto() if hasattr(type(value), "Proto") else value


def _fill(argument: Argument, value: Any) -> None:
    match value:
        case numbers.Integral() | np.bool_():
            argument.i = int(value)
        case numbers.Real():
            argument.f = float(value)
        case str() | bytes():
            argument.s = _as_bytes(value)
        case os.PathLike():
            argument.s = os.fsencode(value)
        case NetDef():
            argument.n.CopyFrom(value)
        case TensorProto():
            argument.t.CopyFrom(value)
        case Message():
            argument.s = value.SerializeToString()
        case np.ndarray() if value.dtype.kind == "f":
            wire = np.empty(value.size, _WIRE_FLOAT)
            wire["tag"], wire["value"] = _FLOATS_TAG, value.ravel()
            argument.MergeFromString(wire.tobytes())
        case np.ndarray():
            _fill_list(argument, value.ravel().tolist())
        case collections.abc.Iterable() if not isinstance(value, collections.abc.Mapping):
            _fill_list(argument, list(map(proto_of, value)))
        case _:
            raise TypeError("it must be a number, a string, a net, or a list of one of those")


def _as_bytes(text: str | bytes) -> bytes:
    """As arguments are decoded, so that a path which is not UTF-8 survives."""
    try:
        return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
    except UnicodeEncodeError:
        return dtypes.as_bytes(text)


def _fill_list(argument: Argument, items: list[Any]) -> None:
    kinds = set(map(type, items))
    if all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds):
        argument.ints.extend(map(int, items))
    elif all(issubclass(kind, numbers.Real) for kind in kinds):
        argument.floats.extend(map(float, items))
    elif all(issubclass(kind, str | bytes | os.PathLike) for kind in kinds):
        argument.strings.extend(_as_bytes(os.fspath(item)) for item in items)
    elif kinds == {NetDef}:
        argument.nets.extend(items)
    elif kinds == {TensorProto}:
        argument.tensors.extend(items)
    else:
        raise TypeError("a list must hold only numbers, only strings or only nets")


def stored_value(argument: Argument) -> Any:
    """Give an argument's value as it is stored: lists of numbers come as arrays, text as bytes."""
    for field, value in argument.ListFields():
        match field.name:
            case "name":
                continue
            case "floats":
                bare = Argument()
                bare.floats.MergeFrom(value)
                return np.frombuffer(bare.SerializeToString(), _WIRE_FLOAT)["value"].copy()
            case "ints":
                return np.fromiter(value, np.int64, len(value))
            case "strings" | "nets" | "tensors":
                return list(value)
        return value
    return []


def read_argument(argument: Argument, annotation: Any) -> Any:
    """Give an argument's value as the type that the operator's function asks for."""
    value = stored_value(argument)
    options = list(alternatives(annotation))
    if annotation is Any or type(value) in options:
        return value
    for option in options:
        try:
            return _convert(value, option)
        except TypeError:
            continue
    shown = value.tolist() if isinstance(value, np.ndarray) else value
    shown = shown.decode(errors="replace") if isinstance(shown, bytes) else shown
    raise Error(f"argument {argument.name!r} must be {type_name(annotation)}, not {shown!r:.80}")


def alternatives(annotation: Any) -> Iterator[Any]:
    """Give the members of a union, but for None; or else the annotation itself."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        yield from (option for option in typing.get_args(annotation) if option is not type(None))
    else:
        yield annotation


def _convert(value: Any, wanted: Any) -> Any:
    kind, parameters = typing.get_origin(wanted) or wanted, typing.get_args(wanted)
    if kind is np.ndarray:
        array = np.atleast_1d(np.array(value, object if isinstance(value, list | bytes) else None))
        return array if array.size else np.empty(0, np.float32)
    if kind in (collections.abc.Sequence, tuple, list):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        items = items if isinstance(items, list) else [items]
        converted = [_convert(item, parameters[0]) if parameters else item for item in items]
        return converted if kind is list else tuple(converted)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if kind is Literal and (choice := _convert(value, type(parameters[0]))) in parameters:
        return choice
    if kind is str and isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if kind is float and isinstance(value, int | float):
        return float(value)
    if kind in (int, bool) and isinstance(value, int | float) and value % 1 == 0:
        return kind(value)
    if type(value) is kind:
        return value
    raise TypeError(wanted)


def type_name(annotation: Any) -> str:
    """Name an argument's type for the docs and for messages."""
    names = []
    for option in alternatives(annotation):
        kind, parameters = typing.get_origin(option) or option, typing.get_args(option)
        if kind is Literal:
            names.append(f"one of {listed(parameters)}")
        elif kind in (collections.abc.Sequence, tuple, list) and parameters:
            names.append(f"list of {type_name(parameters[0])}")
        else:
            names.append({np.ndarray: "list", NetDef: "net"}.get(kind) or kind.__name__)
    return " or ".join(names)
