"""Atomic commit: a db is written in a hidden folder beside its target, then moved into place."""

import contextlib
import errno
import os
import re
from typing import Self

from blobnet.db import locations
from blobnet.db.drivers import filesystem, permissions
from blobnet.db.drivers.locks import Lock

_STAGE = re.compile(r"\.blobnet-[0-9a-f]{16}\.tmp")
_SET_ASIDE = re.compile(r"\.(.+)\.blobnet-old", re.DOTALL)


class Stage:
    """A hidden folder, locked for as long as its writer lives. `path` is an unused name in it."""

    def __init__(self, parent: str, *, is_private: bool = False) -> None:
        while True:
            self._folder = os.path.join(parent, f".blobnet-{os.urandom(8).hex()}.tmp")
            os.mkdir(self._folder, 0o700 if is_private else 0o777)
            try:
                self._lock = _lock_of(self._folder)
            except FileNotFoundError:
                continue
            except OSError:
                filesystem.current.remove(self._folder)
                raise
            self._lock.take(wait=True)
            # Until it was locked, another writer could take it for a dead one's and remove it.
            if os.fstat(self._lock.descriptor).st_nlink:
                break
        self.path = os.path.join(self._folder, "db")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        # Unlocked first, since NFS cannot remove a folder that holds an open file.
        self._lock.close()
        filesystem.current.remove(self._folder)

    def publish(self, target: str) -> None:
        """Move the finished db to `target`. After a crash, the old db or the new is there."""
        fs = filesystem.current
        permissions.inherit(self.path, current(target))
        filesystem.sync_tree(self.path)
        if not os.path.lexists(target) or not any(map(os.path.isdir, (self.path, target))):
            fs.rename(self.path, target)
        elif not fs.exchange(self.path, target):
            self.take(_aside(target))
            fs.rename(target, _aside(target))
            try:
                fs.rename(self.path, target)
            except OSError:
                fs.rename(_aside(target), target)
                raise
        fs.sync(os.path.dirname(target))
        self.take(_aside(target))

    def take(self, path: str) -> None:
        """Move `path`, if it exists, into the stage, with which it will be removed."""
        if os.path.lexists(path):
            filesystem.current.rename(path, os.path.join(self._folder, os.urandom(8).hex()))


def _lock_of(stage: str) -> Lock:
    return Lock(os.path.join(stage, "lock"), os.O_RDWR | os.O_CREAT)


def clear_dead_stages(parent: str) -> None:
    for name in filter(_STAGE.fullmatch, os.listdir(parent)):
        stage = os.path.join(parent, name)
        # It may be a live writer's, another user's, or already gone.
        with contextlib.suppress(OSError), _lock_of(stage) as lock:
            if lock.take(wait=False):
                filesystem.current.remove(stage)


def _aside(path: str) -> str:
    parent, name = os.path.split(path.rstrip("/"))
    return os.path.join(parent, f".{name}.blobnet-old")


def current(path: str) -> str:
    """Give `path`, or the old db while a commit that cannot exchange folders has set it aside."""
    return _aside(path) if not os.path.exists(path) and os.path.exists(_aside(path)) else path


def listing(folder: str) -> list[str]:
    """Give a folder's names as readers should see them."""
    names = (name for name in os.listdir(folder) if not _STAGE.fullmatch(name))
    return sorted({aside[1] if (aside := _SET_ASIDE.fullmatch(name)) else name for name in names})


def delete(path: str) -> None:
    parent = os.path.dirname(locations.absolute(path))
    with Stage(parent) as stage:
        stage.take(_aside(path))
        stage.take(path)
        # Or a power cut could bring the name back with half of its files gone.
        filesystem.current.sync(parent)


def write_atomically(path: str, data: bytes) -> None:
    """Write a whole file, leaving any old one as it was on failure."""
    target = os.path.realpath(path)
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    with Stage(os.path.dirname(target), is_private=permissions.is_private(target)) as stage:
        with open(stage.path, "wb") as file:
            file.write(data)
        stage.publish(target)
