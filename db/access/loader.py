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
    """Load a checkpoint, and verify every byte that is returned.

    Formats that have no checksums, such as safetensors, are checked for their structure only.

    Args:
        path: A checkpoint, a run's folder (meaning its newest step), a Hugging Face folder, or a
            safetensors, NumPy, PyTorch or Paddle file. The format is detected.
        names: Read only these entries. Name a nested one by its keys, joined by "/" or in a tuple.
            A name may also be a submodule's prefix, or a glob such as `"model/*.bias"`.
        into: A state to fill in place, or a workspace to take the blobs. It is left unchanged if
            the checkpoint is damaged or does not match. Immutable values, such as numbers and JAX
            arrays, are replaced in their containers.
        strict: If false, load what matches `into` and `names`, and warn about the rest.
        db_type: The storage format, as for `save`. By default it is detected.
        group: Ranks that all make this call, and then fail together. Without it, no rank waits for
            another.
        rename: A mapping from prefixes of stored names to new ones, or a function from a "/"-joined
            name to its new one. None in place of a new name leaves the entry out.

    Returns:
        The saved state, with its original nesting. With `into`, that object, filled; or its
        replacement, if it is immutable.

    Raises:
        FileNotFoundError: There is no checkpoint at `path`.
        CorruptDBError: The checkpoint is damaged.
        Error: It does not match `into` or `names`, or its format cannot be read.

    Example:
        ```python
        import blobnet, numpy as np

        blobnet.save("weights.minidb", {"model": {"w": np.ones(3), "b": np.ones(1)}})
        part = blobnet.load("weights.minidb", names=["model/w"])  # reads only that entry

        state = {"model": {"w": np.zeros(3), "b": np.zeros(1)}}
        blobnet.load("weights.minidb", into=state)  # fills the arrays in place
        assert state["model"]["w"].tolist() == [1, 1, 1]
        ```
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
    """The named tuple that `blobnet.verify` returns if it finds no damage.

    Attributes:
        location: The checkpoint that was checked.
        blobs: The number of stored entries.
        has_checksums: False for a format without checksums, such as Caffe2's or safetensors. Then
            only the structure was checked, and changed values would go unnoticed.
    """

    location: str
    blobs: int
    # False for a db of Caffe2's, or a format such as safetensors, whose structure alone is checked.
    has_checksums: bool

    def __str__(self) -> str:
        checks = "every checksum matches" if self.has_checksums else _NO_CHECKSUMS
        return f"{self.location}: {self.blobs} blobs; {checks}"


_NO_CHECKSUMS = "its structure is whole, but it has no checksums, so changed values would pass"


def verify(path: Location, *, db_type: str | None = None) -> Verified:
    """Check a whole checkpoint for damage, holding only a few chunks in memory at a time.

    Args:
        path: Anything that `load` accepts.
        db_type: The storage format, as for `save`. By default it is detected.

    Returns:
        A `Verified` tuple of `location`, `blobs` and `has_checksums`, which prints as a summary.

    Raises:
        FileNotFoundError: There is no checkpoint at `path`.
        CorruptDBError: The checkpoint is damaged.
        Error: Its format cannot be read.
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
