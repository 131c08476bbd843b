"""Name scopes and device scopes, which are local to a thread (`caffe2.python.scope`).

`NameScope` and `DeviceScope` are the same as in `core`.
"""

import contextlib

from blobnet.db.proto.blob_pb2 import DeviceOption
from blobnet.runtime.graph import scopes

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

NameScope = scopes.name_scope


def CurrentNameScope() -> str:
    """Return the current prefix, such as "outer/inner/", or "" outside any name scope."""
    return scopes.current_prefix()


def CurrentDeviceScope() -> DeviceOption | None:
    """Return the current `DeviceOption`, or None outside any device scope."""
    return scopes.current_device()


def DeviceScope(
    scope: DeviceOption | None, node_name: str | None = None
) -> contextlib.AbstractContextManager[None]:
    """Return a context manager that sets the default device option of new operators.

    On a CPU, its main use is to set their `random_seed`.

    Args:
        scope: The `DeviceOption`, which is copied. None stands for an empty one.
        node_name: Overrides the option's node name. If neither has one, the enclosing scope's is
            kept.
    """
    option = DeviceOption()
    if scope is not None:
        option.CopyFrom(scope)
    outer = CurrentDeviceScope()
    if node_name:
        option.node_name = node_name
    elif outer is not None and outer.node_name and not option.node_name:
        option.node_name = outer.node_name
    return scopes.device_scope(option)


def EmptyNameScope() -> contextlib.AbstractContextManager[None]:
    """Return a context manager inside which no name scope applies."""
    return scopes.name_scope("", reset=True)


def EmptyDeviceScope() -> contextlib.AbstractContextManager[None]:
    """Return a context manager inside which no device scope applies."""
    return scopes.device_scope(None)
