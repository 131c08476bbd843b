"""Caffe2's C++ objects, `C.Workspace` with its blobs, tensors and nets, as views of ours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from google.protobuf.message import Message

from blobnet.db.errors import Error
from blobnet.db.records import single
from blobnet.runtime import messages, workspace
from blobnet.runtime.blob import Empty
from blobnet.runtime.executor import BoundNet
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.tensor_view import TensorView

M = TypeVar("M", bound=Message)

_REFUSED_TYPES = ("uint32", "uint64", "complex64", "complex128")


def as_message(kind: type[M], given: Any) -> M:
    """Take a message, its bytes, or the object that builds it."""
    if isinstance(given, bytes):
        return messages.parse(kind, given, "the given bytes")
    message = given.Proto() if hasattr(type(given), "Proto") else given
    if not isinstance(message, kind):
        raise Error(f"Expected a {kind.__name__} or its bytes, not {type(given).__name__}.")
    return message


class Blob:
    def __init__(self, owner: workspace.Workspace, name: str) -> None:
        self._owner = owner
        self._name = name

    def feed(self, arg: object, device_option: object = None) -> bool:
        if not isinstance(arg, np.ndarray | str | bytes):
            raise Error(
                f"Cannot feed blob {self._name!r} with {type(arg).__name__}. "
                "Make it an array with `numpy.array`."
            )
        if (
            isinstance(arg, np.ndarray)
            and arg.dtype.kind in "uc"
            and arg.dtype.name in _REFUSED_TYPES
        ):
            raise Error(
                f"Cannot feed blob {self._name!r}: Caffe2 has no {arg.dtype.name}. "
                "Convert it with `astype`, or use `blobnet.Workspace`, which holds that type."
            )
        self._owner[self._name] = arg
        return True

    def fetch(self) -> Any:
        value = self._owner[self._name]
        if not isinstance(value, np.ndarray | bytes):
            raise Error(f"Cannot fetch blob {self._name!r}: it holds a {type(value).__name__}.")
        return value

    def is_tensor(self) -> bool:
        return isinstance(self._owner.blob(self._name).value, np.ndarray)

    def tensor(self) -> TensorView:
        return TensorView(self._owner.blob(self._name))

    def serialize(self, name: str) -> bytes:
        return single.serialize(str(name), self._owner.view(self._name))

    def deserialize(self, serialized: bytes) -> None:
        self._owner.restore({self._name: single.deserialize(self._name, serialized)})


class _Blobs(Mapping[str, Blob]):
    def __init__(self, owner: workspace.Workspace) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Blob:
        if name not in self._owner:
            self._owner.view(name)
        return Blob(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner)

    def __len__(self) -> int:
        return len(self._owner)


class _Current:
    def __get__(self, instance: object, owner: type[Workspace]) -> Workspace:
        return owner.by_name[owner.current_name]


class Workspace:
    """A workspace with Caffe2's methods, and the nets created in it."""

    # The only global state: the workspaces that `caffe2.python.workspace` switches among.
    by_name: ClassVar[dict[str, Workspace]] = {}
    current_name: ClassVar[str] = "default"
    current = _Current()

    def __init__(self, parent: Workspace | None = None) -> None:
        self.native: workspace.Workspace = workspace.Workspace(
            parent=None if parent is None else parent.native
        )
        self.nets: dict[str, BoundNet] = {}

    @property
    def blobs(self) -> Mapping[str, Blob]:
        return _Blobs(self.native)

    def create_blob(self, name: str) -> Blob:
        if name not in self.native:
            self.native.blob(name).value = Empty.UNSET
        return Blob(self.native, name)

    def feed_blob(self, name: str, arg: object, device_option: object = None) -> bool:
        return Blob(self.native, name).feed(arg)

    def fetch_blob(self, name: str) -> Any:
        return Blob(self.native, name).fetch()

    def has_blob(self, name: str) -> bool:
        return name in self.native

    def remove_blob(self, name: str) -> bool:
        existed = name in self.native
        if existed:
            del self.native[name]
        return existed

    def create_net(self, net: Any, overwrite: bool = False) -> BoundNet:
        proto = as_message(NetDef, net)
        if not proto.name:
            raise Error("A net needs a name to be created. Set its `name`, or use RunNetOnce.")
        if proto.name in self.nets and not overwrite:
            raise Error(f"Net {proto.name!r} already exists. Pass overwrite=True to replace it.")
        bound = self.nets[proto.name] = BoundNet(proto, self.native)
        bound.create_outputs()
        return bound

    def run(self, obj: Any) -> None:
        """Run an operator, a net, an execution step or a plan, once."""
        message = obj.Proto() if hasattr(type(obj), "Proto") else obj
        if isinstance(message, OperatorDef):
            message = NetDef(name=message.name or message.type, op=[message])
        BoundNet(as_message(NetDef, message), self.native, within=None).run()


Workspace.by_name[Workspace.current_name] = Workspace()
