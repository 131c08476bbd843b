"""What is whole, and no checkpoint of ours, is named and never called damaged."""

import bz2
import functools
import gzip
import json
import lzma
import os
import pickle
import re
import shutil
import sqlite3
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.cli import report, run
from support.models import write_dataset
from support.serving import PADDLE, small_model
from support.storage import DATA, files_of, write_records

W = np.arange(3, dtype="f4")
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5e' * 32}\nsize 40961\n".encode()
NOISE = np.random.default_rng(0).bytes(5000)
PIR = json.dumps({"base_code": {"magic": "pir", "version": 1}, "program": {}}).encode()
TENSOR = bytes(16) + struct.pack("<i", 4) + b"\x08\x05\x10\x02" + bytes(8)


def load_operator(path, db_type="minidb"):
    net = blobnet.Net()
    net.Load([], [], db=str(path), db_type=db_type, absolute_path=1, load_all=1)
    blobnet.Workspace().run(net)


def assert_named(words, *attempts):
    for attempt in attempts:
        with pytest.raises(blobnet.Error, match=words) as raised:
            attempt()
        assert not isinstance(raised.value, blobnet.CorruptDBError | FileNotFoundError)
        assert "damaged" not in str(raised.value)


def assert_named_by_loads(path, words, db_type="minidb"):
    assert_named(
        words,
        lambda: blobnet.load(path),
        lambda: blobnet.load(path, names=["w"]),
        lambda: blobnet.verify(path),
        lambda: load_operator(path, db_type),
    )


def assert_named_everywhere(path, words, db_type="minidb"):
    assert_named_by_loads(path, words, db_type)
    for command in ("ls", "verify"):
        assert re.search(words, run(command, path, status=2).stderr)


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


