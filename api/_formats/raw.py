"""Tensors that lie in a file as they would in memory, with no checksum."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.regions import Region, span
from blobnet.db.drivers.base import Record
from blobnet.db.drivers.files import FileReader
from blobnet.db.records import payloads
from blobnet.db.records.encodings import RAW
from blobnet.db.records.headers import Chunk
from blobnet.db.records.inventory import Item, Task

_BYTES_AT_ONCE = 1 << 22


def item(file: FileReader, name: str, offset: int, dtype: DType, shape: tuple[int, ...]) -> Item:
    record = Record(dtypes.as_bytes(name), math.prod(shape) * dtype.itemsize, b"", offset)

    def read(chunk: Chunk, out: Tensor | None) -> None:
        with payloads.blaming(file.path, name):
            if out is None:
                # There is nothing to check but that it can be read.
                out = np.empty(chunk.end - chunk.begin, dtype)
            file.read_into(record, chunk.begin * dtype.itemsize, out.view(np.uint8).data)

    def reads(region: Region, out: Tensor | None) -> Iterator[Task]:
        wanted, step = span(region, shape), _BYTES_AT_ONCE // dtype.itemsize
        for begin in wanted[::step]:
            chunk = Chunk(dtype, shape, begin, min(begin + step, wanted.stop), RAW)
            if task := payloads.placing(chunk, region, out, functools.partial(read, chunk)):
                yield task

    return Item.in_parts(dtype, shape, reads)
