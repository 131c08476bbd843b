"""safetensors: a header's size, the header as JSON, and then the tensors, raw and end to end.

The library is not used, since it writes only from memory and gives NumPy no bfloat16 or float8.
"""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from blobnet._formats import raw
from blobnet.base import dtypes
from blobnet.base.errors import damage
from blobnet.db.access import entries
from blobnet.db.drivers.minidb import MiniReader
from blobnet.db.records.inventory import Fault, Inventory, Item

_METADATA = "__metadata__"
_LARGEST_HEADER = 100_000_000
_TYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _TYPES.items()}


def read(path: Path, held: contextlib.ExitStack) -> Inventory:
    file = held.enter_context(MiniReader(str(path)))
    size = int.from_bytes(file.read(0, 8), "little")
    if size > min(file.capacity - 8, _LARGEST_HEADER):
        raise damage(file.path, "its header is cut short, or has a wrong size")
    try:
        header = json.loads(file.read(8, size))
        metadata = header.pop(_METADATA, None)
        items = {name: _item(file, 8 + size, name, **about) for name, about in header.items()}
        faults = list(_faults(file.capacity - 8 - size, header))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damage(file.path, f"its header is invalid ({error!r:.200})") from None
    facts = {"metadata": metadata} if metadata else {}
    for fault in faults:
        items.pop(fault.blob, None)
    return Inventory(file.path, "safetensors", items, facts=facts, faults=faults)


def _item(
    file: MiniReader,
    base: int,
    name: str,
    dtype: str,
    shape: list[int],
    data_offsets: list[int],
    **_: Any,
) -> Item:
    element = dtypes.named(_TYPES.get(dtype, ""))
    begin, end = data_offsets
    are_sizes = all(type(number) is int and number >= 0 for number in (begin, end, *shape))
    if not are_sizes or end < begin:
        raise ValueError(f"the shape or the place of {name!r} is impossible")
    if element is None:
        return Item.odd(name, file.path, f"{dtype:.40}", tuple(shape), end - begin)
    if end - begin != math.prod(shape) * element.itemsize:
        raise ValueError(f"the shape of {name!r} does not fit its bytes")
    np.broadcast_to(False, shape)  # Raises if no array can have this shape.
    return raw.item(file, name, base + begin, element, tuple(shape))


def _faults(size: int, header: dict[str, Any]) -> Iterator[Fault]:
    reached = 0
    for (begin, end), name in sorted((about["data_offsets"], n) for n, about in header.items()):
        if begin != reached:
            raise ValueError(f"{name!r} overlaps another tensor, or follows a gap")
        if (reached := end) > size:
            yield Fault(name, "the file is cut short before its end")
    if reached < size:
        yield Fault(None, "bytes follow its last tensor")


def refusal(name: str, item: Item) -> str | None:
    if name == _METADATA or name.encode(errors="replace").decode() != name:
        return "its name"
    return None if item.type in _CODES and item.shape is not None else item.type


def _implied_metadata(inventory: Inventory) -> dict[str, str] | None:
    """transformers asks a file which framework's tensors it holds."""
    kinds = {node[0] for _, node in entries.nodes_of(inventory) if isinstance(node, list)}
    return {"format": "pt"} if "torch" in kinds else None


def write(inventory: Inventory, file: BinaryIO) -> None:
    header: dict[str, Any] = dict.fromkeys(items := inventory.items)
    # The widest first, so that every tensor is aligned for those who map the file.
    order, end = sorted(items, key=lambda name: -np.dtype(items[name].dtype).itemsize), 0
    for name in order:
        item = items[name]
        offsets = [end, end := end + (item.size or 0)]
        header[name] = {"dtype": _CODES[item.type], "shape": item.shape, "data_offsets": offsets}
    if metadata := inventory.facts.get("metadata") or _implied_metadata(inventory):
        header = {_METADATA: metadata} | header
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in order:
        file.write(np.ravel(items[name].read()).view(np.uint8).data)
