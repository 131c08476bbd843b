"""A workspace and its blobs, with the methods that Caffe2 gives scripts and Python operators."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db.errors import Error
from blobnet.db.proto.blob_pb2 import PROTO_CPU, DeviceOption
from blobnet.db.records import single
from blobnet.runtime.blob import Empty
from blobnet.runtime.tensor_view import TensorView
from blobnet.runtime.workspace import Workspace

_REFUSED_TYPES = ("uint32", "uint64", "complex64", "complex128")


class BlobView:
    def __init__(self, owner: Workspace, name: str) -> None:
        self._owner = owner
        self._name = name

    def feed(self, arg: object, device_option: DeviceOption | None = None) -> bool:
        if getattr(device_option, "device_type", PROTO_CPU) != PROTO_CPU:
            raise Error(
                f"Cannot feed blob {self._name!r} to a GPU, since blobnet runs on CPUs. "
                "Remove the device option."
            )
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


class _Blobs(Mapping[str, BlobView]):
    def __init__(self, owner: Workspace) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> BlobView:
        if name not in self._owner:
            self._owner.view(name)
        return BlobView(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner)

    def __len__(self) -> int:
        return len(self._owner)


class WorkspaceView:
    def __init__(self, native: Workspace) -> None:
        self.native = native

    @property
    def blobs(self) -> Mapping[str, BlobView]:
        return _Blobs(self.native)

    def create_blob(self, name: str) -> BlobView:
        if name not in self.native:
            self.native.blob(name).value = Empty.UNSET
        return BlobView(self.native, name)

    def feed_blob(self, name: str, arg: object, device_option: DeviceOption | None = None) -> bool:
        return BlobView(self.native, name).feed(arg, device_option)

    def fetch_blob(self, name: str) -> Any:
        return BlobView(self.native, name).fetch()

    def has_blob(self, name: str) -> bool:
        return name in self.native

    def remove_blob(self, name: str) -> bool:
        """Remove a blob of this workspace. One that belongs to its parent stays."""
        own, parent = self.native, self.native.parent
        inherited = parent is not None and name in parent and own.blob(name) is parent.blob(name)
        if inherited or name not in own:
            return False
        del own[name]
        return True
