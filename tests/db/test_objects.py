"""Dbs and runs in object stores, when the store does as it is told."""

import concurrent.futures
import contextlib
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.db import contract, drivers
from blobnet.db.drivers.objects import store
from support.processes import python
from support.ranks import on_ranks
from support.storage import assert_same
from support.stores import Answer, delete, get, keys, parts, put

pytestmark = pytest.mark.slow

STATE = {"w": np.arange(50_000.0), "about": {"name": "x", "ids": np.arange(9)}}


@pytest.fixture(params=["minidb", "shards"])
def db_type(request):
    return request.param


def at(step):
    return {"w": np.full(1000, float(step))}


def run_operator(ws, kind, inputs, outputs, **arguments):
    net = blobnet.Net()
    getattr(net, kind)(inputs, outputs, **arguments)
    ws.run(net)


def exists(location, **arguments):
    run_operator(ws := blobnet.Workspace(), "DBExists", [], ["x"], db_name=location, **arguments)
    return bool(ws["x"])


class TestContract(contract.DriverContract):
    db_type = "minidb"

    @pytest.fixture
    def folder(self, url):
        return url


def test_a_state_is_saved_loaded_and_verified(url, db_type):
    blobnet.save(f"{url}/db", STATE, db_type)
    assert_same(blobnet.load(f"{url}/db"), STATE)
    assert_same(blobnet.load(f"{url}/db", names=["w"]), {"w": STATE["w"]})
    assert blobnet.verify(f"{url}/db").has_checksums
    with pytest.raises(FileNotFoundError, match="other"):
        blobnet.load(f"{url}/other")


def test_memory_is_a_store_too():
    blobnet.save("memory:///db", STATE)
    assert_same(blobnet.load("memory:///db"), STATE)


def test_the_operators_take_urls_whatever_the_root_folder(url, db_type):
    ws, other, db = blobnet.Workspace({"w": STATE["w"]}), blobnet.Workspace(), f"{url}/db"
    ws.root = "elsewhere"
    assert not exists(db)
    run_operator(ws, "Save", ["w"], [], db=db, db_type=db_type)
    assert exists(db)
    assert [exists(db, db_type=t) for t in ("minidb", "shards")] == [
        db_type == t for t in ("minidb", "shards")
    ]
    run_operator(other, "Load", [], ["w"], db=db, db_type=db_type)
    assert_same(other["w"], STATE["w"])


def test_a_dataset_is_written_and_read_record_by_record(url):
    from blobnet import core

    for mode, key in ((core.C.Mode.new, "a"), (core.C.Mode.write, "b")):
        db = core.C.create_db("minidb", f"{url}/db", mode)
        db.new_transaction().put(key, key * 100)
        db.close()
    ws = blobnet.Workspace()
    run_operator(ws, "CreateDB", [], ["reader"], db=f"{url}/db", db_type="minidb")
    records = [(key, bytes(value)) for key, value in ws["reader"].read(3)]
    assert records == [(key, key * 100) for key in (b"a", b"b", b"a")]


def counting_nets():
    init, net = blobnet.Net("init"), blobnet.Net("step")
    init.ConstantFill([], "iteration", shape=[1], value=0, dtype=10)
    net.Iter("iteration", "iteration")
    return init, net


def test_the_checkpoint_operator_keeps_a_series(url, db_type):
    (init, net), ws = counting_nets(), blobnet.Workspace()
    net.Checkpoint(["iteration"], [], db=f"{url}/at_%03d", db_type=db_type, every=2, keep=2)
    ws.run(init)
    ws.run(net, 7)
    assert {key.partition("/")[0] for key in keys(url)} == {"at_004", "at_006"}
    assert blobnet.Checkpointer(f"{url}/at_%03d").restore().state["iteration"] == 6


def test_training_resumes_from_a_store(url):
    (init, net), taken = counting_nets(), []
    for until in (2, 4):
        ws = blobnet.train(net, init, until=until, checkpoint=url, after_step=taken.append)
    assert taken == [1, 2, 3, 4]
    assert ws["iteration"] == 4


def test_retention_keeps_the_newest_and_the_best_and_no_byte_of_the_rest(url, db_type):
    with blobnet.Checkpointer(url, keep=2, keep_best=1, db_type=db_type) as run:
        assert run.restore() is None
        for step, score in enumerate([0.1, 0.9, 0.2, 0.3, 0.4], 1):
            run.save(step, at(step), score=score)
    run = blobnet.Checkpointer(f"{url}/")
    assert (run.steps(), run.best, run.restore().best_score) == ([2, 4, 5], 2, 0.9)
    kept = {f"step_{step:08}.{db_type}" for step in (2, 4, 5)}
    assert {key.partition("/")[0] for key in keys(url)} == kept
    if url.startswith("file"):
        assert set(os.listdir("store")) == kept


