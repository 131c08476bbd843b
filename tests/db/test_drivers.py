import os
import stat
from pathlib import Path

import lmdb
import numpy as np
import pytest

import blobnet
from blobnet.db import contract, drivers
from blobnet.db.drivers import filesystem
from support.processes import python, started
from support.storage import files_of, records_of

STATE = {"w": np.arange(5.0)}


class TestMiniDB(contract.DriverContract):
    db_type = "minidb"


class TestLMDB(contract.DriverContract):
    db_type = "lmdb"


class TestLevelDB(contract.DriverContract):
    db_type = "leveldb"


class TestLMDBWhereFoldersCannotBeExchanged(contract.DriverContract):
    db_type = "lmdb"

    @pytest.fixture(autouse=True)
    def _as_on_nfs(self, monkeypatch):
        monkeypatch.setattr(filesystem.FileSystem, "exchange", lambda *_: False)


PLUGIN = """
from blobnet.db.drivers.minidb import MiniDB

class Tagged(MiniDB):
    def recognizes(self, location):
        return location.endswith(".tagged") and super().recognizes(location)
"""


def test_a_driver_is_found_by_its_entry_point():
    Path("plugin.py").write_text(PLUGIN)
    Path("plugin-1.dist-info").mkdir()
    Path("plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("plugin-1.dist-info/entry_points.txt").write_text(
        "[blobnet.drivers]\ntagged = plugin:Tagged"
    )
    script = """
        import blobnet
        blobnet.save("a.tagged", {"x": 1}, db_type="tagged")
        print(blobnet.load("a.tagged"), blobnet.db.drivers.recognize("a.tagged"))
    """
    assert python(script).stdout == "{'x': 1} tagged\n"


def test_a_driver_that_is_installed_meanwhile_is_found(monkeypatch):
    Path("site").mkdir()
    os.utime("site", (0, 0))
    monkeypatch.syspath_prepend("site")
    assert "late" not in blobnet.db.drivers.names()
    Path("site/late-1.dist-info").mkdir()
    Path("site/late-1.dist-info/METADATA").write_text("Name: late\nVersion: 1\n")
    Path("site/late-1.dist-info/entry_points.txt").write_text("[blobnet.drivers]\nlate = late:Late")
    assert "late" in blobnet.db.drivers.names()


def test_register_driver_takes_only_drivers_and_new_names():
    with pytest.raises(blobnet.Error, match=r"not a blobnet\.db\.Driver"):
        blobnet.db.register_driver("mine", object())
    with pytest.raises(blobnet.Error, match="has a driver of that name"):
        blobnet.db.register_driver("lmdb", drivers.named("minidb"))


def test_a_misspelt_driver_gets_a_suggestion():
    with pytest.raises(blobnet.Error, match="Did you mean 'leveldb'"):
        blobnet.save("db", STATE, "levelDb")


def test_opening_with_the_wrong_driver_names_the_right_one():
    blobnet.save("db", STATE, "lmdb")
    with pytest.raises(blobnet.Error, match="db_type='lmdb'"):
        blobnet.load("db", db_type="leveldb")


def test_loading_never_writes_to_the_db(db_type):
    blobnet.save("db", STATE, db_type)

    def everything():
        return {path: path.stat().st_mtime_ns for path in [Path(), *Path().rglob("*")]}

    before = everything()
    blobnet.load("db")
    assert everything() == before


def test_a_db_loads_without_permission_to_write(db_type):
    blobnet.save("db", STATE, db_type)
    script = """
        import os, sys, blobnet
        blobnet.load("db")
        for path in [".", "db", *sys.argv[1:]]:
            os.chmod(path, 0o555)
        if os.getuid() == 0:
            os.setuid(65534)
        print(blobnet.load("db")["w"].sum())
    """
    try:
        assert python(script, *files_of("db")).stdout == "10.0\n"
    finally:
        os.chmod(".", 0o755)


def test_modes_follow_the_umask(db_type):
    old = os.umask(0o002)
    try:
        blobnet.save("db", STATE, db_type)
    finally:
        os.umask(old)
    for path in [Path("db"), *Path("db").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o775 if path.is_dir() else 0o664)


def test_another_process_may_hold_the_db_open(db_type):
    blobnet.save("db", STATE, db_type)
    script = (
        "from blobnet.db import drivers; db = drivers.open_reader('db'); print(flush=True); input()"
    )
    with started(script) as holder:
        holder.stdout.readline()
        assert blobnet.load("db")["w"].sum() == 10
        blobnet.save("db", STATE, db_type)


@pytest.mark.parametrize("lib_version", [0, 1])
def test_lmdb_reads_what_the_library_wrote_while_the_library_has_it_open(lib_version):
    rng, expected = np.random.default_rng(0), {}
    with lmdb.open("db", map_size=1 << 28, lib_version=lib_version, sync=False) as environment:
        for _ in range(20):
            with environment.begin(write=True) as transaction:
                for key in (b"%d" % n * 9 for n in rng.integers(0, 4000, 400)):
                    expected[key] = rng.bytes(int(rng.choice([0, 1, 99, 3000, 9000])))
                    transaction.put(key, expected[key])
                for key in list(expected)[::17]:
                    del expected[key]
                    transaction.delete(key)
        assert records_of("db") == sorted(expected.items())


def test_the_lmdb_library_reads_what_we_wrote_in_the_old_format(monkeypatch):
    monkeypatch.setenv("LMDB_DEFAULT_LIB_VERSION", "1")
    python("import blobnet, numpy; blobnet.save('db', {'w': numpy.ones(9999)}, 'lmdb')")
    with lmdb.open("db", readonly=True, lock=False) as environment, environment.begin() as reading:
        assert environment.max_key_size() == 511
        assert list(reading.cursor()) == records_of("db")


def test_lmdb_saves_under_a_limit_on_address_space():
    python("""
        import resource, blobnet, numpy
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        blobnet.save("db", {"w": numpy.ones(5_000_000)}, "lmdb")
        assert blobnet.load("db")["w"].all()
    """)


def test_leveldb_works_in_a_child_forked_after_its_background_thread_started():
    python("""
        import os, signal, blobnet, numpy
        state = {"w": numpy.ones(8_000_000)}
        blobnet.save("parent", state, "leveldb")
        if os.fork() == 0:
            signal.alarm(60)
            blobnet.save("child", blobnet.load("parent"), "leveldb")
            os._exit(0)
        assert os.wait()[1] == 0 and blobnet.load("child")["w"].all()
    """)


def test_leveldb_with_more_tables_than_open_files_loads():
    blobnet.save("db", {"w": np.ones(12_000_000, np.float32)}, "leveldb")
    python("""
        import resource, blobnet
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
        assert blobnet.load("db")["w"].all()
    """)


def test_a_forged_leveldb_footer_does_not_abort_the_process():
    blobnet.save("db", STATE, "leveldb")
    (table,) = Path("db").glob("*.ldb")
    data = table.read_bytes()
    table.write_bytes(data[:-48] + (b"\x00" + b"\xff" * 8 + b"\x3f") * 4 + data[-8:])
    assert "CorruptDBError" in python("import blobnet; blobnet.load('db')", check=False).stderr
