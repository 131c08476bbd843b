"""`blobnet.open`: lazy arrays, of which only what is indexed is read."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import blobnet
from blobnet.base import regions
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.db_writer import write_db
from support.processes import python
from support.storage import DATA, assert_same, files_of

KINDS = ["minidb", "lmdb", "leveldb", "shards"]


def table(rows=3000):
    """A thousand of its rows make a chunk."""
    return np.arange(rows * 1000, dtype=np.float32).reshape(rows, 1000)


@pytest.mark.parametrize("db_type", KINDS)
def test_arrays_go_by_their_joined_names(db_type):
    w, words = np.ones((2, 3), "f2"), np.array(["é", "bc"])
    state = {"model": {"w": w, "tied": w}, "parts": [np.arange(3), words], "step": 7, "raw": b"x"}
    blobnet.save("db", state, db_type)
    with blobnet.open(Path("db")) as stored:
        assert list(stored) == ["model/w", "model/tied", "parts/0", "parts/1"]
        for entry, wanted in zip(stored.values(), (w, w, np.arange(3), words), strict=True):
            assert (entry.shape, entry.dtype, len(entry)) == (
                wanted.shape,
                wanted.dtype,
                len(wanted),
            )
            assert_same(np.asarray(entry), wanted)
        with pytest.raises(KeyError, match="Did you mean 'model/w'"):
            stored["model.w"]
        with pytest.raises(KeyError, match=r"names=\['step'\]"):
            stored["step"]
        with pytest.raises(TypeError):
            stored["new"] = w
    with pytest.raises(blobnet.Error, match="closed"):
        entry[0]


@given(st.data(), st.sampled_from(["f4", "i8", "?"]), st.integers(1, 30), st.booleans())
def test_basic_indexing_gives_what_numpy_does(data, dtype, chunk_size, is_foreign):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    whole = (np.arange(np.prod(shape, dtype=int)) % 7).astype(dtype).reshape(shape)
    if is_foreign:
        np.save("x.npy", whole)
    else:
        write_db("db", "minidb", {"x": whole}, options=ChunkOptions(chunk_size))
    with blobnet.open("x.npy" if is_foreign else "db") as stored:
        for _ in range(10):
            index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
            assert_same(stored["x"][index], whole[index])


@given(arrays.array_shapes(max_dims=4, max_side=4), st.data())
def test_a_run_of_elements_is_cut_into_boxes_in_order(shape, data):
    whole = np.arange(np.prod(shape)).reshape(shape)
    begin, end = sorted(data.draw(st.integers(0, whole.size)) for _ in range(2))
    boxes = list(regions.boxes_between(shape, begin, end))
    taken = (whole[tuple(map(slice, box.start, box.stop))].ravel() for box in boxes)
    assert list(itertools.chain(*taken)) == list(range(begin, end))
    assert len(boxes) < 2 * len(shape)


def test_an_index_that_is_not_basic_or_is_out_of_bounds_is_refused():
    blobnet.save("db", {"w": np.ones((2, 3))})
    w = blobnet.open("db")["w"]
    for index, words in [
        ([0], "not a list"),
        (True, "not a bool"),
        (2, "bounds"),
        ((0,) * 3, "many"),
    ]:
        with pytest.raises(IndexError, match=words):
            w[index]
    assert [row.tolist() for row in w] == [[1, 1, 1]] * 2


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "shards"])
def test_only_the_chunks_that_are_needed_are_read_and_each_is_checked(db_type):
    blobnet.save("db", {"w": (whole := table())}, db_type)
    file = max(files_of("db"), key=os.path.getsize)
    data = bytearray(file.read_bytes())
    data[data.index(whole[1500].tobytes())] ^= 1
    file.write_bytes(data)
    with blobnet.open("db") as stored:
        for index in (np.s_[:1000], np.s_[2000:, 5], np.s_[::-2000]):
            assert_same(stored["w"][index], whole[index])
        for index in (np.s_[1000], np.s_[:, 0], ...):
            with pytest.raises(blobnet.CorruptDBError, match="'w'"):
                stored["w"][index]


def test_a_region_is_put_together_from_the_pieces_of_many_parts():
    whole = table(600).reshape(6, 100, 1000)
    with blobnet.Checkpointer("run", reuse_unchanged=True, compress=True) as run:
        run.save(1, {"w": whole})
    assert len(os.listdir("run/step_00000001.shards")) > 3
    with blobnet.open("run") as stored:
        for index in (np.s_[1:5, ::7, 990:], np.s_[::-2, 3], ...):
            assert_same(stored["w"][index], whole[index])


@pytest.mark.parametrize("db_type", KINDS)
def test_an_open_db_outlives_a_save_over_it(db_type):
    blobnet.save("db", {"w": (whole := table())}, db_type)
    with blobnet.open("db") as stored:
        blobnet.save("db", {"w": -whole}, db_type)
        assert_same(stored["w"][1995:2005], whole[1995:2005])


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
def test_at_a_url_an_open_db_outlives_one_save_and_the_next_is_not_called_damage(url, db_type):
    blobnet.save(url, {"w": (whole := table())}, db_type)
    with blobnet.open(url) as stored:
        blobnet.save(url, {"w": -whole}, db_type)
        assert_same(stored["w"][5:9], whole[5:9])
        blobnet.save(url, {"w": -whole}, db_type)
        with pytest.raises(blobnet.Error, match=r"replaced.*Open it again") as raised:
            stored["w"][2500]
    assert not isinstance(raised.value, blobnet.CorruptDBError)


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
def test_ten_rows_download_one_chunk(s3, proxy, db_type):
    blobnet.save(f"{s3}/db", {"w": (whole := table(5000))}, db_type)
    proxy.seen.clear()
    with blobnet.open(f"{s3}/db") as stored:
        assert_same(stored["w"][2100:2110], whole[2100:2110])
    assert 4_000_000 <= sum(size for _, size in proxy.seen) < 4_100_000


def test_caffe2s_dbs_open_as_they_load():
    for path in sorted((DATA / "caffe2").glob("*.minidb")):
        try:
            loaded = blobnet.load(path)
        except blobnet.Error:
            continue
        with blobnet.open(path) as stored:
            wanted = {name: x for name, x in loaded.items() if isinstance(x, np.ndarray)}
            assert_same({name: np.asarray(entry) for name, entry in stored.items()}, wanted)


def test_forked_workers_read_from_their_parents_handle():
    script = """
        import multiprocessing, blobnet, numpy as np
        blobnet.save("db", {"w": np.arange(9)}, "shards")
        stored = blobnet.open("db")
        def row(n):
            return int(stored["w"][n])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(row, [3, 8]))
    """
    assert python(script).stdout == "[3, 8]\n"


def test_a_star_import_leaves_pythons_own_open_alone():
    assert python("from blobnet import *; print(open.__module__)").stdout.strip() in ("io", "_io")
