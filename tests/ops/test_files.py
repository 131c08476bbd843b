import os
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import caffe2_pb2
from support.models import write_dataset
from support.storage import DATA, assert_same, damage, records_of, write_records

DB = {"db": "db", "db_type": "minidb"}


def run(ws, op_type, inputs=(), outputs=(), **arguments):
    net = blobnet.Net()
    net.add(op_type, list(inputs), list(outputs), **arguments)
    ws.run(net)
    return ws


def load(outputs=(), ws=None, **arguments):
    return run(blobnet.Workspace() if ws is None else ws, "Load", [], outputs, **DB | arguments)


def exists(name, db_type="minidb"):
    return run(blobnet.Workspace(), "DBExists", [], ["y"], db_name=name, db_type=db_type)["y"]


def test_save_and_load_rename_blobs(db_type):
    ws = blobnet.Workspace({"job/gpu_0/w": np.ones(3), "text": b"abc"})
    run(ws, "Save", ws, db="db", db_type=db_type, strip_prefix="gpu_0/", chunk_size=2)
    assert {key for key, _ in records_of("db")} == {b"w#%0", b"w#%1", b"text"}
    assert list(load(db_type=db_type, load_all=1, add_prefix="a/")) == ["a/w", "a/text"]
    assert dict(load(["b"], db_type=db_type, source_blob_names=["text"])) == {"b": b"abc"}


def test_options_choose_by_the_whole_stored_name():
    options = caffe2_pb2.SerializationOptions()
    options.options.add(blob_name_regex="w", float_format=2, chunk_size=-1)
    ws = blobnet.Workspace(dict.fromkeys(["w", "w2"], np.float32([1.001, 2])))
    run(ws, "Save", ws, options=options, chunk_size=1, **DB)
    assert [key for key, _ in records_of("db")] == [b"w#%0", b"w2#%0", b"w2#%1"]
    assert (blobnet.load("db")["w"][0], blobnet.load("db")["w2"][0]) == (1, np.float32(1.001))


def test_paths_lie_under_the_root_folder():
    os.mkdir("100%")
    ws = blobnet.Workspace({"n": np.int64([3])}, root="100%")
    run(ws, "Checkpoint", ["n"], db="/in_%d", db_type="minidb")
    run(ws, "Save", ["n"], db="out", db_type="minidb", absolute_path=1)
    assert sorted(map(str, Path().rglob("*"))) == ["100%", "100%/in_3", "out"]


def test_repeated_stored_names_are_refused_before_the_old_db_is_touched():
    blobnet.save("db", {"old": np.ones(1)})
    with pytest.raises(blobnet.Error, match="'same' comes more than once"):
        run(
            blobnet.Workspace({"a": 1, "b": 2}),
            "Save",
            "ab",
            blob_name_overrides=["same"] * 2,
            **DB,
        )
    assert list(blobnet.load("db")) == ["old"]


def test_a_failed_load_changes_nothing():
    blobnet.save("db", {"a": np.ones(1), "weight": np.ones(1)})
    blobnet.save("cut", {"c": np.ones(99)})
    damage("cut")
    ws = blobnet.Workspace({"a": b"old"})
    with pytest.raises(blobnet.Error, match=r"no 'wieght' in db\. Did you mean 'weight'"):
        load(["a", "wieght"], ws)
    with pytest.raises(blobnet.CorruptDBError, match="cut"):
        load(["a", "c"], ws, dbs=["db", "cut"])
    assert dict(ws) == {"a": b"old"}
    assert list(load(["a", "absent"], ws, allow_incomplete=1)) == ["a"]


def test_a_tied_array_loads_under_each_of_its_names():
    blobnet.save("db", dict.fromkeys("ab", np.ones(2)))
    assert list(load(["b"])) == ["b"]


