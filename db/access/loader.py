"""`load` and `verify`."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from blobnet.db import locations, storage
from blobnet.db.access.by_format import open_any
from blobnet.db.locations import Location
from blobnet.db.ranks import jobs
from blobnet.db.ranks.groups import ALONE, Communicator
from blobnet.db.records.inventory import Inventory
from blobnet.db.state import trees
from blobnet.db.state.selection import Rename, Selection
from blobnet.db.storage.requests import Ready, Request


def load(
    path: Location,
    *,
    names: Iterable[Any] | None = None,
    into: Any = None,
    strict: bool = True,
    db_type: str | None = None,
    group: Communicator | None = None,
    rename: Rename | None = None,
) -> Any:
    """Load a state. Every byte that is returned has been checked, and damage changes nothing.

    Args:
        path: A db, a run's folder (its newest step), a Hugging Face folder, or a file of
            safetensors, NumPy, PyTorch or Paddle. The format is detected.
        names: Read only these entries. A nested one is named by its keys, joined by "/" or in a
            tuple. A name may also be a submodule's prefix, or a glob.
        into: A workspace that takes the blobs, or a state to fill in place, which is returned.
        strict: If false, load what fits `into` and `names`, and warn of the rest.
        db_type: The driver, which is otherwise told from what is at `path`.
        group: Ranks that all make this call, and then fail together. Without it, no rank waits
            for another.
        rename: Maps prefixes of stored names to new ones, or is a function from a joined name to
            its new one. None in place of a new name leaves the entry out.

    Returns:
        The saved state, with its nesting; or `into`, filled.

    Raises:
        CorruptDBError: The db is damaged.
        Error: It does not fit `into`, or is of a format that cannot be read.
    """

    def prepare() -> Ready:
        opener = functools.partial(open_any, locations.checked(path), db_type=db_type)
        selection = Selection.of(names, rename)
        request = Request(into, functools.partial(jobs.group_of, group), selection, strict)
        return storage.read(opener, request.prepare, held)

    together = ALONE if group is None else jobs.group_of(group)
    together.call_roll(f"loading {path}")
    with contextlib.ExitStack() as held:
        return together.each(prepare, "loading").finish(together)


class Verified(NamedTuple):
    """What `verify` found in a db that is whole, as far as can be told."""

    location: str
    blobs: int
    # False for a db of Caffe2's, or a format such as safetensors, whose structure alone is checked.
    has_checksums: bool

    def __str__(self) -> str:
        checks = "every checksum matches" if self.has_checksums else _NO_CHECKSUMS
        return f"{self.location}: {self.blobs} blobs; {checks}"


_NO_CHECKSUMS = "its structure is whole, but it has no checksums, so changed values would pass"


def verify(path: Location, *, db_type: str | None = None) -> Verified:
    """Read and check all that `load` would, holding only a few chunks at a time.

    Raises:
        CorruptDBError: It is damaged.
    """

    def check(inventory: Inventory, held: contextlib.ExitStack) -> Verified:
        inventory.verify()
        storage.refuse_part(inventory)
        with trees.checking(inventory.location):
            if "tree" in inventory.notes:
                trees.check(inventory.notes["tree"][0], inventory.named())
        return Verified(inventory.location, len(inventory.named()), inventory.has_checksums)

    with contextlib.ExitStack() as held:
        opener = functools.partial(open_any, locations.checked(path), db_type=db_type)
        return storage.read(opener, check, held)
