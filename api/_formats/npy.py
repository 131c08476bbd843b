"""npy: one array of NumPy's. Nothing is ever pickled or unpickled."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from blobnet._formats import raw
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error, damage
from blobnet.db import drivers
from blobnet.db.access import entries
from blobnet.db.drivers.minidb import MiniReader
from blobnet.db.foreign import pickles
from blobnet.db.records.inventory import Fault, Inventory, Item

Opener = Callable[[], IO[bytes]]


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    file = held.enter_context(MiniReader(str(path)))
    return inventory_of(path, "npy", {path.stem: (lambda: path.open("rb"), file.capacity)}, file)


def inventory_of(
    path: Path, format: str, files: dict[str, tuple[Opener, int]], file: MiniReader | None = None
) -> Inventory:
    """`files` has, by an array's name, the way to open its npy, and that one's size.

    `file` is given for an npy that is a file by itself, and so can be read in parts.
    """
    inventory = Inventory(str(path), format, {})
    tree: list[Any] = ["dict"]
    for name, (opener, size) in files.items():
        try:
            member = _Member(str(path), name, opener, size)
        except CorruptDBError as error:
            inventory.faults.append(Fault.of(error))
            continue
        inventory.items[name] = member.item(file)
        is_text = member.dtype.kind in "SU"
        tree += name, ["text", name, member.dtype.str[1:]] if is_text else ["blob", name]
    if any(node[0] == "text" for node in tree[2::2]):
        inventory.notes["tree"] = [tree]
    return inventory


class _Member:
    def __init__(self, location: str, name: str, opener: Opener, size: int) -> None:
        self._location, self._name, self._opener = location, name, opener
        with self._opened() as file:
            is_old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            self._shape, self._is_fortran, self.dtype = read_header(file)
            self._size = size - file.tell()
            np.broadcast_to(False, self._shape)  # Raises if no array can have this shape.
        is_pickle, width = self.dtype.hasobject, self.dtype.itemsize
        if not is_pickle and self._size != math.prod(self._shape) * width:
            raise damage(location, "it is cut short, or does not fit its header", name)
        self._stored = dtypes.stored_as(self.dtype) if width and not is_pickle else None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with blaming(self._location, self._name), self._opener() as file:
            yield file

    def item(self, file: MiniReader | None) -> Item:
        if self._stored is None:
            kind = "pickle" if self.dtype.hasobject else self.dtype.str
            is_readable = not self.dtype.hasobject
            return Item(kind, self._shape, self._size, self._read, self._check, is_readable)
        if file is not None and self.dtype == self._stored and not self._is_fortran:
            return raw.item(file, self._name, file.capacity - self._size, self.dtype, self._shape)
        return Item.tensor(self._stored, self._shape, self._read)._replace(check=self._check)

    def _read(self) -> Tensor:
        if self.dtype.hasobject:
            raise Error(
                f"Cannot read {self._name!r} from {self._location}: it is pickled, and could run "
                "code. Save it as numbers or as text."
            )
        with self._opened() as file:
            array = npy.read_array(file, allow_pickle=False)
            if self._stored is not None and self.dtype.kind in "SU":
                return dtypes.as_strings(array)
        return array if self._stored is None else array.astype(self._stored, copy=False)

    def _check(self) -> None:
        with self._opened() as file:
            read_to_the_end(file)


def read_to_the_end(file: IO[bytes]) -> None:
    """Only then does a zip's member check its CRC."""
    while file.read(1 << 20):
        pass


@contextlib.contextmanager
def blaming(location: str, name: str | None = None) -> Iterator[None]:
    try:
        with drivers.explaining("read", location):
            yield
    except Error:
        raise
    # zipfile raises `RuntimeError` for flags that it does not know.
    except (
        *pickles.MISSHAPEN,
        EOFError,
        RuntimeError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise damage(location, f"it is cut or invalid ({error!s:.200})", name) from None


def refusal(name: str, item: Item) -> str | None:
    if item.type == "string" and any(string.endswith(b"\0") for string in item.read().flat):
        return "strings that end in NUL"
    return item.type if item.dtype is None or item.type in dtypes.IN_ML_DTYPES else None


def write(inventory: Inventory, file: BinaryIO) -> None:
    if len(inventory.items) != 1:
        raise Error(f"An npy holds one array, not {len(inventory.items)}. Convert to .npz instead.")
    write_arrays(inventory, lambda name: contextlib.nullcontext(file))


def write_arrays(
    inventory: Inventory, opener: Callable[[str], contextlib.AbstractContextManager[IO[bytes]]]
) -> None:
    forms = entries.text_forms(inventory)
    for name, item in inventory.items.items():
        with opener(name) as file:
            npy.write_array(file, _plain(item.read(), forms.get(name, "S0")), allow_pickle=False)


def _plain(array: Tensor, form: str) -> Tensor:
    """Give strings a fixed width, the only form of theirs that needs no pickle."""
    if array.dtype != dtypes.STRING:
        return array
    return entries.as_text(array, "U0" if form in ("O", "T") else form)
