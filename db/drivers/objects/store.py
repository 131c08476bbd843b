"""The calls that go to obstore, by URL. It hangs after a `fork`, so a child uses a helper."""

import errno
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import TypeAlias, cast

from blobnet.db.drivers.base import Buffer
from blobnet.db.drivers.helper import Helper
from blobnet.db.drivers.objects.buckets import split
from blobnet.db.drivers.objects.failures import ChangedError, translating

_SHORT_RANGE = re.compile(r"Requested (\d+)\.\.\d+, got \1\.\.(\d+)")
# Such a tag, as a proxy that compresses gives, never satisfies If-Match.
_WEAK = "W/"

# An object's `e_tag` and `version`, or whichever of them the store gives.
Version: TypeAlias = dict[str, str]


class Store:
    """Methods raise `FileNotFoundError` or `StoreError`. obstore has already retried by then."""

    @translating
    def get(self, url: str) -> tuple[bytes, Version]:
        bucket, key = split(url)
        answer = bucket.get(key)
        version = {name: answer.meta[name] for name in ("e_tag", "version") if answer.meta[name]}
        return bytes(answer.bytes()), {} if version.get("e_tag", "").startswith(_WEAK) else version

    @translating
    def get_range(self, url: str, start: int, size: int, e_tag: str | None = None) -> Buffer:
        """Give at most `size` bytes. Raises `EOFError` past the end."""
        bucket, key = split(url)
        is_strong = e_tag and not e_tag.startswith(_WEAK)
        end, condition = start + size, {"if_match": e_tag} if is_strong else {}
        while True:
            try:
                answer = bucket.get(key, options={"range": (start, end), **condition})
            except Exception as error:
                # obstore refuses a shorter range than it asked for, so ask for what was offered.
                offered = _SHORT_RANGE.search(str(error))
                if offered is None or not start < int(offered[2]) < end:
                    raise
                end = int(offered[2])
            else:
                found = answer.meta["e_tag"]
                if e_tag and found and found.removeprefix(_WEAK) != e_tag.removeprefix(_WEAK):
                    raise ChangedError(errno.ENOENT, "it has been replaced")
                return cast(Buffer, answer.bytes())

    @translating
    def head(self, url: str) -> tuple[int, str | None]:
        """Give an object's size and its tag."""
        bucket, key = split(url)
        if not key:
            raise FileNotFoundError
        about = bucket.head(key)
        return about["size"], about["e_tag"]

    @translating
    def put(self, url: str, data: Buffer) -> None:
        """Put an object that nothing refers to yet."""
        bucket, key = split(url)
        bucket.put(key, data, use_multipart=False)

    @translating
    def put_over(self, url: str, data: bytes, old: Version | None) -> None:
        """Put, or raise `ChangedError` if `old` is not there. Some stores cannot tell, and put."""
        bucket, key = split(url)
        try:
            bucket.put(key, data, mode="create" if old is None else old or "overwrite")
        except Exception as error:
            if not isinstance(error, NotImplementedError) and "status code: 501" not in str(error):
                raise
            bucket.put(key, data, use_multipart=False)

    @translating
    def copy(self, url: str, target: str) -> None:
        bucket, key = split(url)
        bucket.copy(key, split(target)[1])

    @translating
    def delete(self, folder: str, names: Sequence[str]) -> None:
        bucket, prefix = split(folder)
        if names:
            bucket.delete([f"{prefix}/{name}" for name in names])

    @translating
    def is_web_server(self, url: str) -> bool:
        """Tell whether the store is plain HTTP, which may well have no listings."""
        return type(split(url)[0]).__name__ == "HTTPStore"

    def keys(self, folder: str) -> list[str]:
        """Give the names of all objects under a folder, at any depth."""
        return list(self.tags(folder))

    @translating
    def tags(self, folder: str) -> dict[str, str | None]:
        """As `keys`, with the tag of each. That changes whenever the object does."""
        bucket, prefix = split(folder)
        listed = (about for page in bucket.list(prefix, chunk_size=1000) for about in page)
        # Consoles mark a folder with an empty object of the folder's own name.
        objects = (about for about in listed if about["path"] != prefix)
        return {about["path"].removeprefix(f"{prefix}/"): about["e_tag"] for about in objects}

    @translating
    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """Give the names of the objects, and of the folders, directly in a folder."""
        bucket, prefix = split(folder)
        found = bucket.list_with_delimiter(prefix)
        objects = [os.path.basename(o["path"]) for o in found["objects"] if o["path"] != prefix]
        return objects, list(map(os.path.basename, found["common_prefixes"]))


def current() -> Store:
    global _helper
    if not _threads_are_lost:
        return Store()
    with _starting:
        if _helper is None or not _helper.is_alive:
            _helper = Helper(Store)
        return cast(Store, _helper)


def exists(url: str) -> bool:
    try:
        current().head(url)
    except FileNotFoundError:
        return False
    return True


def _after_fork() -> None:
    global _threads_are_lost, _helper, _starting
    _threads_are_lost, _helper, _starting = "obstore" in sys.modules, None, threading.Lock()


_threads_are_lost = False
_helper: Helper | None = None
_starting = threading.Lock()
os.register_at_fork(after_in_child=_after_fork)
