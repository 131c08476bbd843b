"""A model's file and its tensors, some of which may lie in files beside it."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from blobnet import _files
from blobnet.db import dtypes
from blobnet.db.dtypes import DType, Tensor
from blobnet.db.errors import CorruptDBError, Error


class ExternalDataError(Error):
    """Unlike a plain `Error` in a translation, this is no refusal of one node."""


def parse(data: bytes, source: str) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise invalid(source, f"it is cut short or garbled ({error})") from None
    # The opsets come last, so this also catches a cut between two fields.
    if not (model.HasField("graph") and model.opset_import):
        raise invalid(source, "it lacks its graph or its opsets, and so is likely cut short")
    return model


def invalid(source: str, cause: str) -> CorruptDBError:
    return CorruptDBError(f"Cannot load {source}: {cause}. Download or export the model again.")


def dtype_of(code: int) -> DType:
    """Give the type that a member of `TensorProto.DataType` stands for, if a blob can hold it."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Error(f"the element type {code} is unknown")
    dtype = dtypes.named(onnx.helper.tensor_dtype_to_np_dtype(code).name)
    if dtype is None or dtype == dtypes.STRING:
        raise Error(f"tensors of {onnx.TensorProto.DataType.Name(code).lower()} are not supported")
    return dtype


class Tensors:
    """Turns a model's tensors into arrays. Without its `path`, all must be in the model itself."""

    def __init__(self, source: str, path: Path | None) -> None:
        self._source, self._path = source, path

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
        if isinstance(tensor, onnx.SparseTensorProto):
            raise Error("sparse tensors are not supported")
        dtype = dtype_of(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_location == tensor.EXTERNAL:
                data = self._external(tensor, math.prod(tensor.dims) * dtype.itemsize)
                tensor = onnx.TensorProto(
                    dims=tensor.dims, data_type=tensor.data_type, raw_data=data
                )
            return np.array(onnx.numpy_helper.to_array(tensor), dtype, order="C")
        except (ValueError, OverflowError) as error:
            cause = f"tensor {tensor.name!r:.80} does not hold what it says ({error})"
            raise invalid(self._source, cause) from None

    def _external(self, tensor: onnx.TensorProto, most: int) -> bytes:
        facts = {entry.key: entry.value for entry in tensor.external_data}
        offset, length = int(facts.get("offset", 0)), int(facts.get("length", most))
        try:
            with _files.opened(path := self._beside(facts.get("location", ""))) as file:
                if 0 <= offset <= offset + length <= file.seek(0, os.SEEK_END):
                    file.seek(offset)
                    return file.read(length)
        except Error as error:
            raise ExternalDataError(str(error)) from None
        raise invalid(self._source, f"{path} is cut short, or is not this model's data")

    def _beside(self, name: str) -> Path:
        if self._path is None:
            raise Error(
                f"Cannot load {self._source}: its weights are in another file, {name!r:.200}. "
                "Load the model by its path, with that file beside it."
            )
        path = _files.inside(self._path.parent, name)
        # Hugging Face's cache links a model and its data alike into one other folder.
        homes = self._path.parent.resolve(), self._path.resolve().parent
        if not any(map(path.resolve().is_relative_to, homes)):
            raise Error(
                f"Cannot load {self._source}: {path} is a link that leads outside the model's "
                "folder. Copy the file there."
            )
        return path
