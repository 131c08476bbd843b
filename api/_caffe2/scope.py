"""`caffe2.python.scope`: name scopes and device scopes, which are per thread."""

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
CurrentNameScope = scopes.current_prefix
CurrentDeviceScope = scopes.current_device


def DeviceScope(
    scope: DeviceOption | None, node_name: str | None = None
) -> contextlib.AbstractContextManager[None]:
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
    return scopes.name_scope("", reset=True)


def EmptyDeviceScope() -> contextlib.AbstractContextManager[None]:
    return scopes.device_scope(None)
