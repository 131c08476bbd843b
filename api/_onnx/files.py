"""A model's file and its tensors, some of which may lie in files beside it."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from blobnet import _files
from blobnet._onnx import outlines
from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import CorruptDBError, Error
from blobnet.db.foreign import refusals
from blobnet.db.foreign.specimen import Specimen

# The bits of the elements that a file packs more tightly than an array does.
_PACKED = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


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


def type_name(code: int) -> str:
    """Name an element type as NumPy does, even if no blob can hold it."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        return "unknown"
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    return "string" if dtype == dtypes.STRING else str(dtype.name)


class Tensors:
    """Turns a model's tensors into arrays. Without its `path`, all must be in the model itself."""

    def __init__(self, source: str, path: Path | None) -> None:
        self._source, self._path = source, path

    def shape_of(self, tensor: onnx.TensorProto) -> tuple[int, ...]:
        if min(tensor.dims, default=0) < 0:
            raise invalid(self._source, f"tensor {tensor.name!r:.80} has a negative size")
        return tuple(tensor.dims)

    def size_of(self, tensor: onnx.TensorProto) -> int:
        """Give the bytes of its array. The file has fewer if it packs several elements in one."""
        return math.prod(self.shape_of(tensor)) * dtype_of(tensor.data_type).itemsize

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
        if isinstance(tensor, onnx.SparseTensorProto):
            raise Error("sparse tensors are not supported")
        dtype, shape = dtype_of(tensor.data_type), self.shape_of(tensor)
        try:
            if tensor.data_location == tensor.EXTERNAL:
                data = self._external(tensor)
                # Protobuf would copy the bytes twice, and cannot hold 2 GiB of them.
                if dtype.name not in _PACKED:
                    return data.view(dtype).reshape(shape)
                tensor = onnx.TensorProto(
                    dims=shape, data_type=tensor.data_type, raw_data=data.tobytes()
                )
            return np.array(onnx.numpy_helper.to_array(tensor), dtype, order="C")
        except (ValueError, OverflowError) as error:
            cause = f"tensor {tensor.name!r:.80} does not hold what it says ({error})"
            raise invalid(self._source, cause) from None

    def _external(self, tensor: onnx.TensorProto) -> Tensor:
        facts = {entry.key: entry.value for entry in tensor.external_data}
        bits = _PACKED.get(type_name(tensor.data_type), 8)
        offset = int(facts.get("offset", 0))
        length = int(facts.get("length", 0)) or (self.size_of(tensor) * bits + 7) // 8
        try:
            stamp = self._path and facts.get(outlines.OWN_FILE)
            path = (
                self._path if self._path and stamp else self._beside(str(facts.get("location", "")))
            )
            with _files.opened(path) as file:
                if stamp and stamp != outlines.stamp_of(file):
                    raise Error(f"{path} changed while it was being read. Load it again.")
                if 0 <= offset <= offset + length <= file.seek(0, os.SEEK_END):
                    file.seek(offset)
                    return np.fromfile(file, np.uint8, length)
        except Error as error:
            raise ExternalDataError(str(error)) from None
        raise invalid(self._source, f"{path} is cut short, or is not this model's data")

    def _beside(self, name: str) -> Path:
        if self._path is None:
            raise Error(
                f"Cannot load {self._source}: its weights are in another file, {name!r:.200}. "
                "Load the model by its path, with that file beside it."
            )
        # Under a relative folder, a name that starts with "~" would be taken for a home.
        folder = self._path.parent.absolute()
        real = Path(os.path.realpath(path := _files.inside(folder, name)))
        # Hugging Face's cache links a model and its data alike into one other folder.
        if not (
            real.is_relative_to(folder.resolve()) or real.parent == self._path.resolve().parent
        ):
            raise Error(
                f"Cannot load {self._source}: {name!r:.200} is a link that leads outside the "
                "model's folder. Copy the file there."
            )
        if not os.path.exists(path):
            refusals.refuse_stand_ins(Specimen(str(path)))
            raise Error(
                f"Cannot load {self._source}: its weights are in another file, {name!r:.200}, "
                "which is missing. Download or copy that into the model's folder."
            )
        return path
