"""Cuts a tensor into chunks, and takes each chunk's elements without copying the whole."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.db.records import encodings, headers
from blobnet.db.records.deferred import Deferred
from blobnet.db.records.headers import Chunk
from blobnet.db.records.mosaics import Mosaic

DEFAULT_CHUNK_SIZE = 1_000_000
WHOLE = 2**63
# Protobuf, and so Caffe2, reads no message of 2 GiB. This leaves room for the header.
LARGEST_PAYLOAD = 2**31 - 2**20
_STRING_BYTES_PER_CHUNK = 1 << 23
# Below this, a frame's own bytes outweigh what compression saves.
_WORTH_COMPRESSING = 1 << 12


class ChunkOptions(NamedTuple):
    """How to store a tensor. `chunk_size` counts elements; `bfloat16` rounds float32 alone."""

    chunk_size: int = DEFAULT_CHUNK_SIZE
    bfloat16: bool = False
    compress: bool = False
    # Stop the save with `UnexpectedNaNError` at a NaN.
    refuses_nan: bool = False


def cut(array: Tensor | Deferred | Mosaic, options: ChunkOptions) -> list[Chunk]:
    """Give the chunks of a tensor, whose type must be one that is stored. An empty one has one."""
    dtype, shape, size = dtypes.stored_as(array.dtype), array.shape, math.prod(array.shape)
    assert dtype is not None
    if dtype == dtypes.STRING:
        assert isinstance(array, np.ndarray)
        return _cut_strings(array, options)
    if options.bfloat16 and dtype == np.float32:
        encoding: encodings.Encoding = encodings.BFLOAT16
    elif options.compress and size * dtype.itemsize >= _WORTH_COMPRESSING:
        encoding = encodings.ZSTD_PLANES
    else:
        encoding = headers.plain_encoding(dtype)
    most = LARGEST_PAYLOAD // -(-encoding.sizes(DEFAULT_CHUNK_SIZE, dtype)[1] // DEFAULT_CHUNK_SIZE)
    step = min(options.chunk_size, most)
    return [
        Chunk(dtype, shape, at, min(at + step, size), encoding) for at in range(0, size or 1, step)
    ]


def _cut_strings(strings: Tensor, options: ChunkOptions) -> list[Chunk]:
    """Strings may be of any length, so their chunks are bounded in bytes as well."""
    limit = _STRING_BYTES_PER_CHUNK if options.chunk_size == DEFAULT_CHUNK_SIZE else LARGEST_PAYLOAD
    edges, held = [0], 0
    for position, string in enumerate(strings.flat):
        size = len(string) + 6
        if position - edges[-1] == options.chunk_size or (held and held + size > limit):
            edges.append(position)
            held = 0
        held += size
    spans = itertools.pairwise([*edges, strings.size])
    return [Chunk(dtypes.STRING, strings.shape, *span, encodings.STRINGS) for span in spans]


def elements(array: Tensor | Mosaic, chunk: Chunk) -> Tensor:
    """Give a chunk's elements, flat and in native order: a view if possible, and else a copy."""
    if isinstance(array, Mosaic):
        return array.elements(chunk.begin, chunk.end)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype == chunk.dtype:
        return array.reshape(-1)[chunk.begin : chunk.end]
    out = np.empty(chunk.end - chunk.begin, chunk.dtype)
    _copy_range(np.atleast_1d(array), chunk.begin, out)
    return out


def _copy_range(array: Tensor, begin: int, out: Tensor) -> None:
    """`array.flat[begin:end]` does the same, an element at a time."""
    row_size = math.prod(array.shape[1:])
    while len(out):
        row, within = divmod(begin, row_size)
        if within or len(out) < row_size:
            count = min(len(out), row_size - within)
            _copy_range(array[row], within, out[:count])
        else:
            rows = array[row : row + len(out) // row_size]
            count = rows.size
            out[:count].reshape(rows.shape)[...] = rows
        begin, out = begin + count, out[count:]
