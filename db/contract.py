"""The tests that every driver must pass. They need pytest:

class TestMyDriver(blobnet.db.contract.DriverContract):
    db_type = "mine"  # as given to `register_driver`
"""

import concurrent.futures
import os
import pathlib
from collections.abc import Mapping

import numpy as np
import pytest

from blobnet.db import drivers
from blobnet.db.access.loader import load
from blobnet.db.drivers.base import Reader
from blobnet.db.storage import files

_RECORDS = {b"w#%2": b"\x00\xff", b"w#%10": b"\x01" * 70_000, b"a\xff" * 200: b"long key"}


def _contents(reader: Reader) -> dict[bytes, bytes]:
    return {record.key: bytes(reader.value(record)) for record in reader.scan()}


class DriverContract:
    """The pytest suite that every storage driver must pass. Subclass it in your own tests.

    If the driver's locations are not paths, override the fixture `folder` to return an empty one.

    Attributes:
        db_type: The name given to `register_driver`. The subclass must set it.
        driver: The driver under test, which is looked up before each test.

    Example:
        ```py
        from blobnet.db.contract import DriverContract


        class TestMyDriver(DriverContract):
            db_type = "mine"
        ```
    """

    db_type: str

    @pytest.fixture
    def folder(self, tmp_path: pathlib.Path) -> str:
        """An empty folder. A driver whose locations are not paths replaces this."""
        return str(tmp_path)

    @pytest.fixture(autouse=True)
    def _find_driver(self, folder: str) -> None:
        self.driver = drivers.at(folder, self.db_type)

    def write(self, location: str, records: Mapping[bytes, bytes]) -> str:
        with self.driver.create(location) as writer:
            writer.write(
                [(key, [value[:1], memoryview(value)[1:]]) for key, value in records.items()]
            )
            writer.commit()
        return location

    def read(self, location: str) -> dict[bytes, bytes]:
        with self.driver.open(location) as reader:
            return _contents(reader)

    def test_records_read_back_unchanged_in_the_dbs_order(self, folder: str) -> None:
        found = self.read(self.write(f"{folder}/db", _RECORDS))
        assert found == _RECORDS
        assert list(found) == (sorted if self.driver.sorts_keys else list)(_RECORDS)

    def test_a_db_may_be_empty(self, folder: str) -> None:
        assert self.read(self.write(f"{folder}/db", {})) == {}

    def test_a_missing_db_is_not_found_and_not_made(self, folder: str) -> None:
        with pytest.raises(FileNotFoundError):
            self.driver.open(f"{folder}/db")
        assert not self.driver.recognizes(f"{folder}/db")
        assert self.driver.list(folder) == []

    def test_nothing_shows_before_the_commit(self, folder: str) -> None:
        location = self.write(f"{folder}/db", _RECORDS)
        with self.driver.create(location) as writer:
            writer.write([(b"new", [b"value"])])
            assert self.read(location) == _RECORDS
            assert self.driver.list(folder) == ["db"]
        assert self.read(location) == _RECORDS

    def test_a_commit_replaces_the_whole_db(self, folder: str) -> None:
        location = self.write(f"{folder}/db", _RECORDS)
        assert self.read(self.write(location, {b"new": b"value"})) == {b"new": b"value"}

    def test_an_open_reader_keeps_the_old_db(self, folder: str) -> None:
        location = self.write(f"{folder}/db", _RECORDS)
        with self.driver.open(location) as reader:
            self.write(location, {b"new": b"value"})
            assert _contents(reader) == _RECORDS

    def test_several_readers_and_scans_may_be_open(self, folder: str) -> None:
        location = self.write(f"{folder}/db", _RECORDS)
        with self.driver.open(location) as first, self.driver.open(location) as second:
            scans = zip(first.scan(), first.scan(), second.scan(), strict=True)
            assert [len({record.key for record in records}) for records in scans] == [1, 1, 1]

    def test_threads_may_write_at_once(self, folder: str) -> None:
        records = {b"%d" % n: bytes([n]) * 30_000 for n in range(64)}
        with self.driver.create(f"{folder}/db") as writer:
            with concurrent.futures.ThreadPoolExecutor(4) as pool:
                list(pool.map(writer.write, ([(key, [value])] for key, value in records.items())))
            writer.commit()
        assert self.read(f"{folder}/db") == records

    def test_a_db_may_outgrow_its_size_hint(self, folder: str) -> None:
        records = {b"%d" % n: bytes([n]) * (1 << 22) for n in range(10)}
        assert self.read(self.write(f"{folder}/db", records)) == records

    def test_appending_makes_a_db_and_adds_to_it(self, folder: str) -> None:
        for key, value in _RECORDS.items():
            with self.driver.append(f"{folder}/db") as writer:
                writer.write([(key, [value])])
                writer.commit()
        assert self.read(f"{folder}/db") == _RECORDS

    def test_a_position_holds_for_a_later_reader(self, folder: str) -> None:
        location = self.write(f"{folder}/db", {b"%05d" % n: b"v" * 99 for n in range(3000)})
        with self.driver.open(location) as reader:
            places = [(record.key, reader.position(record)) for record in reader.scan()]
        with self.driver.open(location) as reader:
            for start in (0, 1, 1234, 2999):
                keys = [record.key for record in reader.scan(places[start][1])]
                assert keys == [key for key, _ in places[start:]]

    def test_what_a_head_lacks_can_be_read_by_range(self, folder: str) -> None:
        value = os.urandom(1 << 20)
        with self.driver.open(self.write(f"{folder}/db", {b"key": value})) as reader:
            (record,) = reader.scan()
            assert reader.capacity >= record.size == len(value)
            rest = bytearray(record.size - len(record.head))
            if rest:
                reader.read_into(record, len(record.head), memoryview(rest))
            assert record.head + rest == value

    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_forked_child_can_read_and_write(self, folder: str) -> None:
        location = self.write(f"{folder}/db", _RECORDS)
        with self.driver.open(location) as reader:
            if (child := os.fork()) == 0:
                try:
                    self.write(f"{folder}/copy", _contents(reader))
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            assert _contents(reader) == self.read(f"{folder}/copy") == _RECORDS

    def test_dbs_can_be_listed_renamed_and_deleted(self, folder: str) -> None:
        self.write(f"{folder}/a", _RECORDS)
        self.write(f"{folder}/b", _RECORDS)
        self.driver.rename(f"{folder}/a", f"{folder}/c")
        self.driver.delete(f"{folder}/b")
        assert self.driver.list(folder) == ["c"]
        assert self.read(f"{folder}/c") == _RECORDS

    def test_a_state_survives_and_its_driver_is_told_from_the_db(self, folder: str) -> None:
        state = {"w": np.arange(2_500_000, dtype=np.float32), "about": {"step": 3, "name": b"x"}}
        files.save(f"{folder}/db", state, self.db_type)
        assert drivers.recognize(f"{folder}/db") == self.db_type
        np.testing.assert_equal(load(f"{folder}/db"), state)
