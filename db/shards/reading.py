"""Shards as an inventory. It needs no other rank, and opens only the parts that are wanted."""

import collections
import contextlib
import functools
import resource
from collections.abc import Callable, Iterator, KeysView
from typing import Any

import numpy as np

from blobnet.db import drivers, dtypes, locations, regions
from blobnet.db.drivers import staging, strangers
from blobnet.db.drivers.base import Reader
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import CorruptDBError, MissingDBError, damage
from blobnet.db.records import catalog
from blobnet.db.records.catalog import Db
from blobnet.db.records.inventory import Fault, Inventory, Item, Task
from blobnet.db.records.reading import Load
from blobnet.db.regions import Region
from blobnet.db.shards import table
from blobnet.db.shards.table import Entry, Piece, Table


def open_part(folder: str, part: str) -> tuple[str, Reader]:
    # Twice, since a commit that cannot exchange folders may move this one aside at any moment.
    for _ in range(2):
        location = f"{staging.current(folder)}/{part}"
        with contextlib.suppress(MissingDBError), drivers.explaining("open", location):
            return location, drivers.at(location, "minidb").open(location)
    raise damage(folder, f"its {part} is missing")


class Shards(Inventory):
    """The manifest describes the blobs. A part is indexed when one of its pieces is first read.

    Args:
        survey: Gives what is left of a damaged part. Without it, the damage is raised.
    """

    is_foreign = False

    def __init__(
        self,
        manifest: Reader,
        location: str,
        survey: Callable[[str, CorruptDBError], Inventory] | None = None,
    ) -> None:
        loaded = Load(manifest, location)
        if not loaded.sealed or "ranks" not in loaded.notes:
            raise damage(location, "its manifest is cut short, or is some other file")
        self.table = Table.from_bytes(loaded.blobs.get(table.BLOB), location)
        self._manifest, self._survey, self.is_remote = manifest, survey, manifest.is_remote
        self._folder = locations.absolute(location)
        # A checkpoint may have more parts than a process may have open files.
        self._most_open = max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._part = functools.lru_cache(self._most_open)(self._open)
        super().__init__(location, drivers.SHARDS, has_checksums=True)
        self.notes = loaded.notes

    @functools.cached_property
    def items(self) -> dict[str, Item]:  # type: ignore[override]
        return {name: self._item(name, entry) for name, entry in self.table.entries.items()}

    def _names(self) -> KeysView[str]:
        return self.table.entries.keys()

    def close(self) -> None:
        self._part.cache_clear()

    def pin(self) -> None:
        for part in [] if self.is_remote else list(self.table.parts)[: self._most_open]:
            # Damage to one part must not keep the others from being read.
            with contextlib.suppress(CorruptDBError):
                self._part(part)
        if not self.is_remote and self.is_replaced():
            raise damage(self.location, "it was replaced as it was opened")

    def is_replaced(self) -> bool:
        return catalog.is_replaced(self._manifest, self._folder)

    def _open(self, part: str) -> Inventory:
        location, reader = open_part(self._folder, part)
        found: Inventory = Db(reader, location, "minidb")
        try:
            found = found.having(found.items, found.notes) if self._survey else found
            stated = found.notes.get("part")
        except CorruptDBError as error:
            with contextlib.suppress(CorruptDBError):
                strangers.refuse_contents(location, reader)
            if self._survey is None:
                raise
            found = self._survey(location, error)
            self.faults.append(Fault(None, f"its {part} is damaged"))
            stated = found.notes.get("part")
        if stated != part:
            raise damage(self.location, f"its {part} is not the one that was saved")
        return found

    def _item(self, name: str, entry: Entry) -> Item:
        if entry.kind.shape is None:
            return Item(
                entry.kind.type, None, None, lambda: self._piece(name, entry.pieces[0]).read()
            )
        reads = functools.partial(self._reads, name, entry)
        return Item.in_parts(
            entry.kind.dtype or dtypes.STRING, entry.kind.shape, reads, self.is_remote
        )

    def _reads(self, name: str, entry: Entry, region: Region, out: Tensor | None) -> Iterator[Task]:
        for piece in entry.pieces:
            if shared := regions.meet(region, piece.box):
                room = None if out is None else out[regions.as_index(shared[0])]
                yield from self._piece(name, piece).tasks(shared[1], room)

    def _piece(self, name: str, piece: Piece) -> Item:
        item = self._part(piece.part).items.get(name)
        if item is None or (item.type, item.shape or ()) != (
            self.items[name].type,
            piece.box.shape,
        ):
            raise self._not_as_listed(name, piece.part)
        return item

    def _not_as_listed(self, name: str, part: str) -> CorruptDBError:
        return damage(self.location, f"{part} does not hold what the manifest says", name)

    def _loading(self, names: list[str], blobs: dict[str, Any]) -> Iterator[Task]:
        """A part gives the tensors that it holds whole in one pass, which needs no index."""
        by_part: dict[str, set[str]] = collections.defaultdict(set)
        rest = []
        for name in names:
            entry = self.table.entries[name]
            is_whole = len(entry.pieces) == 1 and entry.kind.shape is not None
            by_part[entry.pieces[0].part].add(name) if is_whole else rest.append(name)

        def load(part: str, wanted: set[str]) -> None:
            found = self._part(part).load(wanted.__contains__).blobs
            for name in wanted:
                blobs[name], entry = found.get(name), self.table.entries[name]
                is_array = isinstance(blob := blobs[name], np.ndarray)
                if not is_array or (blob.dtype, blob.shape) != (
                    dtypes.named(entry.kind.type),
                    entry.kind.shape,
                ):
                    raise self._not_as_listed(name, part)

        yield from (functools.partial(load, *each) for each in by_part.items())
        yield from super()._loading(rest, blobs)
