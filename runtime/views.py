"""Tensors, blobs and workspaces, with the methods that Caffe2 gives scripts and operators."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.proto.blob_pb2 import PROTO_CPU, DeviceOption
from blobnet.db.records import single
from blobnet.db.state.host_arrays import host_array
from blobnet.runtime.blob import Blob, Empty
from blobnet.runtime.blob_map import BlobMap, cells_of

_REFUSED_TYPES = ("uint32", "uint64", "complex64", "complex128")


class TensorView:
    """A handle to the tensor in a blob.

    Python operators get their inputs and outputs in this form, and `core.C.Blob.tensor` returns
    one.
    """

    def __init__(self, blob: Blob) -> None:
        self._blob = blob

    @property
    def data(self) -> Tensor:
        """The elements, as a writable NumPy array that shares the blob's memory.

        Raises:
            Error: The blob holds no tensor. Call `feed`, `init` or `reshape` first.
        """
        value = self._blob.value
        if not isinstance(value, np.ndarray):
            reason = value.value if isinstance(value, Empty) else f"holds {type(value).__name__}"
            raise Error(f"The tensor {reason}. Call its `feed`, `init` or `reshape` first.")
        self._blob.is_viewed = True
        return value

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape. Like `data`, it raises `Error` if the blob holds no tensor."""
        return self.data.shape

    def fetch(self) -> Tensor:
        """Return a copy of `data`."""
        return self.data.copy()

    def feed(self, array: Tensor) -> None:
        """Copy `array` into the tensor, which takes its shape and dtype."""
        self._blob.feed(host_array(array))

    def reshape(self, dims: Iterable[int]) -> None:
        """Set the shape to `dims`, keeping the elements if their number is unchanged.

        A blob that holds no tensor gets one of float32 zeros.
        """
        shape, value = tuple(dims), self._blob.value
        if not isinstance(value, np.ndarray):
            self._blob.feed(np.zeros(shape, np.float32))
        elif value.shape != shape:
            self._blob.feed(np.resize(value, shape))

    def init(self, dims: Iterable[int], caffe_type: int) -> None:
        """Replace the tensor with zeros of shape `dims` and the `core.DataType` `caffe_type`.

        Raises:
            Error: The type is unknown, or is `STRING`.
        """
        dtype = dtypes.BY_CAFFE2_CODE.get(caffe_type)
        if dtype is None or dtype == dtypes.STRING:
            raise Error(f"A tensor cannot be initialised to type {caffe_type}. Use `feed`.")
        self._blob.feed(np.zeros(tuple(dims), dtype))


class BlobView:
    """A handle to one blob of a workspace, from its `blobs` or its `create_blob`."""

    def __init__(self, owner: BlobMap, name: str) -> None:
        self._owner = owner
        self._name = name

    def feed(self, arg: object, device_option: DeviceOption | None = None) -> bool:
        """Copy a value into the blob, and return True.

        Args:
            arg: A NumPy array, a PyTorch tensor, a string or bytes.
            device_option: None, or an option for the CPU.

        Raises:
            Error: The device is not the CPU, `arg` is of another type, or its dtype is one that
                Caffe2 lacks (such as uint32, uint64 or complex).
        """
        if getattr(device_option, "device_type", PROTO_CPU) != PROTO_CPU:
            raise Error(
                f"Cannot feed blob {self._name!r} to a GPU, since blobnet runs on CPUs. "
                "Remove the device option."
            )
        if hasattr(arg, "__dlpack__"):
            arg = host_array(arg)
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
        """Return a copy of the blob's value: a NumPy array, or bytes.

        Raises:
            Error: The blob has no value, or holds an object such as a db reader.
        """
        value = self._owner[self._name]
        if not isinstance(value, np.ndarray | bytes):
            raise Error(f"Cannot fetch blob {self._name!r}: it holds a {type(value).__name__}.")
        return value

    def is_tensor(self) -> bool:
        """Return whether the blob holds a tensor."""
        return isinstance(cells_of(self._owner)[self._name].value, np.ndarray)

    def tensor(self) -> TensorView:
        """Return a `TensorView` for reading and writing the blob's tensor in place."""
        return TensorView(cells_of(self._owner)[self._name])

    def serialize(self, name: str) -> bytes:
        """Return the blob as the bytes of a `BlobProto` whose name is `name`.

        Raises:
            Error: The blob has no value, cannot be serialized, or is too large for one message.
        """
        return single.serialize(str(name), self._owner.view(self._name))

    def deserialize(self, serialized: bytes) -> None:
        """Set the blob from `serialized`, the bytes of a `BlobProto`.

        Raises:
            CorruptDBError: The bytes are malformed.
        """
        self._owner.restore({self._name: single.deserialize(self._name, serialized)})


class _Blobs(Mapping[str, BlobView]):
    def __init__(self, owner: BlobMap) -> None:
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
    """Access to a workspace's blobs through Caffe2's methods.

    It is the base class of `core.C.Workspace`, and is what a Python operator gets with
    `pass_workspace=True`.
    """

    def __init__(self, native: BlobMap) -> None:
        self._native = native

    @property
    def blobs(self) -> Mapping[str, BlobView]:
        """A read-only mapping from each blob's name to its `core.C.Blob` handle."""
        return _Blobs(self._native)

    def create_blob(self, name: str) -> BlobView:
        """Return a handle to the blob `name`, creating it with no value if it does not exist."""
        if name not in self._native:
            cells_of(self._native)[name].value = Empty.UNSET
        return BlobView(self._native, name)

    def feed_blob(self, name: str, arg: object, device_option: DeviceOption | None = None) -> bool:
        """Copy `arg` into the blob `name`, creating it if necessary, and return True.

        `arg`, `device_option` and the errors are as for `core.C.Blob.feed`.
        """
        return BlobView(self._native, name).feed(arg, device_option)

    def fetch_blob(self, name: str) -> Any:
        """Return a copy of the blob `name`: a NumPy array, or bytes.

        Raises:
            KeyError: The blob does not exist.
            Error: The blob has no value, or holds an object such as a db reader.
        """
        return BlobView(self._native, name).fetch()

    def has_blob(self, name: str) -> bool:
        """Return whether this workspace or its parent has a blob called `name`."""
        return name in self._native

    def remove_blob(self, name: str) -> bool:
        """Remove the blob `name` from this workspace.

        Returns:
            True if it was removed, and False if it does not exist or belongs to the parent.
        """
        own, parent = self._native, self._native.parent
        blob = cells_of(own).find(name)
        if blob is None or (parent is not None and blob is cells_of(parent).find(name)):
            return False
        del own[name]
        return True
