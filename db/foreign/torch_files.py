"""The two containers that `torch.save` writes: a pickle, and the storages that it refers to."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple, Self

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.db.foreign import pickles
from blobnet.db.foreign.pickle_limits import Allowance
from blobnet.db.foreign.pickled_values import sizes
from blobnet.db.foreign.pickles import Call, InvalidError

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_BLOCK = 1 << 20
# The most that deflate can shrink anything by.
_MOST_INFLATION = 1032
_ELEMENTS = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
}
_QUANTISED_WIDTHS = {"QInt8": 1, "QUInt8": 1, "QUInt4x2": 1, "QUInt2x4": 1, "QInt32": 4}


class Storage(NamedTuple):
    key: str
    # Our name for its elements, or else PyTorch's.
    type: str
    # The bytes of one element, if that is known.
    width: int | None
    # In elements. Before PyTorch 0.4, a storage could be a view of part of another.
    offset: int

    @classmethod
    def of(cls, reference: Call) -> Self:
        _, kind, key, _, _, *view = reference.arguments[0]
        name = kind.text.rpartition(".")[2].removesuffix("Storage")
        dtype = dtypes.named(_ELEMENTS.get(name, ""))
        if reference.function != pickles.PERSISTENT or type(key) is not str or len(key) > 99:
            raise InvalidError("a tensor has no storage")
        (offset,) = sizes([view[0][1] if view and view[0] else 0])
        if dtype is None:
            return cls(key, name.lower(), _QUANTISED_WIDTHS.get(name), offset)
        return cls(key, dtype.name, dtype.itemsize, offset)


class TorchFile(NamedTuple):
    pickled: Any
    # The bytes in each storage.
    sizes: dict[str, int]
    # Opens a storage, one at a time. It checks its CRC, if it has one, once it is read to its end.
    open: Callable[[str], IO[bytes]]
    has_checksums: bool = False
    is_big_endian: bool = False

    def read(self, key: str) -> Tensor:
        data = np.empty(self.sizes[key], np.uint8)
        with self.open(key) as file:
            for at in range(0, data.size, _BLOCK):
                data.data[at : at + _BLOCK] = file.read(min(_BLOCK, data.size - at))
        return data

    def check(self, keys: Iterable[str]) -> None:
        for key in keys if self.has_checksums else ():
            _read_through(self.open(key))


def _read_through(file: IO[bytes]) -> None:
    with file:
        while file.read(_BLOCK):
            pass


def from_zip(archive: zipfile.ZipFile, allowance: Allowance) -> TorchFile:
    """Members may be deflated, as they are once any other program has rewritten the zip."""
    members = {member.filename: member for member in archive.infolist()}
    # `torch.serialization.set_crc32_options(False)` leaves them all zero.
    has_checksums = any(member.CRC for member in members.values())
    for member in members.values():
        if member.header_offset < 0:
            raise InvalidError("bytes are missing from its middle")
        is_stored = member.compress_type == zipfile.ZIP_STORED
        if member.file_size > member.compress_size * (1 if is_stored else _MOST_INFLATION):
            raise InvalidError(f"{member.filename!r:.80} claims more bytes than it holds")
        if not has_checksums:
            member.CRC = None  # type: ignore[assignment]
    main = next((name for name in members if re.fullmatch(r"[^/]+/data\.pkl", name)), None)
    root = "" if main is None else main.removesuffix("data.pkl")
    folder = f"{root}data/"
    storages = {n.removeprefix(folder): m for n, m in members.items() if n.startswith(folder)}
    for name, member in members.items():
        if not name.startswith(folder):
            allowance.spend(member.file_size)
            _read_through(archive.open(member))
    if main is None:
        raise Error(
            f"Cannot read {archive.filename}: it is a zip archive without PyTorch's data.pkl. "
            "Unpack it, and name what it holds."
        )
    return TorchFile(
        pickles.parse(io.BytesIO(archive.read(main)), allowance),
        {key: member.file_size for key, member in storages.items()},
        lambda key: archive.open(storages[key]),
        has_checksums,
        f"{root}byteorder" in members and archive.read(f"{root}byteorder") == b"big",
    )


def from_stream(file: IO[bytes], allowance: Allowance) -> TorchFile:
    """The form before PyTorch 1.6: five pickles, and then each storage after its length."""
    references: list[Call] = []
    starts, sizes = {}, {}
    if pickles.parse(file, allowance) != _OLD_MAGIC:
        raise InvalidError("it does not start as PyTorch's files do")
    _, _, pickled, keys = (pickles.parse(file, allowance, references) for _ in range(4))
    storages = (Storage.of(each) for each in references if each.arguments[0][0] == "storage")
    widths = {storage.key: storage.width for storage in storages}
    end = os.fstat(file.fileno()).st_size
    for key in keys:
        if type(key) is not str or key in sizes:
            raise InvalidError("its list of storages is invalid")
        if (width := widths[key]) is None:
            raise Error(f"Cannot read {file.name}: a storage's type is unknown. Save it as a zip.")
        sizes[key] = int.from_bytes(file.read(8), "little") * width
        starts[key] = file.tell()
        if starts[key] + sizes[key] > end:
            raise InvalidError("it is cut short")
        file.seek(sizes[key], os.SEEK_CUR)

    def open_storage(key: str) -> IO[bytes]:
        # The same file, even if another has taken its name.
        opened = open(file.fileno(), "rb", closefd=False)  # noqa: SIM115
        opened.seek(starts[key])
        return opened

    return TorchFile(pickled, sizes, open_storage)
