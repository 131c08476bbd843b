"""Systems whose calls differ from those of Linux on a local disk."""

import errno
import fcntl
import os
import sys

import numpy as np
import pytest

import blobnet
from blobnet.db.drivers import filesystem, locks
from blobnet.db.drivers.objects import buckets
from support.storage import assert_same

STATE = {"w": np.arange(500_000.0)}


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("platform", ["darwin", "linux"])
def test_a_run_has_one_writer_where_linuxs_byte_locks_are_refused(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(
        fcntl, "fcntl", failing(errno.EIO if platform == "darwin" else errno.EINVAL)
    )
    with locks.claim(".", "run"), pytest.raises(BlockingIOError):
        locks.claim(".", "run")
    locks.claim(".", "run").close()


def test_fsync_serves_where_a_full_sync_is_refused_but_not_where_it_fails(monkeypatch):
    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.ENOTSUP))
    blobnet.save("db", STATE)
    assert synced == [os.stat(path).st_ino for path in ("db", ".")]
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.EIO))
    with pytest.raises(blobnet.Error, match=os.strerror(errno.EIO)):
        blobnet.save("db", STATE)


@pytest.mark.skipif(sys.platform != "linux", reason="fallocate is Linux's")
def test_room_is_reserved_by_the_call_that_glibc_does_not_emulate(monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", lambda *_: pytest.fail("it may write each block"))
    blobnet.save("db", STATE)
    assert_same(blobnet.load("db"), STATE)
    with open("file", "wb") as file:
        filesystem.reserve(file.fileno(), 1 << 20, 1 << 20)
    assert os.path.getsize("file") == 2 << 20


class WithoutLinks:
    """obstore's client, on a file system that has no hard links."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, method):
        return getattr(self._client, method)

    def copy(self, *_):
        from obstore.exceptions import GenericError

        raise GenericError("Generic LocalFileSystem error: Operation not permitted (os error 1)")

    def put(self, *arguments, mode="overwrite", **options):
        return self.copy() if mode == "create" else self._client.put(*arguments, **options)


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
def test_a_file_url_needs_neither_locks_nor_hard_links(db_type, tmp_path, monkeypatch):
    disk, _ = buckets.split(url := f"file://{tmp_path}/run")
    monkeypatch.setattr(disk, "_client", WithoutLinks(disk._client))
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    with blobnet.Checkpointer(url, db_type=db_type) as run:
        for step in (1, 2, 2):
            run.save(step, STATE)
        run.restore(step=1)
        run.save(2, {"x": 1})
        assert run.restore().state == {"x": 1}
    assert_same(blobnet.load(f"{url}/step_00000002.{db_type}.abandoned"), STATE)
