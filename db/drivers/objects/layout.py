"""Which keys under a location are a db's, and the order in which they may be removed."""

import contextlib
import re
from collections.abc import Collection

from blobnet.db.drivers import shards
from blobnet.db.drivers.objects import manifest, store
from blobnet.db.errors import Error, StoreError

PART = re.compile(r"[0-9a-f]{16}-\d{5,}\.part")
# A db exists for as long as one of these does. The last is in a copy of a folder of shards.
COMMITS = (manifest.NAME, f"{shards.MANIFEST}/{manifest.NAME}", shards.MANIFEST)

_MEMBER = shards.MEMBER.pattern
_OURS = re.compile(rf"{_MEMBER}|({_MEMBER}/)?({re.escape(manifest.NAME)}|{PART.pattern})")


def own_keys(location: str, action: str) -> list[str]:
    """Give the keys under a location, or refuse it if one of them is not a db's."""
    keys = store.current().keys(location)
    if strangers := [key for key in keys if not _OURS.fullmatch(key)]:
        raise Error(
            f"Cannot {action} {location}: it holds {min(strangers)!r}, which is not part of a db. "
            "Choose another location, or move that away."
        )
    return keys


def refuse_plain_object(location: str) -> None:
    if store.exists(location):
        raise Error(
            f"Cannot save to {location}: it is a plain object, which a db of parts cannot replace "
            "atomically. Choose another location, or delete it."
        )


def remove(location: str, keys: Collection[str]) -> None:
    """Remove the commits first, so that no db is seen in part. A later save removes any rest."""
    store.current().delete(location, [key for key in keys if key in COMMITS])
    with contextlib.suppress(StoreError):
        store.current().delete(location, [key for key in keys if key not in COMMITS])
