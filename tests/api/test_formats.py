"""`open`, `load` and `verify` on what is no db."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.base.errors import MissingDBError
from support.cli import run
from support.storage import assert_same

STATE = {"a.w": np.arange(6, dtype="f4").reshape(3, 2), "b.w": np.arange(3, dtype="f4")}
FILES = ["m.safetensors", "m.npz", "m.pdparams", "m.pt", "old.pt"]
INDEX = "hf/model.safetensors.index.json"
SHARDS = [f"hf/model-0000{n}-of-00002.safetensors" for n in (1, 2)]


def write(path, state=STATE):
    if path.endswith(".pdparams"):
        Path(path).write_bytes(pickle.dumps(state, 2))
    elif path.endswith((".pt", ".bin")):
        torch = pytest.importorskip("torch")
        tensors = {name: torch.tensor(array) for name, array in state.items()}
        torch.save(tensors, path, _use_new_zipfile_serialization=path != "old.pt")
    else:
        blobnet.save("source", state)
        run("convert", "source", path)


def zeros():
    return {name: np.zeros_like(array) for name, array in STATE.items()}


def write_index(weight_map, path=INDEX):
    Path(path).write_text(json.dumps({"weight_map": weight_map}))


@pytest.fixture
def sharded():
    os.mkdir("hf")
    for shard, name in zip(SHARDS, STATE, strict=True):
        write(shard, {name: STATE[name]})
    write_index(dict(zip(STATE, map(os.path.basename, SHARDS), strict=True)))
    return "hf"


@pytest.mark.parametrize("path", FILES)
def test_a_foreign_file_is_read_as_a_db_is(path):
    write(path)
    assert_same(blobnet.load(path, into=zeros()), STATE)
    assert list(blobnet.load(path, names=["a"], rename={"a.": "x."})) == ["x.w"]
    assert blobnet.verify(path).blobs == 2
    with blobnet.open(path) as stored:
        assert stored["a.w"][1].tolist() == [2, 3]


@pytest.mark.parametrize("path", FILES)
@pytest.mark.parametrize("size", [0, 5, 70, -1])
def test_a_cut_foreign_file_is_damaged_and_changes_nothing(path, size):
    write(path)
    Path(path).write_bytes(Path(path).read_bytes()[:size])
    state = zeros()
    with pytest.raises(blobnet.CorruptDBError, match=path):
        blobnet.load(path, into=state)
    assert_same(state, zeros())


@pytest.mark.parametrize("name", ["model", "x.pb", "x.json", "x.pt"])
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_db_that_is_named_as_another_format_has_the_errors_of_a_db(name, scheme):
    location = scheme + os.path.abspath(name)
    with pytest.raises(MissingDBError):
        blobnet.load(location)
    blobnet.save(name, STATE)
    os.truncate(name, 6)
    with pytest.raises(blobnet.CorruptDBError):
        blobnet.load(location)


@pytest.mark.parametrize("path", ["m.safetensors", "m.npz"])
def test_a_foreign_file_at_a_url_is_not_called_damaged(path):
    write(path)
    with pytest.raises(blobnet.Error, match="Download it") as caught:
        blobnet.load(f"file://{os.path.abspath(path)}")
    assert not isinstance(caught.value, blobnet.CorruptDBError)


def test_a_path_that_is_no_pattern_is_missing():
    with pytest.raises(MissingDBError):
        blobnet.load("a%d%s")


@pytest.mark.parametrize("folder", ["run", "memory://formats/run"])
@pytest.mark.parametrize("pattern", ["", "/at_%03d.minidb"])
def test_a_run_stands_for_its_newest_step(folder, pattern, tmp_path):
    folder += tmp_path.name
    with blobnet.Checkpointer(folder + pattern) as steps:
        steps.save(9, {"n": 9})
        steps.save(10, {"n": 10})
    assert blobnet.load(folder) == blobnet.load(folder + pattern) == {"n": 10}


def test_a_tied_name_that_a_file_leaves_out_is_filled():
    write("m.safetensors")
    state = zeros()
    state["tied.w"] = state["a.w"]
    assert blobnet.load("m.safetensors", into=state)["tied.w"].tolist() == STATE["a.w"].tolist()
    with pytest.raises(blobnet.Error, match=r"missing: state\['tied\.w'\]"):
        blobnet.load("m.safetensors", into=zeros() | {"tied.w": np.zeros((3, 2), "f4")})


def test_the_hubs_cache_of_links_is_read(sharded):
    os.makedirs(snapshot := "models--a--b/snapshots/0")
    for name in os.listdir(sharded):
        os.symlink(f"../../../hf/{name}", f"{snapshot}/{name}")
    assert_same(blobnet.load(snapshot), STATE)
    with pytest.raises(blobnet.Error, match="Name one of the folders in its `snapshots`"):
        blobnet.load("models--a--b")


def test_shards_of_pytorchs_are_read():
    os.mkdir("hf")
    files = {name: f"pytorch_model-0000{n}-of-00002.bin" for n, name in enumerate(STATE, 1)}
    for name, file in files.items():
        write(f"hf/{file}", {name: STATE[name]})
    write_index(files, "hf/pytorch_model.bin.index.json")
    assert_same(blobnet.load("hf", into=zeros()), STATE)


def test_the_index_of_a_variant_is_found(sharded):
    os.rename(INDEX, "hf/model.safetensors.index.fp16.json")
    assert_same(blobnet.load(sharded), STATE)


@pytest.mark.parametrize("other", ["zero_to_fp32.py", "__0_0.distcp", "saved_model.pb"])
def test_whole_weights_count_for_more_than_what_lies_beside_them(sharded, other):
    Path(sharded, other).write_text("other")
    assert_same(blobnet.load(sharded), STATE)


@pytest.mark.parametrize("lost", [SHARDS[1:], SHARDS])
def test_a_missing_shard_is_named(sharded, lost):
    for shard in lost:
        os.remove(shard)
    with pytest.raises(blobnet.CorruptDBError, match=os.path.basename(lost[0])):
        blobnet.load(sharded)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({}, "names no tensor"),
        ([], "no JSON with a weight_map"),
        ({"a.w": "../source"}, "leads outside"),
        ({"a.w": "pipe.bin"}, "not a regular file"),
        ({"a.w": "."}, "not a regular file"),
        ({"c.w": os.path.basename(SHARDS[0])}, "does not hold it"),
    ],
)
def test_a_wrong_index_is_refused(sharded, weight_map, cause):
    os.mkfifo("hf/pipe.bin")
    write_index(weight_map)
    with pytest.raises(blobnet.Error, match=cause):
        blobnet.load(sharded)
