"""file:// as a store. obstore's own neither syncs, nor puts conditionally, nor drops folders."""

import contextlib
import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError

from blobnet.db.drivers import filesystem, locks, shards
from blobnet.db.drivers.base import Buffer
from blobnet.db.drivers.objects.failures import ChangedError


class Disk:
    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, method: str) -> Any:
        return getattr(self._client, method)

    def put(
        self, key: str, data: Buffer, *, mode: str | Mapping[str, str] = "overwrite", **_: object
    ) -> None:
        path = f"/{key}"
        filesystem.make_folders(os.path.dirname(path))
        if mode == "overwrite":
            # In place: a kill would leave obstore's temporary file, which no listing shows.
            with open(path, "wb") as file:
                file.write(data)
        elif isinstance(mode, str):
            self._create(key, data)
        else:
            self._replace(key, data, mode["e_tag"])
        _sync(path)

    def _create(self, key: str, data: Buffer) -> None:
        try:
            self._client.put(key, data, mode="create")
        except BaseError:
            # That takes a hard link, which some file systems lack. Any other fault comes again.
            self._replace(key, data, None)

    def _replace(self, key: str, data: Buffer, e_tag: str | None) -> None:
        """Where the file system has no locks, this is safe for only one writer."""
        with locks.Lock(os.path.dirname(f"/{key}"), os.O_RDONLY) as folder:
            folder.take(wait=True)
            if (self._client.head(key)["e_tag"] if os.path.exists(f"/{key}") else None) != e_tag:
                raise ChangedError(errno.ENOENT, "it has been replaced")
            self._client.put(key, data, use_multipart=False)

    def copy(self, key: str, target: str) -> None:
        filesystem.make_folders(os.path.dirname(f"/{target}"))
        try:
            self._client.copy(key, target)
        except BaseError:
            # That too takes a hard link.
            self._client.put(target, Path("/", key))
        _sync(f"/{target}")

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"/{key}")
        for folder in {os.path.dirname(f"/{key}") for key in keys}:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
                if shards.MEMBER.fullmatch(os.path.basename(folder)):
                    os.rmdir(os.path.dirname(folder))


def _sync(path: str) -> None:
    filesystem.current.sync(path)
    filesystem.current.sync(os.path.dirname(path))