@pytest.mark.parametrize("name", ["state.minidb", "state", "model.pt"])
@pytest.mark.parametrize(
    ("words", "data"),
    {
        "LFS": LFS,
        "Xet": b"# xet version 0\nfilesize = 12\nhash = 'ab'\n",
        "annex": b"/annex/objects/SHA256E-s12--ab.minidb\n",
        "DVC": b"outs:\n- md5: ab\n  size: 12\n  path: state\n",
        "HTML": b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
        "failed download": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
        "server's message": b'{"error":"Invalid username or password."}',
        "GGUF": b"GGUF\3\0\0\0" + NOISE,
        "HDF5": b"\x89HDF\r\n\x1a\n" + NOISE,
        "TensorFlow Lite": b"\x1c\0\0\0TFL3" + NOISE,
        "msgpack": b"\x81\xa6params\x81\xa1w\xc7\x03\x01abc",
        "pickle": pickle.dumps({"w": W}),
        "joblib": zlib.compress(pickle.dumps(W), 3),
        "gzip": gzip.compress(NOISE),
        "bzip2": bz2.compress(NOISE),
        "xz": lzma.compress(NOISE),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_a_file_is_named_by_its_content_whatever_it_is_called(name, words, data):
    write({name: data})
    assert_named_everywhere(name, words)
    net, _ = small_model()
    assert_named(
        words,
        lambda: blobnet.Predictor.load(name),
        lambda: blobnet.Predictor.load(net, name),
        lambda: blobnet.Predictor.from_bytes(data),
        lambda: blobnet.load_checkpoint(name, {}),
    )


@pytest.mark.parametrize(
    ("words", "members"),
    [
        ("DCP", [".metadata", "__0_0.distcp"]),
        ("DeepSpeed", ["latest", "global_step9/mp_rank_00_model_states.pt"]),
        ("Orbax", ["_CHECKPOINT_METADATA", "model/_METADATA"]),
        ("Orbax", ["10/_CHECKPOINT_METADATA"]),
        ("Zarr", ["zarr.json", "c/0"]),
        ("TensorFlow", ["saved_model.pb", "variables/variables.index"]),
        ("TensorFlow", ["checkpoint", "ckpt-1.index", "ckpt-1.data-00000-of-00001"]),
        ("Hugging Face", ["config.json", "model-00001-of-00002.safetensors"]),
        ("Hugging Face", ["checkpoint-500/pytorch_model.bin"]),
    ],
)
def test_another_librarys_folder_is_named(words, members):
    write({f"saved/{member}": NOISE for member in members})
    assert_named_everywhere("saved", words)
    assert_named(words, lambda: blobnet.Predictor.load("saved"))
    with pytest.warns(UserWarning, match=f"{words}.*afresh"):
        assert not blobnet.load_checkpoint("saved", {}).found


def test_what_pytorch_writes_is_named():
    torch = pytest.importorskip("torch")
    import torch.distributed.checkpoint as dcp

    with pytest.warns(UserWarning, match="single process"):
        dcp.save({"w": torch.ones(3)}, checkpoint_id="saved", no_dist=True)
    for path in ("saved", "saved/.metadata", "saved/__0_0.distcp"):
        assert_named_everywhere(path, "DCP")
    for is_zip in (True, False):
        torch.save({"w": torch.ones(3)}, "x.bin", _use_new_zipfile_serialization=is_zip)
        assert_named("PyTorch.*blobnet convert x.bin", lambda: load_operator("x.bin", "minidb"))


def test_what_is_asked_for_as_a_db_is_named_with_the_way_to_read_it():
    np.save("x.npy", W)
    np.savez("x.npz", w=W)
    run("convert", "x.npz", "x.safetensors")
    write({"x.pdparams": pickle.dumps({"w": W})})
    for path in ("x.npy", "x.npz", "x.safetensors", "x.pdparams", PADDLE / "hub_ckpt"):
        assert_named("blobnet convert", functools.partial(load_operator, path, "minidb"))
    small_model()[0].save("net.model")
    assert report("verify", "net.model")["ok"]
    for path in ("net.model", PADDLE / "mlp", DATA / "packed/tiny_cnn.lite"):
        assert_named("Predictor", functools.partial(blobnet.load, path, db_type="minidb"))


def test_an_archive_of_a_db_is_no_damaged_db():
    blobnet.save("db", {"w": W})
    with tarfile.open("a", "w", format=tarfile.GNU_FORMAT) as tar, zipfile.ZipFile("b", "w") as zip:
        tar.add("db")
        zip.write("db")
    assert_named_everywhere("a", "tar archive")
    assert_named_everywhere("b", "zip archive")


def test_a_file_so_large_that_it_passes_for_a_minidb_is_named():
    write({"model": b"GGUF\3\0\0\0"})
    os.truncate("model", 2**31)
    assert_named_everywhere("model", "GGUF")


def test_text_unknown_files_and_unrelated_folders_are_no_damage():
    write({"notes.txt": "Größe: 3\n".encode(), "x.xyz": NOISE, "photos/a.jpg": NOISE})
    sqlite3.connect("table.db").executescript("create table t (x)").connection.close()
    for path, words in [
        ("notes.txt", "plain text"),
        ("x.xyz", "no db, nor of any format"),
        ("photos", r"no db.*a\.jpg"),
        ("table.db", "SQLite"),
    ]:
        assert_named_everywhere(path, words)


def test_a_runs_folder_that_is_asked_for_as_a_db_points_to_the_checkpointer():
    with blobnet.Checkpointer("run") as steps:
        steps.save(1, {"w": W})
    assert_named("run's folder.*Checkpointer", lambda: load_operator("run", "minidb"))


@pytest.mark.parametrize("path", ["export", "export/x.json", "export/x.pdiparams", "export/x"])
def test_paddle_3s_export_is_named_by_any_of_its_paths(path):
    write({"export/x.json": PIR, "export/x.pdiparams": TENSOR})
    assert_named_everywhere(path, "Paddle 3")
    assert_named("Paddle 3", lambda: blobnet.Predictor.load(path))


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("Datum", b"\x08\x01\x10\x02\x18\x02\x22\x04abcd\x28\x01"),
        ("dataset", b'{"label": 1}'),
        ("dataset", pickle.dumps(W)),
        ("dataset", NOISE),
    ],
    ids=["Datum", "JSON", "pickles", "noise"],
)
def test_a_db_of_other_values_is_a_dataset(db_type, words, value):
    write_records("rows", [(b"%08d" % n, value) for n in range(100)], db_type)
    assert_named_everywhere("rows", words, db_type)


