"""Which keys under a location are a db's, and the order in which they may be removed."""

import contextlib
import re
from collections.abc import Collection, Iterator

from blobnet.db.drivers import shards
from blobnet.db.drivers.objects import buckets, manifest, store
from blobnet.db.errors import Error, StoreError

PART = re.compile(r"[0-9a-f]{16}-\d{5,}\.part")
# A db exists for as long as one of these does. The last is in a copy of a folder of shards.
COMMITS = (manifest.NAME, f"{shards.MANIFEST}/{manifest.NAME}", shards.MANIFEST)

_MEMBER = shards.MEMBER.pattern
_OURS = re.compile(rf"{_MEMBER}|({_MEMBER}/)?({re.escape(manifest.NAME)}|{PART.pattern})")

# For each location that this process is saving to, the keys that were there at the start.
_replaced: dict[str, list[str]] = {}


@contextlib.contextmanager
def replacing(location: str) -> Iterator[list[str]]:
    """Give the keys that a save finds. Until it ends, `keys_of` leaves out those that it adds.

    A rollback moves the old step aside just before the commit, and must not take the new one along.
    """
    if not buckets.key_in(location):
        raise Error(f"Cannot save to {location}: it is a whole bucket. Add a name for the db.")
    if store.exists(location):
        raise Error(
            f"Cannot save to {location}: it is a plain object, which a db of parts cannot replace "
            "atomically. Choose another location, or delete it."
        )
    _replaced[location] = keys = _listed(location, "save to")
    try:
        yield keys
    finally:
        _replaced.pop(location, None)


def keys_of(location: str, action: str) -> list[str]:
    """Give the keys under a location, or refuse it if one of them is not a db's."""
    return _replaced[location] if location in _replaced else _listed(location, action)


def _listed(location: str, action: str) -> list[str]:
    keys = store.current().keys(location)
    strangers = [key for key in keys if not _OURS.fullmatch(key)]
    # Other programs use that name too.
    if keys == [manifest.NAME]:
        data, _ = store.current().get(f"{location}/{manifest.NAME}")
        strangers = [] if data.startswith(manifest.START) else keys
    if strangers:
        raise Error(
            f"Cannot {action} {location}: it holds {min(strangers)!r}, which is not part of a db. "
            "Choose another location, or move that away."
        )
    return keys


def remove(location: str, keys: Collection[str]) -> None:
    """Remove the commits first, so that no db is seen in part. A later save removes any rest."""
    store.current().delete(location, [key for key in keys if key in COMMITS])
    with contextlib.suppress(StoreError, FileNotFoundError):
        store.current().delete(location, [key for key in keys if key not in COMMITS])
