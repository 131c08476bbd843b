"""Paddle's tensor streams: in a file each, or end to end; plain, or in paddle-mobile's 8 bits."""

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from blobnet import _files
from blobnet._paddle.programs import code_of, dtype_of
from blobnet._paddle.proto.paddle_pb2 import TensorDesc
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error, MissingBlobError, listed
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen

_RANGE = struct.Struct("<ff")
_MOST_DIMS = 32


class _StreamError(Exception):
    def __init__(self, source: str, name: str, cause: str) -> None:
        super().__init__(f"Cannot load parameter {name!r} from {source}: {cause}.")
        # How many streams were good before this one.
        self.progress = 0


class _Streams:
    """Reads streams one after another. Sizes are checked against the data before they are used."""

    def __init__(self, data: bytes, source: str, quantised: bool) -> None:
        self._data, self._source, self._quantised = memoryview(data), source, quantised
        self._name = ""

    def _fault(self, cause: str) -> _StreamError:
        return _StreamError(self._source, self._name, cause)

    def _take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._data):
            raise self._fault(f"it is cut short, with {len(self._data)} of {size} bytes left")
        taken, self._data = self._data[:size], self._data[size:]
        return taken

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little", signed=True)

    def read(self, name: str, declared: TensorDesc | None) -> Tensor:
        self._name = name
        version, levels = self._number(4), self._number(8)
        for _ in range(0 if version else levels):
            self._take(self._number(8))
        try:
            if version or levels < 0 or self._number(4):
                raise DecodeError
            stored = TensorDesc.FromString(bytes(self._take(self._number(4))))
        except DecodeError:
            raise self._fault("it does not start as a tensor of Paddle's does") from None
        dtype, shape = dtype_of(stored), tuple(stored.dims)
        if dtype is None or len(shape) > _MOST_DIMS or not all(0 <= n < 2**31 for n in shape):
            raise self._fault(
                f"its type {stored.data_type} or shape {list(shape)!r:.80} is invalid"
            )
        if declared is not None and (misfit := _misfit(dtype, shape, declared)):
            raise self._fault(misfit)
        size = math.prod(shape)
        if self._quantised and dtype == np.float32:
            values = self._dequantised(size)
        else:
            values = np.frombuffer(self._take(size * dtype.itemsize), dtype).copy()
        try:
            return values.reshape(shape)
        except ValueError:
            raise self._fault(f"no array can have the shape {list(shape)}") from None

    def _dequantised(self, size: int) -> Tensor:
        low, high = map(np.float32, _RANGE.unpack(self._take(_RANGE.size)))
        codes = np.frombuffer(self._take(size), np.uint8)
        with np.errstate(all="ignore"):
            return codes.astype(np.float32) * ((high - low) / np.float32(255)) + low

    def end(self) -> None:
        if self._data:
            raise self._fault(
                f"{len(self._data)} bytes follow it, which the program has no use for"
            )


def _misfit(dtype: dtypes.DType, shape: tuple[int, ...], declared: TensorDesc) -> str | None:
    """Say how a stored tensor differs from the program's variable, if it does."""
    dims = tuple(declared.dims)
    # Older programs have shape [1] where newer ones have scalars.
    fits = {shape, dims} <= {(), (1,)} or (
        len(shape) == len(dims) and all(d in (-1, n) for d, n in zip(dims, shape, strict=True))
    )
    wanted = dtype_of(declared)
    if fits and wanted is not None and wanted == dtype:
        return None
    return f"it is {dtypes.describe_tensor(dtype, shape)}, but {wanted}{list(dims)} in the program"


def chosen(
    blobs: Mapping[str, Any], variables: Mapping[str, TensorDesc | None], source: str
) -> dict[str, Any]:
    """Give a program's variables, from blobs that must hold them all."""
    if absent := [name for name in variables if name not in blobs]:
        raise MissingBlobError(
            f"Cannot load {source}: it lacks the program's {listed(absent)}. "
            "Give the program that it was saved from."
        )
    for name, declared in variables.items():
        array = np.asarray(blobs[name])
        if declared is not None and (misfit := _misfit(array.dtype, array.shape, declared)):
            raise Error(f"Cannot load parameter {name!r} from {source}: {misfit}.")
    return {name: blobs[name] for name in variables}


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Give a combined file of these tensors, in this order."""
    parts = []
    for tensor in tensors.values():
        about = TensorDesc(data_type=code_of(tensor.dtype), dims=tensor.shape).SerializeToString()
        parts += [bytes(16), len(about).to_bytes(4, "little"), about, tensor.tobytes()]
    return b"".join(parts)


# Each file's name, its bytes, and the variables that it holds, in order.
Layout = list[tuple[str, bytes, Mapping[str, TensorDesc | None]]]


def combined(data: bytes, source: str, variables: Mapping[str, TensorDesc]) -> Layout:
    if table.TEXT.matches(Specimen.of_bytes(data, source)):
        raise refusals.refusal(source, table.TEXT)
    return [(source, data, variables)]


def in_folder(folder: Path, variables: Mapping[str, TensorDesc | None]) -> Layout:
    paths = {name: _files.inside(folder, name) for name in variables}
    if absent := [name for name, path in paths.items() if not os.path.lexists(path)]:
        raise Error(
            f"Cannot load {folder}: it has no file for {listed(absent)}. "
            "If the parameters are combined in one file, give that file too."
        )
    return [(str(path), _files.read(path), {name: variables[name]}) for name, path in paths.items()]


def read(layout: Layout, quantification: bool | None = None) -> dict[str, Tensor]:
    """Nothing marks 8-bit parameters, but only one of the two readings can fit the sizes."""
    faults = []
    for quantised in (bool(quantification), not quantification):
        try:
            tensors = _read_all(layout, quantised)
        except _StreamError as fault:
            faults.append(fault)
            continue
        has_floats = any(tensor.dtype == np.float32 for tensor in tensors.values())
        if quantification is not None and quantification != (quantised and has_floats):
            raise Error(
                f"Cannot load {layout[0][0] if layout else 'the model'} as "
                f"{'8-bit' if quantification else 'plain'} parameters: their sizes say otherwise. "
                "Leave out `quantification`, and a pack's `has_compression`."
            )
        return tensors
    likelier = max(faults, key=lambda fault: fault.progress)
    raise CorruptDBError(f"{likelier} Use a whole copy of the parameters saved with this program.")


def _read_all(layout: Layout, quantised: bool) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    try:
        for source, data, variables in layout:
            streams = _Streams(data, source, quantised)
            for name, declared in variables.items():
                tensor = streams.read(name, declared)
                if len(variables) == 1:
                    streams.end()
                tensors[name] = tensor
            streams.end()
    except _StreamError as fault:
        fault.progress = len(tensors)
        raise
    return tensors
