"""Reads pieces from the parts in a folder, and patches them."""

import contextlib
import functools
import resource
from collections.abc import Callable, Iterator

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, MissingDBError, damage
from blobnet.base.regions import Region
from blobnet.db import drivers, locations
from blobnet.db.drivers import atomic, foreign_files
from blobnet.db.drivers.base import Reader
from blobnet.db.format.wire import MalformedError
from blobnet.db.records.catalog import Db
from blobnet.db.records.inventory import Fault, Inventory, Item, Task, allocate
from blobnet.db.shards import patches
from blobnet.db.shards.table import Kind, Patch, Piece

# Gives what is left of a damaged part.
Survey = Callable[[str, CorruptDBError], Inventory]


class Parts:
    """A part is opened when it is first wanted. Without a `survey`, damage to it is raised."""

    def __init__(self, location: str, survey: Survey | None = None) -> None:
        self._location, self._survey = location, survey
        self.folder = locations.absolute(location)
        self.faults: list[Fault] = []
        # A checkpoint may have more parts than a process may have open files.
        self.most_open = max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self.open = functools.lru_cache(self.most_open)(self._open)

    def close(self) -> None:
        self.open.cache_clear()

    def base(self, name: str, kind: Kind, piece: Piece) -> Item:
        """Give a piece as it was before its patches."""
        item = self.open(piece.part).items.get(name)
        if item is None or (item.type, item.shape or ()) != (kind.item_type, piece.box.shape):
            raise self.not_as_listed(name, piece.part)
        return item

    def patch(self, name: str, kind: Kind, piece: Piece, patch: Patch) -> patches.Rows:
        assert kind.dtype is not None
        item = self.open(patch.part).items.get(patches.record_name(name, piece.box))
        if item is None or item.type != "uint8" or len(item.shape or ()) != 1:
            raise self.not_as_listed(name, patch.part)
        data = allocate(item.shape or (), np.dtype(np.uint8))
        try:
            for task in item.tasks(out=data):
                task()
            return patches.Rows.decode(data, patch.rows, kind.dtype, piece.box.shape)
        except MalformedError:
            raise self.not_as_listed(name, patch.part) from None
        except CorruptDBError as error:
            cause = f"its patch in {patch.part} is damaged ({Fault.of(error).cause})"
            raise damage(self._location, cause, name) from None

    def reads(
        self, name: str, kind: Kind, piece: Piece, region: Region, out: Tensor | None
    ) -> Iterator[Task]:
        """As `Reads`, for a piece. Its patches must follow it in order, and so are one task."""
        base = self.base(name, kind, piece)

        def read_and_patch() -> None:
            for task in base.tasks(region, out):
                task()
            for patch in piece.patches:
                rows = self.patch(name, kind, piece, patch)
                if out is not None:
                    rows.apply(piece.box.shape, region, out)

        # Opened here, where one thread at a time does it.
        for patch in piece.patches:
            self.open(patch.part)
        yield from [read_and_patch] if piece.patches else base.tasks(region, out)

    def not_as_listed(self, name: str, part: str) -> CorruptDBError:
        return damage(self._location, f"{part} does not hold what the manifest says", name)

    def _open(self, part: str) -> Inventory:
        location, reader = self._reader(part)
        found: Inventory = Db(reader, location, "minidb")
        try:
            found = found.having(found.items, found.notes) if self._survey else found
            stated = found.notes.get("part")
        except CorruptDBError as error:
            with contextlib.suppress(CorruptDBError):
                foreign_files.refuse_contents(location, reader)
            if self._survey is None:
                raise
            found = self._survey(location, error)
            self.faults.append(Fault(None, f"its {part} is damaged"))
            stated = found.notes.get("part")
        if stated != part:
            raise damage(self._location, f"its {part} is not the one that was saved")
        return found

    def _reader(self, part: str) -> tuple[str, Reader]:
        # Twice, since a commit that cannot exchange folders may move this one aside at any moment.
        for _ in range(2):
            location = f"{atomic.current(self.folder)}/{part}"
            with contextlib.suppress(MissingDBError), drivers.explaining("open", location):
                return location, drivers.at(location, "minidb").open(location)
        raise damage(self.folder, f"its {part} is missing")