def test_a_rollback_sets_the_old_line_aside(url, db_type):
    with blobnet.Checkpointer(url, db_type=db_type) as run:
        for step in (1, 2, 3):
            run.save(step, at(step))
        run.restore(step=1)
        run.save(2, {"w": (large := np.ones(1_200_000))})
        assert run.steps() == [1, 2]
        assert_same(run.restore().state, {"w": large})
    for step in (2, 3):
        assert_same(blobnet.load(f"{url}/step_{step:08}.{db_type}.abandoned"), at(step))
    assert len(parts(f"{url}/step_00000002.{db_type}.abandoned")) == 1 + (db_type == "shards")


HARMS = {
    "missing": delete,
    "empty": lambda key: put(key, b""),
    "cut": lambda key: put(key, get(key)[:-9]),
    "changed": lambda key: put(key, get(key)[:-9] + bytes([get(key)[-9] ^ 1]) + get(key)[-8:]),
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_object_is_found(url, db_type, harm):
    blobnet.save(db := f"{url}/db", STATE, db_type)
    for key in keys(db):
        whole = get(f"{db}/{key}")
        HARMS[harm](f"{db}/{key}")
        assert exists(db, db_type=db_type)
        for read in (blobnet.load, blobnet.verify):
            with pytest.raises(blobnet.CorruptDBError, match=db):
                read(db)
        put(f"{db}/{key}", whole)


@pytest.mark.parametrize("ending", [".part", ".json"])
def test_a_damaged_step_is_passed_over_and_saved_anew(url, db_type, ending):
    with blobnet.Checkpointer(url, db_type=db_type) as run:
        for step in (1, 2):
            run.save(step, at(step))
    HARMS["cut"](f"{url}/{max(key for key in keys(url) if key.endswith(ending))}")
    with blobnet.Checkpointer(url) as run:
        with pytest.warns(UserWarning, match="Passing over step 2"):
            assert run.restore().step == 1
        run.save(2, at(20))
        assert_same(run.restore().state, at(20))


def test_the_parts_join_to_a_minidb_which_opens_as_a_plain_object_too(url):
    state = {"w": np.arange(1_200_000.0), **STATE["about"]}
    blobnet.save(f"{url}/db", state)
    listed = json.loads(get(f"{url}/db/manifest.json"))["db"]["parts"]
    assert len(listed) == 2
    Path("joined").write_bytes(b"".join(get(f"{url}/db/{name}") for name, _ in listed))
    assert_same(blobnet.load("joined"), state)
    put(f"{url}/plain", Path("joined").read_bytes())
    assert_same(blobnet.load(f"{url}/plain"), state)
    with pytest.raises(blobnet.Error, match="plain object"):
        blobnet.save(f"{url}/plain", STATE)


@pytest.mark.parametrize("tag", ['"1"', 'W/"1"'])
def test_a_minidb_is_read_from_a_web_server_until_it_is_replaced(proxy, tag):
    blobnet.save("db", STATE)
    data = Path("db").read_bytes()

    def serve(request):
        if request.path != "/models/db":
            return Answer(404)
        if request.method == "HEAD":
            return Answer(200, data, {"etag": tag})
        if "if-match" in request.headers and request.headers["if-match"] != tag.strip("W"):
            return Answer(412)
        first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        span = {"content-range": f"bytes {first}-{last}/{len(data)}", "etag": tag}
        return Answer(206, data[first : last + 1], span)

    proxy.meddle = serve
    assert_same(blobnet.load(db := f"http://127.0.0.1:{proxy.server_port}/models/db"), STATE)
    with drivers.open_reader(db) as reader:
        tag = tag.replace("1", "2")
        with pytest.raises(blobnet.Error, match="replaced"):
            next(reader.scan())
    with pytest.raises(FileNotFoundError):
        blobnet.load(f"{db}2")


def test_a_run_that_was_copied_up_from_a_disk_goes_on(url, db_type):
    with blobnet.Checkpointer("run", db_type=db_type) as run:
        run.save(1, at(1))
    for file in filter(Path.is_file, Path("run").rglob("*")):
        put(f"{url}/{file.relative_to('run')}", file.read_bytes())
    with blobnet.Checkpointer(url, keep=1) as run:
        assert_same(run.restore().state, at(1))
        run.save(2, at(2))
    assert {key.partition("/")[0] for key in keys(url)} == {f"step_00000002.{db_type}"}


def test_saving_again_and_again_takes_the_room_of_two_dbs_at_most(url):
    for step, db_type in enumerate(["minidb"] * 3 + ["shards"] * 3 + ["minidb"]):
        blobnet.save(f"{url}/db", at(step), db_type)
        assert_same(blobnet.load(f"{url}/db"), at(step))
        assert len(parts(url)) <= (2 if db_type == "minidb" else 4)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_holds_something_else_is_refused_untouched(url, db_type, name):
    put(f"{url}/db/{name}", b"mine")
    with pytest.raises(blobnet.Error, match=f"{name}', which is not part of a db"):
        blobnet.save(f"{url}/db", STATE, db_type)
    assert (keys(url), get(f"{url}/db/{name}")) == ([f"db/{name}"], b"mine")


def test_a_load_that_two_saves_overtake_starts_again(url, db_type, monkeypatch):
    blobnet.save(db := f"{url}/db", at(0), db_type)
    get_range = store.Store.get_range

    def overtaken(self, key, *arguments):
        if key.endswith(".part") and "manifest" not in key:
            monkeypatch.undo()
            for step in (1, 2):
                blobnet.save(db, at(step), db_type)
        return get_range(self, key, *arguments)

    monkeypatch.setattr(store.Store, "get_range", overtaken)
    assert_same(blobnet.load(db), at(2))


@pytest.mark.parametrize("is_new", [True, False])
def test_of_two_writers_that_commit_at_once_one_is_told(url, db_type, is_new, monkeypatch):
    db, put_over = f"{url}/db", store.Store.put_over
    if not is_new:
        blobnet.save(db, at(0), db_type)

    def overtaken(self, key, *arguments):
        if "/part-" not in key:
            monkeypatch.undo()
            blobnet.save(db, at(2), db_type)
        put_over(self, key, *arguments)

    monkeypatch.setattr(store.Store, "put_over", overtaken)
    with pytest.raises(blobnet.Error, match="another writer"):
        blobnet.save(db, at(1), db_type)
    assert_same(blobnet.load(db), at(2))


@pytest.mark.parametrize("name", ["a b+c", "50%20", "a#b?c=d&e", "é/日本", "*[x]{~}'\"<", "db/"])
def test_a_key_is_taken_as_it_is_written(url, name):
    blobnet.save(f"{url}/{name}", STATE)
    assert f"{name.rstrip('/')}/manifest.json" in keys(url)
    assert_same(blobnet.load(f"{url}/{name}"), STATE)
    with blobnet.Checkpointer(f"{url}/runs/{name}", keep=1) as run:
        assert all(run.save(step, at(step)) for step in (1, 2))
        assert run.steps() == [2]


@pytest.mark.parametrize(
    ("location", "db_type", "message"),
    [
        ("s3://bucket/db", "lmdb", "lmdb needs a disk"),
        ("s3://bucket/db", "leveldb", "leveldb needs a disk"),
        ("s4://bucket/db", "minidb", "s4:// is none of 's3'"),
        ("s3:///db", "minidb", "as in s3://bucket/key"),
        ("file://db", "minidb", "file:///whole/path"),
        ("s3://bucket/../db", "minidb", r"no part '\.' or '\.\.'"),
        ("s3://bucket/a\nb", "shards", "no control character"),
        ("memory:///", "minidb", "whole bucket"),
    ],
)
def test_a_location_that_cannot_work_is_refused(dead_endpoint, location, db_type, message):
    with pytest.raises(blobnet.Error, match=message):
        blobnet.save(location, STATE, db_type)


def test_without_obstore_the_error_says_what_to_install(tmp_path):
    script = "import sys, blobnet; sys.modules['obstore'] = None; blobnet.load(sys.argv[1])"
    assert "blobnet[objects]" in python(script, f"file://{tmp_path}/db", check=False).stderr


def test_two_ranks_keep_a_run_that_any_number_restores(url):
    script = """
        def state(step):
            rows = blobnet.Slice(np.full((200_000, 2), 10.0 * step + rank), rank * 200_000, 400_000)
            return {"w": np.full(900_000, step), "rows": rows}
        with blobnet.Checkpointer(sys.argv[1], db_type="shards", keep=2) as run:
            for step in (1, 2, 3):
                run.save(step, state(step))
            run.restore(mine := state(0), step=2)
            run.save(3, state(4))
            tell([run.steps(), mine["rows"].array.mean()])
    """
    assert on_ranks(2, script, url) == [[[[2, 3], 20]], [[[2, 3], 21]]]
    whole = {"w": np.full(900_000, 4), "rows": np.repeat([40.0, 41.0], 400_000).reshape(-1, 2)}
    assert_same(blobnet.Checkpointer(url).restore().state, whole)


FORKING = """
    import multiprocessing, os, sys, numpy as np, blobnet

    def copy(step):
        blobnet.save(f"{url}/copy{step}", blobnet.load(f"{url}/db"), "shards")
        return int(blobnet.load(f"{url}/copy{step}")["w"].sum())

    url = sys.argv[1]
    blobnet.save(f"{url}/db", {"w": np.ones(1_200_000)})
    with blobnet.Checkpointer(f"{url}/run") as run:
        run.save(1, {"w": np.ones(4_000_000)})
        if (child := os.fork()) == 0:
            print(copy(0), flush=True)
            sys.exit()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(copy, [1, 2]), os.waitpid(child, 0)[1])
    print(run.restore().state["w"].size)
"""


def test_children_that_are_forked_during_a_save_can_use_the_store(url):
    assert python(FORKING, url).stdout.split() == [*["1200000"] * 3, "0", "4000000"]


def test_a_forked_child_outlives_its_helper(url):
    script = """
        import os, sys, blobnet
        from blobnet.db.drivers.objects import store
        blobnet.save(sys.argv[1], {"x": 1})
        if os.fork() == 0:
            (helper := store.current()._process).kill()
            helper.wait()
            print(blobnet.load(sys.argv[1]))
        else:
            os.wait()
    """
    assert python(script, f"{url}/db").stdout == "{'x': 1}\n"


def test_listings_go_past_their_first_page(s3):
    with blobnet.Checkpointer(s3) as run:
        run.save(1, at(1))
    step = f"{s3}/step_00000001.minidb"
    strays = [f"{s3}/log{n}" for n in range(1010)]
    strays += [f"{step}/{'0' * 16}-{n:05}.part" for n in range(1010)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(put, strays, [b""] * len(strays)))
    with blobnet.Checkpointer(s3, keep=1) as run:
        assert run.restore().step == 1
        run.save(2, at(2))
    assert keys(step) == []


def test_names_reads_only_their_ranges(s3, proxy, db_type):
    state = {f"w{n}": np.full(250_000, n, np.float32) for n in range(12)} | {"b": np.ones(99)}
    blobnet.save(f"{s3}/db", state, db_type)
    proxy.seen.clear()
    wanted = {name: state[name] for name in ("w8", "b")}
    assert_same(blobnet.load(f"{s3}/db", names=wanted), wanted)
    assert 1_000_000 < sum(size for _, size in proxy.seen) < 1_020_000


def test_small_tensors_come_down_in_a_few_requests(s3, proxy):
    state = {f"w{n}": np.full(256, n, np.float32) for n in range(3000)}
    blobnet.save(f"{s3}/db", state)
    proxy.seen.clear()
    assert_same(blobnet.load(f"{s3}/db"), state)
    assert len(proxy.seen) < 20


def test_parts_go_up_and_come_down_in_parallel(s3, proxy):
    state, met = {"w": np.arange(9_000_000, dtype=np.float32)}, set()
    meetings = {method: threading.Barrier(4, timeout=60) for method in ("PUT", "GET")}

    def wait_for_three_more(request):
        if request.path.endswith(".part") and request.method not in met:
            with contextlib.suppress(threading.BrokenBarrierError):
                meetings[request.method].wait()
                met.add(request.method)
            meetings[request.method].abort()

    proxy.meddle = wait_for_three_more
    blobnet.save(f"{s3}/db", state)
    assert_same(blobnet.load(f"{s3}/db"), state)
    assert met == {"PUT", "GET"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_state(s3):
    script = """
        import re, sys, numpy as np, blobnet

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        blobnet.save(sys.argv[1], {"w": np.ones(9, np.float32)})
        before = peak()
        blobnet.save(sys.argv[1], {"w": np.broadcast_to(np.float32(1), 100 << 20)})
        blobnet.verify(sys.argv[1])
        print(peak() - before)
    """
    assert int(python(script, f"{s3}/db").stdout) < 250
    drivers.at(s3, "minidb").delete(f"{s3}/db")
