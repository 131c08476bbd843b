"""Which keys under a location are a db's, and the order in which they may come and go.

Parts are without a manifest only while an upload or a deletion is under way, and for that long a
mark lies beside them. So parts with the mark are litter, and parts with neither are a damaged db.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterator

from blobnet.base.errors import CorruptDBError, Error, StoreError, damage
from blobnet.db.drivers import shards
from blobnet.db.drivers.objects import buckets, manifest, store

PART = re.compile(r"[0-9a-f]{16}-\d{5,}\.part")
# A db exists for as long as one of these does. The last is in a copy of a folder of shards.
COMMITS = (manifest.NAME, f"{shards.MANIFEST}/{manifest.NAME}", shards.MANIFEST)
MARK = "unfinished"

_MEMBER = shards.MEMBER.pattern
_OURS = re.compile(rf"{_MEMBER}|({_MEMBER}/)?({re.escape(manifest.NAME)}|{PART.pattern})")

# For each location that this process is saving to, the keys that were there at the start.
_replaced: dict[str, list[str]] = {}
# Those of these locations that have the mark.
_marked: set[str] = set()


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
    keys, has_mark = _listed(location, "save to")
    # Not over a db, even a damaged one, which a kill would then turn into litter.
    if not keys and not _is_member(location):
        mark(location)
        has_mark = True
    _replaced[location] = keys
    if has_mark:
        _marked.add(location)
    try:
        yield keys
    finally:
        _replaced.pop(location, None)
        if location in _marked:
            _marked.discard(location)
            with contextlib.suppress(StoreError, FileNotFoundError):
                if is_committed(location) or store.current().keys(location) == [MARK]:
                    unmark(location)


def mark(location: str) -> None:
    store.current().put(f"{location}/{MARK}", b"")


def unmark(location: str) -> None:
    store.current().delete(location, [MARK])


def is_marked(location: str) -> bool:
    return store.exists(f"{location}/{MARK}")


def is_committed(location: str) -> bool:
    return any(store.exists(f"{location}/{key}") for key in COMMITS)


def orphans(location: str) -> list[str]:
    """Give the keys of a db that has lost its manifest; none if there is no such db."""
    if _is_member(location):
        return []
    # First without depth, since a wrong location may be the top of a whole bucket.
    objects, folders = store.current().children(location)
    if MARK in objects or not any(map(_OURS.fullmatch, objects + folders)):
        return []
    keys = store.current().keys(location)
    return list(filter(_OURS.fullmatch, keys)) if {MARK, *COMMITS}.isdisjoint(keys) else []


def lost_manifest(location: str) -> CorruptDBError:
    return damage(location, "its parts are there, but its manifest is missing")


def _is_member(location: str) -> bool:
    """The files of a sharded checkpoint go by the mark of their folder."""
    return bool(shards.MEMBER.fullmatch(os.path.basename(location)))


def keys_of(location: str, action: str) -> list[str]:
    """Give the keys under a location, or refuse it if one of them is not a db's."""
    return _replaced[location] if location in _replaced else _listed(location, action)[0]


def _listed(location: str, action: str) -> tuple[list[str], bool]:
    """Give the keys but for the mark, and whether that is there."""
    found = store.current().keys(location)
    keys = [key for key in found if key != MARK]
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
    return keys, MARK in found


def delete(location: str) -> None:
    """Remove a db, or litter, so that what a kill leaves of it is litter."""
    if keys := keys_of(location, "delete"):
        mark(location)
    is_gone = remove(location, keys)
    if location in _replaced:
        # The new db's parts are there, and need the mark until their commit.
        _marked.add(location)
    elif is_gone:
        with contextlib.suppress(StoreError, FileNotFoundError):
            unmark(location)


def remove(location: str, keys: Collection[str]) -> bool:
    """Remove the commits first, so that no db is seen in part. Gives False if any rest is left."""
    store.current().delete(location, [key for key in keys if key in COMMITS])
    with contextlib.suppress(StoreError, FileNotFoundError):
        store.current().delete(location, [key for key in keys if key not in COMMITS])
        return True
    return False
