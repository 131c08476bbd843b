"""Shards as an inventory. It needs no other rank, and opens only the parts that are wanted."""

import collections
import contextlib
import functools
from collections.abc import Iterator, KeysView
from typing import Any

import numpy as np

from blobnet.base import dtypes, regions
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, damage
from blobnet.base.regions import Region
from blobnet.db import drivers
from blobnet.db.drivers.base import Reader
from blobnet.db.records import catalog
from blobnet.db.records.db_reader import Load
from blobnet.db.records.inventory import Inventory, Item, Task
from blobnet.db.shards import table
from blobnet.db.shards.parts import Parts, Survey
from blobnet.db.shards.table import ShardedBlob, Table


class Shards(Inventory):
    """The manifest describes the blobs. A part is indexed when one of its pieces is first read."""

    is_foreign = False

    def __init__(self, manifest: Reader, location: str, survey: Survey | None = None) -> None:
        loaded = Load(manifest, location)
        if not loaded.sealed or "ranks" not in loaded.notes:
            raise damage(location, "its manifest is cut short, or is some other file")
        self.table = Table.from_bytes(loaded.blobs.get(table.BLOB), location)
        self._manifest, self.is_remote = manifest, manifest.is_remote
        self._parts = Parts(location, survey)
        super().__init__(location, drivers.SHARDS, has_checksums=True)
        self.notes, self.faults = loaded.notes, self._parts.faults

    @functools.cached_property
    def items(self) -> dict[str, Item]:  # type: ignore[override]
        return {name: self._item(name, entry) for name, entry in self.table.entries.items()}

    def _names(self) -> KeysView[str]:
        return self.table.entries.keys()

    def close(self) -> None:
        self._parts.close()

    def pin(self) -> None:
        for part in [] if self.is_remote else list(self.table.parts)[: self._parts.most_open]:
            # Damage to one part must not keep the others from being read.
            with contextlib.suppress(CorruptDBError):
                self._parts.open(part)
        if not self.is_remote and self.is_replaced():
            raise damage(self.location, "it was replaced as it was opened")

    def is_replaced(self) -> bool:
        return catalog.is_replaced(self._manifest, self._parts.folder)

    def _item(self, name: str, entry: ShardedBlob) -> Item:
        kind, pieces = entry
        if kind.shape is None:
            return Item(kind.type, None, None, lambda: self._parts.base(name, kind, *pieces).read())
        reads = functools.partial(self._reads, name, entry)
        return Item.in_parts(kind.dtype or dtypes.STRING, kind.shape, reads, self.is_remote)

    def _reads(
        self, name: str, entry: ShardedBlob, region: Region, out: Tensor | None
    ) -> Iterator[Task]:
        for piece in entry.pieces:
            if shared := regions.meet(region, piece.box):
                target = None if out is None else out[regions.as_index(shared[0])]
                yield from self._parts.reads(name, entry.kind, piece, shared[1], target)

    def _loading(self, names: list[str], blobs: dict[str, Any]) -> Iterator[Task]:
        """A part gives the tensors that it holds whole in one pass, which needs no index."""
        by_part: dict[str, set[str]] = collections.defaultdict(set)
        rest = []
        for name in names:
            kind, pieces = self.table.entries[name]
            is_whole = len(pieces) == 1 and kind.shape is not None and not pieces[0].patches
            by_part[pieces[0].part].add(name) if is_whole else rest.append(name)

        def load(part: str, wanted: set[str]) -> None:
            found = self._parts.open(part).load(wanted.__contains__).blobs
            for name in wanted:
                blobs[name], entry = found.get(name), self.table.entries[name]
                is_array = isinstance(blob := blobs[name], np.ndarray)
                if not is_array or (blob.dtype, blob.shape) != (
                    dtypes.named(entry.kind.type),
                    entry.kind.shape,
                ):
                    raise self._parts.not_as_listed(name, part)

        yield from (functools.partial(load, *each) for each in by_part.items())
        yield from super()._loading(rest, blobs)
