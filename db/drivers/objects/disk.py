"""file:// as a store. obstore's own neither syncs, nor puts conditionally, nor drops folders."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Mapping, Sequence
from typing import Any

from blobnet.db.drivers import filesystem, shards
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
            self._client.put(key, data, mode=mode)
        else:
            self._replace(key, data, mode["e_tag"])
        _sync(path)

    def _replace(self, key: str, data: Buffer, e_tag: str) -> None:
        folder = os.open(os.path.dirname(f"/{key}"), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if self._client.head(key)["e_tag"] != e_tag:
                raise ChangedError(errno.ENOENT, "it has been replaced")
            self._client.put(key, data, use_multipart=False)
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)
            os.close(folder)

    def copy(self, key: str, target: str) -> None:
        filesystem.make_folders(os.path.dirname(f"/{target}"))
        self._client.copy(key, target)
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
