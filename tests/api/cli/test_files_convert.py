import collections
import itertools
import os
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import blobnet
from blobnet.base import threads
from blobnet.db.drivers.minidb import MiniReader
from support.cli import report, run
from support.ranks import on_ranks
from support.storage import DATA, assert_same, records_of

W = np.arange(6, dtype="f4").reshape(2, 3)
NUMBERS = {
    "bool": np.array([True, False, True]),
    "a/b é": W,
    "scalar": np.array(-(2**62)),
    "empty": np.zeros((0, 2), "f2"),
    "long": np.arange(1_000_003, dtype="u2"),
    "complex": np.array([1j, np.nan], "c8"),
}


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


def test_tensors_survive_a_trip_through_every_format():
    blobnet.save("first", NUMBERS)
    paths = [
        "first",
        *(f"x.{s}" for s in ("safetensors", "lmdb", "npz", "leveldb", "shards", "minidb")),
    ]
    for source, output in itertools.pairwise(paths):
        assert not run("convert", source, output).stderr
    assert_same(blobnet.load("x.minidb"), NUMBERS)
    assert_same(dict(np.load("x.npz")), NUMBERS)


@pytest.mark.parametrize("output", ["x.minidb", "x.lmdb", "x.leveldb", "x.shards"])
def test_a_db_keeps_nesting_ties_and_notes(output):
    inner = collections.OrderedDict(w=W, tied=W, text=np.array(["é"]), raw=b"\0", none=None)
    state = {"z": inner, 3: [np.float16(1), (2.5, "s")], "b": W.astype(ml_dtypes.bfloat16)}
    with blobnet.Checkpointer("run") as saver:
        saver.save(9, state, epoch=2, score=0.5)
    os.mkdir("copy")
    run("convert", "run", f"copy/9{output}")
    found = blobnet.Checkpointer(f"copy/%d{output}").restore()
    assert_same(found.state, state)
    assert (found.epoch, found.score, found.state["z"]["w"] is found.state["z"]["tied"]) == (
        2,
        0.5,
        True,
    )


def test_a_workspace_keeps_its_random_streams_and_its_counters():
    net, ws, copy = blobnet.Net("n"), blobnet.Workspace(seed=1), blobnet.Workspace(seed=2)
    net.UniformFill([], "x", shape=[3])
    net.CreateCounter([], "counter", init_count=5)
    ws.run(net)
    with blobnet.Checkpointer("run") as saver:
        saver.save(1, ws)
    os.mkdir("copy")
    run("convert", "run", "copy/step_00000001.minidb")
    blobnet.Checkpointer("copy").restore(copy)
    ours, theirs = (dict(records_of(f"{run}/step_00000001.minidb")) for run in ("run", "copy"))
    assert ours[b"counter"][49:] == theirs[b"counter"][49:]
    ws.run(net)
    copy.run(net)
    assert_same(copy["x"], ws["x"])


def test_the_shards_of_several_ranks_are_joined():
    script = """
        part = blobnet.Slice(np.full((2, 1), rank), (0, rank), (2, size))
        blobnet.save("db", {"w": part, "own": blobnet.PerRank(np.full(1, rank))}, "shards")
    """
    on_ranks(2, script)
    assert "PerRank" in run("convert", "db", "x.minidb").stderr
    expected = {"w": np.array([[0, 1], [0, 1]]), "own": [np.array([0]), np.array([1])]}
    assert_same(blobnet.load("x.minidb"), expected)


@pytest.mark.parametrize(
    "name", ["kinds.lmdb", "chunked.leveldb", "bfloat16.minidb", "legacy.minidb"]
)
def test_caffe2s_dbs_convert_to_what_they_load_as(name):
    run("convert", DATA / "caffe2" / name, "x.minidb")
    assert_same(blobnet.load("x.minidb"), blobnet.load(DATA / "caffe2" / name))


def test_paddles_parameters_convert():
    run("convert", DATA / "paddle/hub_ckpt", "x.npz")
    expected = np.load(DATA / "paddle/expected/hub_ckpt.npz")
    for name, array in np.load("x.npz").items():
        assert_same(array, expected[f"var:{name}"])


def test_safetensors_own_library_agrees_with_ours():
    torch, library = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    kinds = [torch.int8, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float64]
    state = {str(kind): torch.arange(3).to(kind) for kind in kinds}
    library.save_file(state, "in.safetensors", {"by": "me"})
    assert "'by': 'me'" in run("convert", "in.safetensors", "x.minidb").stderr
    for name, array in blobnet.load("x.minidb").items():
        assert (f"torch.{array.dtype}", array.tolist()) == (name, [0, 1, 2])
    run("convert", "in.safetensors", "out.safetensors")
    with library.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"by": "me"}
        for name, tensor in state.items():
            assert (file.get_tensor(name).dtype, file.get_tensor(name).tolist()) == (
                tensor.dtype,
                [0, 1, 2],
            )


@pytest.mark.parametrize("is_zip", [True, False])
def test_pytorchs_files_convert_with_their_nesting(is_zip):
    torch = pytest.importorskip("torch")
    model, copy = (torch.nn.BatchNorm1d(2).bfloat16() for _ in range(2))
    model.weight.data += 1
    torch.save(
        {"model": model.state_dict(), "epoch": 3}, "x.bin", _use_new_zipfile_serialization=is_zip
    )
    run("convert", "x.bin", "x.minidb")
    assert blobnet.load("x.minidb", into={"model": copy, "epoch": 0})["epoch"] == 3
    assert copy.weight.tolist() == [2, 2]