def test_blobs_saved_on_a_gpu_load_unless_the_device_is_to_be_kept():
    where = {"db": DATA / "caffe2/cuda.minidb", "absolute_path": 1, "load_all": 1}
    assert load(**where)["gpu_1/w"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(blobnet.Error, match=r"'gpu_1/n'.*CUDA.*Drop keep_device"):
        load(keep_device=1, **where)


def test_db_exists_is_true_only_for_a_db_of_that_type(db_type):
    Path("text").write_text("This is no db.")
    os.mkdir("folder")
    blobnet.save("db", {"x": np.ones(99)}, db_type)
    assert not any(exists(name, db_type) for name in ("text", "folder", "absent"))
    assert [kind for kind in ("minidb", "lmdb", "leveldb") if exists("db", kind)] == [db_type]
    damage("db")
    assert exists("db", db_type)
    assert sorted(os.listdir()) == ["db", "folder", "text"]


def test_db_exists_refuses_mistakes():
    with pytest.raises(blobnet.Error, match="no db_type 'mindb'"):
        exists("db", "mindb")
    with pytest.raises(blobnet.Error, match="'db_name' is required"):
        run(blobnet.Workspace(), "DBExists", [], ["y"], **DB)


@pytest.mark.parametrize(
    ("pattern", "name"), [("%d", "8589934592"), ("%#llx%%", "0x200000000%"), ("last", "last")]
)
def test_checkpoint_formats_the_whole_iteration_and_may_write_it_again(db_type, pattern, name):
    for _ in range(2):
        run(
            blobnet.Workspace({"n": np.int64([2**33])}),
            "Checkpoint",
            "n",
            db=pattern,
            db_type=db_type,
        )
    assert os.listdir() == [name]


@pytest.mark.parametrize(
    ("pattern", "counter"), [("%s", [1]), ("%d_%d", [1]), ("50%", [1]), ("%d", [])]
)
def test_checkpoint_refuses_what_would_crash_caffe2(pattern, counter):
    with pytest.raises(blobnet.Error, match=r"not a pattern|is empty"):
        run(
            blobnet.Workspace({"n": np.int64(counter)}),
            "Checkpoint",
            "n",
            db=pattern,
            db_type="minidb",
        )


@pytest.mark.parametrize("background", [False, True])
def test_checkpoint_keeps_the_newest_of_a_series_that_a_checkpointer_reads(db_type, background):
    ws, net = blobnet.Workspace({"n": np.int64([0])}), blobnet.Net()
    net.Checkpoint(
        net.Iter("n", "n"), db="at_%d", db_type=db_type, every=2, keep=2, background=background
    )
    ws.run(net, 11)
    assert blobnet.Checkpointer("at_%d").restore().state["n"] == 10
    assert sorted(os.listdir()) == ["at_10", "at_8"]


def test_a_background_checkpoints_failure_is_raised_by_a_later_run():
    ws, net = blobnet.Workspace({"n": np.int64([0])}), blobnet.Net()
    net.Checkpoint(net.Iter("n", "n"), db="nowhere/%d", db_type="minidb", background=True)
    ws.run(net)
    with pytest.raises(blobnet.Error, match="nowhere/1"):
        ws.run(net)


def test_a_background_checkpoints_failure_is_raised_even_by_a_net_made_anew():
    ws = blobnet.Workspace({"n": np.int64([1])})
    arguments = {"db": "nowhere/%d", "db_type": "minidb", "background": True}
    run(ws, "Checkpoint", ["n"], **arguments)
    with pytest.raises(blobnet.Error, match="nowhere/1"):
        run(ws, "Checkpoint", ["n"], **arguments)


def test_checkpoints_hold_the_random_streams_and_plain_saves_do_not():
    ws, noise = blobnet.Workspace({"n": np.int64([1])}), blobnet.Net()
    noise.GaussianFill([], "shared", shape=[2])
    noise.GaussianFill([], "seeded", shape=[2], random_seed=3)

    def draws(workspace):
        workspace.run(noise)
        return [workspace["shared"].tolist(), workspace["seeded"].tolist()]

    draws(ws)
    run(ws, "Checkpoint", "n", db="at_%d", db_type="minidb")
    expected = draws(ws)
    for target in (ws, blobnet.Workspace()):
        blobnet.Checkpointer("at_%d").restore(target)
        assert draws(target) == expected
    assert not set(map(tuple, draws(load(ws=ws, db="at_1", load_all=1)))) & set(
        map(tuple, expected)
    )


def reader(db_type, **arguments):
    write_dataset("rows", [np.arange(7)], db_type)
    return run(
        blobnet.Workspace(), "CreateDB", [], ["reader"], db="rows", db_type=db_type, **arguments
    )


def batch(ws, size):
    return run(ws, "TensorProtosDBInput", ["reader"], ["x"], batch_size=size)["x"].tolist()


def test_a_saved_reader_keeps_its_shard_and_its_place(db_type):
    ws = reader(db_type, num_shards=2, shard_id=1)
    assert batch(ws, 4) == [1, 3, 5, 1]
    blobnet.save("db", ws)
    assert batch(load(["reader"]), 3) == batch(ws, 3) == [3, 5, 1]


def test_a_reader_is_not_resumed_in_another_dataset(db_type):
    ws = reader(db_type)
    batch(ws, 5)
    blobnet.save("db", ws)
    write_dataset("rows", [np.arange(3)], db_type)
    with pytest.raises(blobnet.Error, match="Cannot resume reading rows"):
        load(["reader"])
    assert "reader" in blobnet.load("db")


def test_a_damaged_dataset_keeps_failing_and_never_seems_shorter():
    write_dataset("rows", [np.arange(7)])
    os.truncate("rows", os.path.getsize("rows") - 1)
    ws = run(blobnet.Workspace(), "CreateDB", [], ["reader"], db="rows", db_type="minidb")
    for _ in range(2):
        with pytest.raises(blobnet.CorruptDBError, match="rows"):
            batch(ws, 7)


def test_records_that_differ_in_shape_are_named():
    write_dataset("rows", [[np.ones(2), np.ones(3)]])
    ws = run(blobnet.Workspace(), "CreateDB", [], ["reader"], db="rows", db_type="minidb")
    with pytest.raises(blobnet.Error, match=r"b'0001' of rows holds float64\[3\]"):
        batch(ws, 2)


def test_load_reads_on_from_where_a_reader_stands():
    blobs = {"a": np.ones(1), "b": np.ones(2), "c": np.ones(3)}
    blobnet.save("db", blobs)
    ws = run(blobnet.Workspace(), "CreateDB", [], ["reader"], **DB)
    assert_same(run(ws, "Load", ["reader"], ["b"])["b"], blobs["b"])
    with pytest.raises(blobnet.Error, match="no 'a'"):
        run(ws, "Load", ["reader"], ["a"])
    assert_same(run(ws, "Load", ["reader"], ["c"])["c"], blobs["c"])


def test_an_empty_db_is_not_loaded_in_silence():
    write_records("db", [])
    with pytest.warns(UserWarning, match="holds no records"):
        assert not load(load_all=1)


def test_load_stops_gradients_and_db_exists_refuses_them():
    net = blobnet.Net()
    net.Sqr(net.Load([], "w", **DB), "y")
    assert set(net.AddGradientOperators(["y"])) == {"w", "y"}
    net = blobnet.Net()
    with pytest.raises(blobnet.Error, match="no gradient"):
        net.AddGradientOperators([net.DBExists([], "y", db_name="db")])