def test_rows_of_tensors_are_a_dataset(db_type):
    write_dataset("rows", [np.arange(5)], db_type)
    assert_named_everywhere("rows", "dataset of TensorProtos", db_type)
    assert_named("dataset", lambda: blobnet.Predictor.load(small_model()[0], "rows"))


@pytest.mark.parametrize("db_type", ["lmdb", "leveldb", "shards"])
def test_a_pointer_in_place_of_any_file_of_a_db_is_named(db_type):
    blobnet.save("db", {"w": W}, db_type)
    for file in files_of("db"):
        whole = file.read_bytes()
        if whole:
            file.write_bytes(LFS)
            assert_named_by_loads("db", "LFS", db_type)
            assert "LFS" in run("verify", "db", status=2).stderr
            file.write_bytes(whole)


@pytest.mark.parametrize(
    "file", ["legacy_dir/__model__", "legacy_dir/fc_0.b_0", "mlp/inference.pdiparams"]
)
def test_a_pointer_in_a_models_folder_is_named(file):
    folder = shutil.copytree(PADDLE / Path(file).parent, Path(file).parent)
    write({file: LFS})
    assert_named("LFS", lambda: blobnet.Predictor.load(folder))
    assert "LFS" in run("verify", folder, status=2).stderr


def test_text_in_place_of_paddles_parameters_is_named():
    shutil.copytree(PADDLE / "mlp", "mlp")
    write(dict.fromkeys(["mlp/inference.pdiparams", "run/model.pdparams"], b"Entry not found"))
    assert_named(
        "plain text",
        lambda: blobnet.Predictor.load("mlp"),
        lambda: blobnet.load_checkpoint("run", {}),
    )


def test_files_that_dvc_or_an_annex_has_not_fetched_are_named():
    write({"a.dvc": b"outs:\n- md5: ab\n"})
    os.symlink(".git/annex/objects/ab/cd/SHA256E-s12--ab", "b")
    assert_named_everywhere("a", "dvc pull")
    assert_named_everywhere("b", "git annex get")


def test_a_run_stops_at_a_step_that_was_not_fetched_but_passes_over_an_overwritten_one():
    with blobnet.Checkpointer("run") as steps:
        for step in (1, 2):
            steps.save(step, {"w": W})
    write({"run/step_00000002.minidb": LFS})
    assert_named("LFS", blobnet.Checkpointer("run").restore)
    for command in ("ls", "verify"):
        done = run(command, "run", status=2)
        assert "LFS" in done.stderr
        assert "step_00000001" in done.stdout
        assert "damaged" not in done.stdout.lower()
    write({"run/step_00000002.minidb": b"a line of some log\n"})
    with pytest.warns(UserWarning, match="Passing over step 2"):
        assert blobnet.Checkpointer("run").restore().step == 1


@pytest.mark.parametrize("name", ["model.pt", "model.pb", "x.ckpt"])
@pytest.mark.parametrize("key", ["w", '{"a', "k" * 7, "k" * 117])
@pytest.mark.slow
def test_a_damaged_db_is_damaged_whatever_it_is_called_and_holds(name, key):
    blobnet.save(name, {key: np.frombuffer(b"ustar\0" * 50 + LFS, np.uint8)})
    whole = Path(name).read_bytes()
    flips = (
        whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
        for at in range(24)
        for bit in range(8)
    )
    for data in (*flips, *(whole[:size] for size in range(200)), bytes(len(whole))):
        write({name: data})
        with pytest.raises(blobnet.CorruptDBError):
            blobnet.load(name)


def test_a_stray_file_hides_no_damage():
    blobnet.save("db", {"w": W}, "lmdb")
    write({"db/model.safetensors": LFS})
    os.truncate("db/data.mdb", 100)
    with pytest.raises(blobnet.CorruptDBError):
        blobnet.load("db")
