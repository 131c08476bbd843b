"""A file system that can lose power: what was not synced is then gone.

Killing a process leaves the page cache intact, so only this can reveal a missing sync.
"""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from blobnet.db.drivers import filesystem
from blobnet.db.drivers.filesystem import FileSystem


class PowerCut(BaseException):
    pass


class FailingPower(FileSystem):
    """Watches `root`, and stops at call number `calls`. Files are known by inode."""

    def __init__(self, root, calls, *, can_exchange=True):
        self._root, self._calls_left, self._can_exchange = Path(root), calls, can_exchange
        self._synced = {}
        # Held open, so that no inode's number is used again.
        self._held = []
        for path in [self._root, *self._root.rglob("*")]:
            self._note(path)

    def _inode(self, path):
        self._held.append(os.open(path, os.O_RDONLY))
        return os.stat(path).st_ino, os.path.isdir(path)

    def _note(self, path):
        path = Path(path)
        entries = path.is_dir() and {entry.name: self._inode(entry) for entry in path.iterdir()}
        self._synced[self._inode(path)] = entries if path.is_dir() else path.read_bytes()

    def _call(self, path):
        if self._root in (Path(path).absolute(), *Path(path).absolute().parents):
            self._calls_left -= 1
            if self._calls_left < 0:
                raise PowerCut

    def sync(self, path):
        self._call(path)
        self._note(path)

    def rename(self, source, target):
        self._call(source)
        super().rename(source, target)

    def exchange(self, first, second):
        self._call(first)
        return self._can_exchange and super().exchange(first, second)

    def remove(self, folder):
        self._call(folder)
        super().remove(folder)

    def survivors(self, target, *, names_ran_ahead):
        """Write out what the disk holds. A disk may also have kept names that nobody synced."""
        shutil.rmtree(target, ignore_errors=True)
        if names_ran_ahead:
            for folder in [self._root, *filter(Path.is_dir, self._root.rglob("*"))]:
                self._note(folder)
        self._write(Path(target), self._inode(self._root))

    def _write(self, path, inode):
        if inode[1]:
            path.mkdir()
            for name, child in self._synced.get(inode, {}).items():
                self._write(path / name, child)
        else:
            path.write_bytes(self._synced.get(inode, b""))

    def close(self):
        for descriptor in self._held:
            os.close(descriptor)


def power_cuts(prepare, work, can_exchange=True):
    """Cut the power at each call of `work`. Lay what is left in "after"; yield if it returned."""
    for calls in itertools.count():
        shutil.rmtree("disk", ignore_errors=True)
        os.mkdir("disk")
        prepare()
        disk = FailingPower(os.path.abspath("disk"), calls, can_exchange=can_exchange)
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(PowerCut):
            patch.setattr(filesystem, "current", disk)
            returned = False
            work()
            returned = True
        for names_ran_ahead in (False, True):
            disk.survivors("after", names_ran_ahead=names_ran_ahead)
            yield returned
        disk.close()
        if returned:
            assert calls >= 3
            return
