"""The container: `packed_model`, and then one FlatBuffer. Every offset is checked before use."""

import struct
from typing import Any, NamedTuple

import xxhash

from blobnet.base.errors import CorruptDBError, Error

MAGIC = b"packed_model"
PLAIN, DEFAULT_PARSER = "NONE", "LITE_default"

# A slot of ModelData that MegEngine does not have. In our packs it covers the info and the model.
_CHECKSUM_SLOT = 1
_LARGEST = 2**31 - 2**12


class Container(NamedTuple):
    name: str
    info_cipher: str
    info_parser: str
    model_cipher: str
    info: bytes | None
    model: bytes


class _BadOffsetError(Exception):
    pass


class _Table:
    def __init__(self, buffer: memoryview, pointer: int) -> None:
        self._buffer = buffer
        self._at = self._follow(pointer)
        self._slots = self._at - self._number("<i", self._at)

    def _number(self, layout: str, at: int) -> int:
        if not 0 <= at <= len(self._buffer) - struct.calcsize(layout):
            raise _BadOffsetError
        return int(struct.unpack_from(layout, self._buffer, at)[0])

    def _follow(self, pointer: int) -> int:
        return pointer + self._number("<I", pointer)

    def has(self, slot: int) -> bool:
        entry = 4 + 2 * slot
        return (
            entry < self._number("<H", self._slots) and self._number("<H", self._slots + entry) > 0
        )

    def _field(self, slot: int) -> int:
        if not self.has(slot):
            raise _BadOffsetError
        return self._at + self._number("<H", self._slots + 4 + 2 * slot)

    def checksum(self, slot: int) -> int:
        return self._number("<Q", self._field(slot))

    def table(self, slot: int) -> "_Table":
        return _Table(self._buffer, self._field(slot))

    def vector(self, slot: int, item_size: int = 1) -> range:
        start = self._follow(self._field(slot)) + 4
        end = start + item_size * self._number("<I", start - 4)
        if end > len(self._buffer):
            raise _BadOffsetError
        return range(start, end, item_size)

    def data(self, slot: int) -> bytes:
        span = self.vector(slot)
        return bytes(self._buffer[span.start : span.stop])

    def text(self, slot: int, default: str = "") -> str:
        return self.data(slot).decode() if self.has(slot) else default


def parse(data: bytes, source: str) -> Container:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise Error(
            f"Cannot open {source}: it is not a pack, which starts with {MAGIC.decode()!r}."
        )
    buffer = memoryview(data)[len(MAGIC) :]
    try:
        models = _Table(buffer, 0).vector(0, item_size=4)
        if len(models) != 1:
            raise Error(f"Cannot open {source}: it holds {len(models)} models. Pack just one.")
        model = _Table(buffer, models[0])
        header, body = model.table(0), model.table(2)
        info = model.table(1) if model.has(1) else None
        found = Container(
            name=header.text(0),
            info_cipher=header.text(1, PLAIN),
            info_parser=header.text(2, DEFAULT_PARSER),
            model_cipher=header.text(3, PLAIN),
            info=info.data(0) if info is not None and info.has(0) else None,
            model=body.data(0),
        )
        is_whole = not body.has(_CHECKSUM_SLOT) or body.checksum(_CHECKSUM_SLOT) == _checksum(found)
    except (_BadOffsetError, UnicodeDecodeError):
        raise CorruptDBError(
            f"Cannot open {source}: it is cut short or damaged, so that its parts cannot be found. "
            "Use another copy."
        ) from None
    if not is_whole:
        raise CorruptDBError(
            f"Cannot open {source}: it does not match its checksum. Use another copy."
        )
    return found


def _checksum(container: Container) -> int:
    digest = xxhash.xxh3_64(container.name.encode())
    digest.update(container.info or b"")
    digest.update(container.model)
    return digest.intdigest()


def build(container: Container) -> bytes:
    try:
        import flatbuffers
    except ImportError:
        raise Error("Writing a pack needs flatbuffers. Run `pip install flatbuffers`.") from None
    size = len(container.model) + len(container.info or b"")
    if size > _LARGEST:
        raise Error(
            f"A pack holds less than 2 GiB, and this model has {size} bytes. Ship its files."
        )
    builder: Any = flatbuffers.Builder(size + 1024)

    def table(*fields: int | None, checksum: int | None = None) -> int:
        builder.StartObject(len(fields) + (checksum is not None))
        if checksum is not None:
            builder.PrependUint64Slot(_CHECKSUM_SLOT, checksum, None)
        for slot, offset in enumerate(fields):
            if offset is not None:
                builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(builder.EndObject())

    body = table(builder.CreateByteVector(container.model), checksum=_checksum(container))
    info = None if container.info is None else table(builder.CreateByteVector(container.info))
    model = table(table(*map(builder.CreateString, container[:4])), info, body)
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(model)
    builder.Finish(table(builder.EndVector()))
    return MAGIC + bytes(builder.Output())
