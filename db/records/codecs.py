"""How blobs that are not tensors become bytes. Higher layers add theirs, such as readers."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from blobnet.base.errors import Error
from blobnet.base.registry import Registry
from blobnet.db.format.wire import MalformedError
from blobnet.db.records.headers import Content

Value = TypeVar("Value")


class _Codec(NamedTuple):
    kind: type
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    is_tensor_message: bool
    is_own: bool


_codecs: Registry[_Codec] = Registry()


def register(
    type_name: str,
    kind: type[Value],
    encode: Callable[[Value], bytes],
    decode: Callable[[bytes], Value],
    *,
    is_tensor_message: bool = False,
    is_own: bool = False,
) -> None:
    """Store blobs of class `kind` under `type_name`. On bad bytes `decode` raises `ValueError`.

    With `is_own`, such blobs may differ between the ranks of a sharded save, unmarked.
    """
    _codecs.add(type_name, _Codec(kind, encode, decode, is_tensor_message, is_own))


def is_own(value: object) -> bool:
    return any(codec.is_own and isinstance(value, codec.kind) for codec in _codecs.known().values())


def encode(value: object) -> Content | None:
    """Give a blob's content as it is now, or None if no codec takes it."""
    # Whoever holds such a blob has imported its class, and with it its codec.
    for type_name, codec in _codecs.known().items():
        if isinstance(value, codec.kind):
            return Content(type_name, codec.encode(value), codec.is_tensor_message)
    return None


def decode(type_name: str, data: bytes) -> object:
    if type_name not in _codecs:
        raise Error(f"its type {type_name!r} is unknown. Load only the other blobs")
    try:
        return _codecs[type_name].decode(data)
    except ValueError as error:
        raise MalformedError(f"it is not a valid {type_name} ({error})") from error


register("std::string", bytes, bytes, bytes)