def test_pytorchs_own_kinds_of_settings_become_plain():
    torch = pytest.importorskip("torch")
    torch.save({"size": torch.Size([2]), "config": [torch.float16]}, "x.pt")
    assert "'config/0'" in run("convert", "x.pt", "x.minidb").stderr
    assert blobnet.load("x.minidb") == {"size": (2,), "config": ["torch.float16"]}


def test_pytorchs_files_run_no_code_and_need_no_pytorch(monkeypatch):
    torch = pytest.importorskip("torch")
    torch.save({"x": Bomb()}, "x.pt")
    assert "mkdir" in run("convert", "x.pt", "x.minidb", status=2).stderr
    assert os.listdir() == ["x.pt"]
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "mkdir" in run("ls", "x.pt").stdout
    os.truncate("x.pt", 200)
    run("ls", "x.pt", status=1)


def test_npz_is_never_unpickled():
    np.savez("x.npz", w=W, bomb=np.array([Bomb()]))
    assert "pickled" in run("show", "x.npz", "bomb", status=2).stderr
    assert "'bomb'" in run("convert", "x.npz", "x.minidb", status=2).stderr
    assert report("convert", "x.npz", "x.minidb", "--partial")["left_out"] == ["bomb"]
    assert (list(blobnet.load("x.minidb")), os.path.exists("exploded")) == (["w"], False)


def test_numpys_text_and_layouts_keep_their_values():
    text = {"u": np.array([["é", "bc"]]), "s": np.array([b"a\0b"])}
    np.savez_compressed("x.npz", **text, swapped=W.astype(">f4"), by_columns=np.asfortranarray(W))
    run("convert", "x.npz", "x.minidb")
    run("convert", "x.minidb", "y.npz")
    for loaded in (blobnet.load("x.minidb"), dict(np.load("y.npz"))):
        assert_same(loaded, {**text, "swapped": W, "by_columns": W})


@pytest.mark.parametrize(
    ("name", "value", "output"),
    [
        ("x", np.array(["a"]), "x.safetensors"),
        ("x", np.ones(1, "c16"), "x.safetensors"),
        ("__metadata__", W + 1, "x.safetensors"),
        ("x", b"bytes", "x.npz"),
        ("x", np.ones(1, ml_dtypes.bfloat16), "x.npz"),
        ("x", np.array([b"a\0"], object), "x.npz"),
        ("../x", W + 1, "x.npz"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(name, value, output):
    blobnet.save("db", {name: value, "w": W})
    assert repr(name) in run("convert", "db", output, status=2).stderr
    assert os.listdir() == ["db"]
    assert repr(name) in run("convert", "db", output, "--partial").stderr
    assert [blob["name"] for blob in report("ls", output)["blobs"]] == ["w"]


def test_scalars_notes_and_ties_are_not_lost_silently():
    with blobnet.Checkpointer("run") as saver:
        saver.save(1, {"m": {"w": W, "tied": W}, "lr": 0.5}, score=1.0)
    said = run("convert", "run", "x.npz").stderr
    assert all(word in said for word in ("'lr'", "'score'", "'m/tied'", "nesting"))
    assert_same(dict(np.load("x.npz")), {"m/w": W, "m/tied": W})


@pytest.mark.parametrize("output", ["x.minidb", "x.lmdb", "x.safetensors", "x.npz"])
def test_a_failure_midway_leaves_the_old_output(output):
    blobnet.save("db", {"a": W, "z": W + 1})
    run("convert", "db", output)
    assert "--force" in run("convert", "db", output, status=2).stderr
    Path("bad").write_bytes(Path("db").read_bytes()[:-1] + b"?")
    assert "'z'" in run("convert", "bad", output, "--force", status=1).stderr
    run("diff", "db", output)
    assert sorted(os.listdir()) == ["bad", "db", output]


def test_in_may_be_out_only_if_nothing_is_lost(db_type):
    pytest.importorskip("zstandard")
    state = {"w": np.zeros(100_000), "lr": 0.5}
    blobnet.save(path := f"x.{db_type}", state, db_type)
    run("convert", path, path, status=2)
    assert "in place" in run("convert", path, path, "--force", "--to", "npz", status=2).stderr
    run("convert", path, path, "--force", "--compress")
    assert_same(blobnet.load(path), state)
    assert len(records_of(path)[0][1]) < 10_000


def test_an_output_that_cannot_be_written_is_a_mistake():
    blobnet.save("db", {"a": W, "b": W + 1})
    os.makedirs("folder.npz/precious")
    for output in ("x.pt", "x", "absent/x.npz", "absent/x.minidb", "folder.npz", "x.npy"):
        run("convert", "db", output, "--force", status=2)
    assert sorted(os.listdir()) == ["db", "folder.npz"]


def test_memory_is_bounded_by_the_largest_tensor():
    size = 8 << 20
    blobnet.save("x.minidb", {f"w{n}": np.full(size // 4, n, "f4") for n in range(10)})
    paths = ["x.minidb", "x.lmdb", "x.safetensors", "x.npz", "x.shards", "y.minidb"]
    for command in [*(("convert", *p) for p in itertools.pairwise(paths)), ("diff", *paths[:2])]:
        tracemalloc.start()
        with threads.limited_to(2):
            run(*command)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 5 * size, command


def test_a_db_is_scanned_once_however_many_tensors_it_has(monkeypatch):
    blobnet.save("db", {f"w{n}": W + n for n in range(50)})
    scans, scan = [], MiniReader.scan
    monkeypatch.setattr(MiniReader, "scan", lambda *a: scans.append(a) or scan(*a))
    run("convert", "db", "x.lmdb")
    assert len(scans) == 1
