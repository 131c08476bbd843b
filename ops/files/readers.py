"""Reading datasets: the reader blob, and the operators that open one and take batches from it."""

import os
import threading
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from blobnet.base import dtypes
from blobnet.base.errors import CorruptDBError
from blobnet.db import drivers
from blobnet.db.access.cursor import Cursor
from blobnet.db.drivers.base import Buffer
from blobnet.db.format import wire
from blobnet.db.proto.blob_pb2 import DBReaderProto
from blobnet.db.ranks import jobs
from blobnet.db.ranks.groups import ALONE
from blobnet.db.records import codecs, single
from blobnet.runtime import MANY, Error, Tensor, no_gradient, operator

_SOURCE = wire.tag(DBReaderProto.SOURCE_FIELD_NUMBER)


class DBReader:
    """Every `num_shards`th record of a db from record `shard_id`, round and round.

    The db is opened at first use, so a checkpoint that holds a reader loads without its dataset.
    """

    def __init__(
        self,
        source: str,
        db_type: str,
        num_shards: int = 1,
        shard_id: int = 0,
        position: bytes | None = None,
    ) -> None:
        if not 0 <= shard_id < num_shards:
            raise Error(f"shard_id is {shard_id}, and must be from 0 to below {num_shards} shards")
        self.source, self.db_type = source, db_type
        self.num_shards, self.shard_id = num_shards, shard_id
        self.lock = threading.RLock()
        self._start = position
        self._cursor: Cursor | None = None

    def __repr__(self) -> str:
        return f"DBReader({self.source!r}, {self.db_type!r})"

    @property
    def position(self) -> bytes | None:
        with self.lock:
            return self._start if self._cursor is None else self._cursor.position

    def at(self, position: bytes | None) -> "DBReader":
        """Give another reader of the same records, at a position."""
        return DBReader(self.source, self.db_type, self.num_shards, self.shard_id, position)

    def open(self) -> Cursor:
        with self.lock:
            if self._cursor is None:
                cursor = Cursor(drivers.open_reader(self.source, self.db_type), self.source)
                self._go_to_start(cursor)
                self._cursor = cursor
            return self._cursor

    def _go_to_start(self, cursor: Cursor) -> None:
        if self._start is None:
            self._rewind(cursor)
            return
        cursor.seek(self._start)
        if cursor.position != self._start:
            raise Error(
                f"Cannot resume reading {self.source}: record {self._start!r:.80} is gone. "
                "Put the old db back."
            )

    def _rewind(self, cursor: Cursor) -> None:
        cursor.seek(None)
        for _ in range(self.shard_id):
            cursor.advance()
            if cursor.record is None:
                raise Error(f"{self.source} has too few records for shard {self.shard_id}")

    def read(self, count: int, turn: int = 0, turns: int = 1) -> list[tuple[bytes, Buffer]]:
        """Give the next keys and values. Of `turns` such batches, all but one are passed over."""
        records = []
        with self.lock:
            cursor = self.open()
            for number in range(count * turns):
                if cursor.record is None:
                    raise Error(f"{self.source} has no records")
                if number // count == turn:
                    records.append((cursor.record.key, cursor.value()))
                for _ in range(self.num_shards):
                    cursor.advance()
                    if cursor.record is None:
                        self._rewind(cursor)
                        break
        return records


def _encode(reader: DBReader) -> bytes:
    position = reader.position
    # Parsed, since protobuf lets no one set a string that is not UTF-8, as a path may be.
    proto = DBReaderProto.FromString(wire.delimited(_SOURCE, os.fsencode(reader.source)))
    proto.MergeFrom(DBReaderProto(db_type=reader.db_type, position=position))
    proto.num_shards, proto.shard_id = reader.num_shards, reader.shard_id
    # Caffe2 resumes from `key`, in the drivers that can seek to one.
    if position is not None and position.isascii() and drivers.named(reader.db_type).sorts_keys:
        proto.key = position.decode()
    return proto.SerializeToString()


def _decode(data: bytes) -> DBReader:
    try:
        proto = DBReaderProto.FromString(data)
    except DecodeError as error:
        raise ValueError(error) from None
    position = proto.position or dtypes.as_bytes(proto.key) or None
    source, db_type = os.fsdecode(proto.source), os.fsdecode(proto.db_type)
    return DBReader(source, db_type, proto.num_shards, proto.shard_id, position)


codecs.register("DBReader", DBReader, _encode, _decode, is_own=True)


@operator("CreateDB")
def create_db(
    *, db: str, db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0
) -> DBReader:
    """Open the db at `db`, to which the root folder does not apply, and give a reader of it.

    The reader takes every `num_shards`th record, starting from record `shard_id`.
    """
    reader = DBReader(db, db_type, num_shards, shard_id)
    reader.open()
    return reader


@operator("TensorProtosDBInput", outputs=(1, MANY))
def tensor_protos_db_input(
    reader: DBReader, *, batch_size: int = 0, by_rank: bool = False, outputs: int
) -> Any:
    """Stack the reader's next `batch_size` records, wrapping round at the end of its db.

    Each record is a TensorProtos with one tensor for each output. A `batch_size` of 0 gives one
    record, without a dimension for the batch. With `by_rank`, the reader moves on by a batch for
    each MPI rank, and each rank takes its own of them.
    """
    if batch_size < 0:
        raise Error(f"batch_size must be 0 or more, not {batch_size}")
    ranks = jobs.world() if by_rank else ALONE
    records = reader.read(batch_size or 1, ranks.rank, ranks.size)
    rows = [_tensors_in(reader, key, value, outputs) for key, value in records]
    if not batch_size:
        return rows[0]
    batch = [np.empty((batch_size, *first.shape), first.dtype) for first in rows[0]]
    for row, ((key, _), tensors) in enumerate(zip(records, rows, strict=True)):
        for column, tensor in zip(batch, tensors, strict=True):
            if tensor.shape != column.shape[1:] or tensor.dtype != column.dtype:
                raise Error(
                    f"record {key!r:.80} of {reader.source} holds {dtypes.describe(tensor)}, where "
                    f"the batch's first holds {dtypes.describe(column[0, ...])}. Make them alike"
                )
            column[row, ...] = tensor
    return batch


tensor_protos_db_input.gradient(no_gradient)


def _tensors_in(reader: DBReader, key: bytes, value: Buffer, count: int) -> list[Tensor]:
    try:
        tensors = single.decode_tensors(memoryview(value))
    except wire.MalformedError as error:
        raise CorruptDBError(
            f"record {key!r:.80} of {reader.source} is not a valid TensorProtos: {error}. "
            "Write the dataset again"
        ) from None
    if len(tensors) != count:
        raise Error(
            f"record {key!r:.80} of {reader.source} holds {len(tensors)} tensors, "
            f"and the operator has {count} outputs. Give it one for each"
        )
    return tensors
