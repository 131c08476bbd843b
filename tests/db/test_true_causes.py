"""Whole lmdbs and leveldbs in odd places and states. None of them is called damaged."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import lmdb
import numpy as np
import pytest

import blobnet
from blobnet.db import drivers
from blobnet.db.drivers import lmdb_pages
from support.processes import python
from support.storage import DATA, assert_same, records_of, write_records

STATE = {"w": np.arange(5.0)}


def refusal(call, *arguments):
    with pytest.raises(blobnet.Error) as failure:
        call(*arguments)
    assert not isinstance(failure.value, blobnet.CorruptDBError | FileNotFoundError)
    return str(failure.value)


def reader_of(location, db_type):
    net, ws = blobnet.Net(), blobnet.Workspace()
    net.CreateDB([], "reader", db=os.fsencode(location), db_type=db_type)
    ws.run(net)
    return ws["reader"]


def rewrite(environment, generation, repeats):
    with environment.begin(write=True) as transaction:
        for n in np.random.default_rng(generation).permutation(300):
            transaction.put(b"%04d" % n, b"%04d%04d" % (n, generation) * repeats)


@pytest.mark.parametrize("lib_version", [0, 1])
@pytest.mark.parametrize("repeats", [20, 1500], ids=["in leaves", "in pages of their own"])
@pytest.mark.parametrize("commits", range(6))
def test_an_lmdb_under_a_writer_gives_its_old_records_or_says_that_it_changed(
    lib_version, repeats, commits
):
    with lmdb.open("db", map_size=1 << 28, sync=False, lib_version=lib_version) as environment:
        rewrite(environment, 0, repeats)
        reader = reader_of("db", "lmdb")
        for generation in range(commits):
            rewrite(environment, 1 + generation, repeats)
        records = []

        def read_all():
            for _ in range(300):
                records.extend(reader.read(1))

        if commits < 2:
            read_all()
        else:
            assert "has changed" in refusal(read_all)
            assert "has changed" in refusal(read_all)
    assert records == [(b"%04d" % n, b"%04d0000" % n * repeats) for n in range(len(records))]


def test_an_lmdb_that_grows_while_it_is_opened_is_read(monkeypatch):
    with lmdb.open("db", map_size=1 << 28, sync=False) as environment:
        meta_at = lmdb_pages.PageReader._meta_at

        def after_a_commit(*arguments):
            monkeypatch.setattr(lmdb_pages.PageReader, "_meta_at", meta_at)
            rewrite(environment, 0, 20)
            return meta_at(*arguments)

        monkeypatch.setattr(lmdb_pages.PageReader, "_meta_at", after_a_commit)
        assert len(records_of("db")) == 300


@pytest.mark.parametrize("db_type", [None, "lmdb"])
def test_an_lmdb_loads_by_its_file_with_or_without_a_folder(db_type):
    blobnet.save("db", STATE, "lmdb")
    shutil.copy("db/data.mdb", "single")
    for path in ("db/data.mdb", "single"):
        assert_same(blobnet.load(path, db_type=db_type), STATE)


def test_an_lmdb_is_added_to_by_its_file_but_not_replaced_inside_its_folder():
    write_records("db", [(b"a", b"1")], "lmdb")
    shutil.copy("db/data.mdb", "single")
    for path in ("db/data.mdb", "single"):
        with drivers.named("lmdb").append(path) as writer:
            writer.write([(b"b", [b"2"])])
            writer.commit()
        assert records_of(path) == [(b"a", b"1"), (b"b", b"2")]
    assert sorted(os.listdir("db")) == ["data.mdb", "lock.mdb"]
    assert "its folder" in refusal(blobnet.save, "db/data.mdb", STATE, "lmdb")


def test_an_lmdb_of_named_databases_is_named_as_that():
    with lmdb.open("db", max_dbs=2) as environment:
        environment.open_db(b"images")
    assert "named database, b'images'" in refusal(blobnet.load, "db")


def test_an_lmdb_of_duplicate_keys_is_named_as_that():
    write_records("db", [(b"a", b"1")], "lmdb")
    # Only the C library sets MDB_DUPSORT on the main database, whose flags each meta page holds.
    with open("db/data.mdb", "r+b") as file:
        for page in (0, 1):
            os.pwrite(file.fileno(), b"\x04", page * os.sysconf("SC_PAGE_SIZE") + 92)
    assert "duplicate" in refusal(blobnet.load, "db")


def test_a_folders_name_need_not_be_utf8(db_type):
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    blobnet.save(folder / "db", STATE, db_type)
    assert_same(blobnet.load(folder / "db"), STATE)
    for key in (b"a", b"b"):
        with drivers.named(db_type).append(f"{folder}/rows") as writer:
            writer.write([(key, [key])])
            writer.commit()
    ws = blobnet.Workspace({"reader": reader_of(folder / "rows", db_type)})
    assert ws.view("reader").read(1) == [(b"a", b"a")]
    blobnet.save("ws", ws)
    assert blobnet.load("ws", into=blobnet.Workspace())["reader"].read(1) == [(b"b", b"b")]


@pytest.mark.parametrize("name", ["000001.ldb", "000099.ldb", "000099.sst", "MANIFEST-000099"])
@pytest.mark.parametrize("size", [0, 20, 5000])
def test_what_a_leveldb_began_and_never_named_is_ignored(name, size):
    blobnet.save("db", STATE, "leveldb")
    Path("db", name).write_bytes(np.random.default_rng(0).bytes(size))
    assert_same(blobnet.load("db"), STATE)


def test_a_cut_table_that_a_leveldb_names_is_still_damage():
    blobnet.save("db", STATE, "leveldb")
    (table,) = Path("db").glob("*.ldb")
    os.truncate(table, 30)
    with pytest.raises(blobnet.CorruptDBError, match=f"{table.name}: its footer"):
        blobnet.load("db")


@pytest.mark.parametrize("room", [0, 100, 1000])
@pytest.mark.parametrize("is_forked", [False, True])
def test_a_temporary_folder_without_room_is_named(room, is_forked):
    # Its records are all in its log, which is copied and then made into a table.
    script = """
        import os, resource, sys, blobnet, importlib
        importlib.import_module(blobnet.db.drivers.leveldb_engine.PLYVEL)
        os.environ["TMPDIR"] = os.getcwd()
        if sys.argv[3] == "True" and os.fork():
            sys.exit(os.wait()[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), -1))
        try:
            blobnet.load(sys.argv[1])
        except blobnet.Error as error:
            print(type(error).__name__, error, os.listdir())
    """
    printed = python(script, DATA / "caffe2/kinds.leveldb", room, is_forked).stdout
    assert printed.startswith("Error ")
    assert "TMPDIR" in printed
    assert printed.endswith("[]\n")


def test_a_temporary_folder_that_is_gone_or_takes_no_links_is_named(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    with blobnet.Checkpointer("run", db_type="leveldb") as run:
        run.save(1, STATE)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "gone")
        assert "gone cannot hold it" in refusal(run.restore)
    monkeypatch.setattr(os, "symlink", refuse)
    assert "TMPDIR" in refusal(run.restore)


def test_a_cleaned_temporary_folder_is_named(monkeypatch):
    blobnet.save("db", STATE, "leveldb")
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    with drivers.open_reader("db") as reader:
        shutil.rmtree("temporary")
        assert "has been removed" in refusal(list, reader.scan())
