"""npy: one array of NumPy's. Nothing is ever pickled or unpickled."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

from numpy.lib import format as npy

from blobnet._cli.files import entries
from blobnet.db import drivers, dtypes
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import Error, damage
from blobnet.db.inspection.inventory import Inventory, Item

Opener = Callable[[], IO[bytes]]


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    return inventory_of(path, "npy", {path.stem: (lambda: path.open("rb"), path.stat().st_size)})


def inventory_of(path: Path, format: str, files: dict[str, tuple[Opener, int]]) -> Inventory:
    """`files` has, by an array's name, the way to open its npy, and that one's size."""
    inventory, tree = Inventory(str(path), format, {}), ["dict"]
    for name, (opener, size) in files.items():
        inventory.items[name], node = _described(str(path), name, opener, size)
        tree += name, node
    if any(node[0] == "text" for node in tree[2::2]):
        inventory.notes["tree"] = [tree]
    return inventory


def _described(location: str, name: str, opener: Opener, size: int) -> tuple[Item, Any]:
    with blaming(location, name), opener() as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        claimed = math.prod(shape) * dtype.itemsize
        if (not dtype.hasobject and claimed != size - file.tell()) or min(shape, default=0) < 0:
            raise damage(location, "it is cut short, or does not fit its header", name)
    stored = dtypes.stored_as(dtype) if dtype.itemsize and not dtype.hasobject else None

    def read_array() -> Tensor:
        if dtype.hasobject:
            raise Error(
                f"Cannot read {name!r} from {location}: it is pickled, and could run code. "
                "Save it as numbers or as text."
            )
        with blaming(location, name), opener() as file:
            array = npy.read_array(file, allow_pickle=False)
        if stored is None:
            return array
        return dtypes.as_strings(array) if dtype.kind in "SU" else array.astype(stored, copy=False)

    if stored is None:
        return Item("pickle" if dtype.hasobject else dtype.str, shape, claimed, read_array), [
            "blob",
            name,
        ]
    node = ["text", name, dtype.str[1:]] if dtype.kind in "SU" else ["blob", name]
    return Item.tensor(stored, shape, read_array), node


@contextlib.contextmanager
def blaming(location: str, name: str | None = None) -> Iterator[None]:
    try:
        with drivers.explaining("read", location):
            yield
    except Error:
        raise
    # zipfile raises `RuntimeError` for flags that it does not know.
    except (
        EOFError,
        RuntimeError,
        SyntaxError,
        TypeError,
        ValueError,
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
