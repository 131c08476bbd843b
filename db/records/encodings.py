"""The ways in which a chunk's elements become a payload. Chunks are flat and contiguous."""

import abc
import struct
from types import ModuleType

import numpy as np

from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import Error
from blobnet.db.drivers.base import Buffer
from blobnet.db.format import wire
from blobnet.db.format.wire import MalformedError
from blobnet.db.records import numbers

STRING_DATA = wire.tag(6)


class Encoding(abc.ABC):
    @abc.abstractmethod
    def encode(self, chunk: Tensor) -> Buffer: ...

    @abc.abstractmethod
    def decode(self, payload: Buffer, out: Tensor) -> None:
        """Fill `out`. The payload's size is within `sizes`."""

    @abc.abstractmethod
    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        """Give the fewest and the most bytes that this many elements can take."""


class _Raw(Encoding):
    def encode(self, chunk: Tensor) -> Buffer:
        return chunk.view(np.uint8).data

    def decode(self, payload: Buffer, out: Tensor) -> None:
        source = np.frombuffer(payload, np.uint8)
        if out.dtype == np.bool_:
            np.not_equal(source, 0, out=out)
        else:
            out.view(np.uint8)[:] = source

    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        return count * dtype.itemsize, count * dtype.itemsize


class _Varints(Encoding):
    def encode(self, chunk: Tensor) -> Buffer:
        return numbers.encode_varints(chunk)

    def decode(self, payload: Buffer, out: Tensor) -> None:
        if out.dtype == np.bool_:
            numbers.decode_varints(payload, wide := np.empty(len(out), np.int32))
            np.not_equal(wide, 0, out=out)
        else:
            numbers.decode_varints(payload, out.view(np.uint16) if out.dtype == np.float16 else out)

    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        return count, count * numbers.LONGEST_VARINT


class _BFloat16(Encoding):
    """float32, rounded to its upper half."""

    def encode(self, chunk: Tensor) -> Buffer:
        return numbers.encode_bfloat16(chunk)

    def decode(self, payload: Buffer, out: Tensor) -> None:
        numbers.decode_bfloat16(payload, out)

    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        return 2 * count, 2 * count


class _Strings(Encoding):
    """The payload is a run of fields, one for each string."""

    def encode(self, chunk: Tensor) -> Buffer:
        return b"".join([wire.delimited(STRING_DATA, string) for string in chunk.tolist()])

    def decode(self, payload: Buffer, out: Tensor) -> None:
        strings = wire.split(memoryview(payload)).get(STRING_DATA, [])
        if len(strings) != len(out):
            raise MalformedError(f"a chunk holds {len(strings)} of its {len(out)} strings")
        out[:] = list(map(bytes, strings))

    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        return 2 * count, 2**63


class _ZstdPlanes(Encoding):
    """One zstd frame for each byte of the element: exponents compress, once apart from the rest."""

    _SIZE = struct.Struct("<I")
    # A block of 128 KiB takes at least four bytes.
    _BEST_RATIO = 1 << 15

    def encode(self, chunk: Tensor) -> Buffer:
        compressor = zstandard().ZstdCompressor(level=1)
        planes = chunk.view(np.uint8).reshape(-1, chunk.itemsize).T
        frames = [compressor.compress(np.ascontiguousarray(plane).data) for plane in planes]
        return b"".join(part for frame in frames for part in (self._SIZE.pack(len(frame)), frame))

    def decode(self, payload: Buffer, out: Tensor) -> None:
        zstd, rest = zstandard(), memoryview(payload)
        decompressor = zstd.ZstdDecompressor()
        try:
            for plane in out.view(np.uint8).reshape(-1, out.itemsize).T:
                end = self._SIZE.size + self._SIZE.unpack_from(rest)[0]
                frame, rest = rest[self._SIZE.size : end], rest[end:]
                if zstd.frame_content_size(frame) != len(out):
                    raise MalformedError("a compressed chunk has the wrong size")
                plane[:] = np.frombuffer(decompressor.decompress(frame), np.uint8)
        except (struct.error, zstd.ZstdError) as error:
            raise MalformedError(f"a compressed chunk is invalid ({error})") from error

    def sizes(self, count: int, dtype: DType) -> tuple[int, int]:
        size = count * dtype.itemsize
        return size // self._BEST_RATIO, size + size // 128 + 128 * dtype.itemsize


def zstandard() -> ModuleType:
    try:
        import zstandard
    except ImportError:
        raise Error("Compressed tensors need zstd. Run `pip install zstandard`.") from None
    return zstandard


RAW, VARINTS, BFLOAT16, STRINGS, ZSTD_PLANES = (
    _Raw(),
    _Varints(),
    _BFloat16(),
    _Strings(),
    _ZstdPlanes(),
)
