"""Convert between Python values and protobuf messages (`caffe2.python.utils`)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.format.wire import MalformedError
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.db.records import single
from blobnet.runtime.proto.net_pb2 import Argument
from blobnet.runtime.schemas import arguments

__all__ = ["ArgsToDict", "Caffe2TensorToNumpyArray", "MakeArgument", "NumpyArrayToCaffe2Tensor"]

MakeArgument = arguments.make_argument

_OWN_FIELDS = {
    TensorProto.FLOAT: "float_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.INT64: "int64_data",
    TensorProto.STRING: "string_data",
}


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    """Return the `Argument` messages `args` as a dict from name to value. Strings are bytes."""
    values = {argument.name: arguments.stored_value(argument) for argument in args}
    return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in values.items()}


def NumpyArrayToCaffe2Tensor(arr: Tensor, name: str | None = None) -> TensorProto:
    """Return a `TensorProto` called `name` that holds a copy of the array `arr`.

    Raises:
        Error: A `TensorProto` cannot hold the array's dtype.
    """
    dtype = dtypes.stored_as(arr.dtype)
    if dtype is None or dtype not in dtypes.CAFFE2_CODES:
        raise Error(f"A TensorProto cannot hold {arr.dtype}. Convert the array with `astype`.")
    tensor = TensorProto(dims=arr.shape, name=name or None)
    tensor.data_type = dtypes.CAFFE2_CODES[dtype]  # type: ignore[assignment]
    values = dtypes.as_strings(arr) if dtype == dtypes.STRING else arr.astype(dtype, copy=False)
    if dtype in (np.float16, np.bool_):
        values = values.view(f"u{dtype.itemsize}")
    getattr(tensor, _OWN_FIELDS.get(tensor.data_type, "int32_data")).extend(values.ravel().tolist())
    return tensor


def Caffe2TensorToNumpyArray(tensor: TensorProto) -> Tensor:
    """Return the contents of the `TensorProto` `tensor` as a new NumPy array.

    Raises:
        Error: The message is malformed, or holds only a part of its tensor.
    """
    try:
        return single.decode_tensor(memoryview(tensor.SerializeToString()))
    except MalformedError as error:
        raise Error(f"Cannot read TensorProto {tensor.name!r}: {error}.") from None
