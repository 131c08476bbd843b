"""Name scopes and device scopes, which apply to the operators added inside them. Per thread."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TypeVar

from blobnet.base.errors import Error
from blobnet.db.proto.blob_pb2 import DeviceOption

Value = TypeVar("Value")

_prefix = contextvars.ContextVar("name_scope", default="")
_device = contextvars.ContextVar[DeviceOption | None]("device_scope", default=None)

current_prefix = _prefix.get
current_device = _device.get


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def name_scope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Return a context manager that prefixes the blob names of the operators created in it.

    Scopes nest, and are local to a thread. They apply to plain strings, not to `BlobReference`s.

    Args:
        prefix: The scope's name. Blob names get `prefix/` in front, unless it is empty.
        reset: Replace the enclosing scopes instead of nesting in them.

    Raises:
        Error: `prefix` is not a string.
    """
    if not isinstance(prefix, str):
        raise Error(f"A name scope must be a string, not {prefix!r}.")
    with _set(_prefix, ("" if reset else _prefix.get()) + (f"{prefix}/" if prefix else "")):
        yield


def device_scope(option: DeviceOption | None) -> contextlib.AbstractContextManager[None]:
    """Give this device option, and so its `random_seed`, to operators that have none."""
    return _set(_device, option)
