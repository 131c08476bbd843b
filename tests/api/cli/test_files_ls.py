import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import predictor_exporter
from blobnet.db.drivers.files import FileReader
from blobnet.db.records import single
from support.cli import report, run
from support.storage import DATA, damage, write_records

W = np.arange(6, dtype="f4").reshape(2, 3)


def listed(path):
    return {b["name"]: (b["type"], b["shape"], b["bytes"]) for b in report("ls", path)["blobs"]}


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "leveldb", "shards"])
def test_a_db_lists_its_blobs_in_their_order_with_ties_and_scalars(db_type):
    state = {"z": W, "model": {"tied": W, "id": np.int64(3)}, "betas": (0.9, np.nan), "raw": b"ab"}
    blobnet.save("db", state, db_type)
    found = report("ls", "db")
    assert [(b["name"], b["type"], b["shape"], b.get("same_as")) for b in found["blobs"]] == [
        ("z", "float32", [2, 3], None),
        ("model/tied", "float32", [2, 3], "z"),
        ("model/id", "int64", [], None),
        ("raw", "std::string", None, None),
    ]
    assert (found["format"], found["scalars"]) == (db_type, {"betas": [0.9, "NaN"]})


@pytest.mark.parametrize("is_sealed", [True, False])
def test_payloads_are_not_read(monkeypatch, is_sealed):
    state = {f"w{n}": np.ones(1 << 18, "f4") for n in range(4)}
    if is_sealed:
        blobnet.save("db", state)
    else:
        write_records("db", [(n.encode(), single.serialize(n, x)) for n, x in state.items()])
    sizes, read, read_into = [], FileReader.read, FileReader.read_into
    monkeypatch.setattr(FileReader, "read", lambda *a: sizes.append(a[2]) or read(*a))
    monkeypatch.setattr(
        FileReader, "read_into", lambda *a: sizes.append(len(a[3])) or read_into(*a)
    )
    assert listed("db") == dict.fromkeys(state, ("float32", [1 << 18], 1 << 20))
    assert 0 < sum(sizes) < 1 << 17


@pytest.mark.parametrize("name", ["kinds.minidb", "kinds.leveldb", "chunked.lmdb", "legacy.minidb"])
def test_caffe2s_dbs_list_as_they_load(name):
    loaded = blobnet.load(DATA / "caffe2" / name)
    shapes = {n: list(x.shape) if isinstance(x, np.ndarray) else None for n, x in loaded.items()}
    assert {n: shape for n, (_, shape, _) in listed(DATA / "caffe2" / name).items()} == shapes


def test_a_run_lists_its_steps_and_its_best_by_its_own_measure():
    with blobnet.Checkpointer("run", higher_is_better=False) as saver:
        for step, score in [(1, 0.5), (2, 0.1), (3, 0.3)]:
            saver.save(step, {"w": W}, epoch=7, score=score)
    found = report("ls", "run")
    assert [(s["step"], s["epoch"], s["score"]) for s in found["steps"]] == [
        (1, 7, 0.5),
        (2, 7, 0.1),
        (3, 7, 0.3),
    ]
    assert found["best"] == 2
    damage(found["steps"][1]["path"])
    found = report("ls", "run", status=1)
    assert ([s["ok"] for s in found["steps"]], found["best"]) == ([True, False, True], 3)


def test_a_folder_under_its_own_pattern_is_told_to_be_a_run():
    os.mkdir("run")
    for name in ("v2_00009.db", "v2_00010.db", "v2_123456.db", "final.db"):
        blobnet.save(f"run/{name}", {"w": W})
    Path("run/config.json").write_text("{}")
    for path in ("run", "run/v2_%05d.db"):
        assert [s["step"] for s in report("ls", path)["steps"]] == [9, 10, 123456]
    for name in ("other_1.db", "other_2.db"):
        blobnet.save(f"run/{name}", {"w": W})
    assert "other_%d.db" in run("ls", "run", status=2).stderr


def test_a_url_is_read_as_a_path_is(tmp_path):
    pytest.importorskip("obstore")
    with blobnet.Checkpointer(f"file://{tmp_path}/run") as saver:
        saver.save(4, {"w": W})
    (step,) = report("ls", f"file://{tmp_path}/run")["steps"]
    assert listed(step["path"]) == {"w": ("float32", [2, 3], 24)}
    assert report("show", f"file://{tmp_path}/run", "w")["max"] == 5


@pytest.mark.parametrize("path", ["mlp", "mlp/inference", "mlp/inference.pdiparams"])
def test_a_paddle_model_lists_its_inputs_outputs_and_parameters(path):
    found = report("ls", DATA / "paddle" / path)
    assert found["inputs"] == [{"name": "x", "type": "float32", "shape": [None, 4, 5]}]
    assert len(found["outputs"]) == 1
    assert ("linear_0.w_0", [20, 32]) in [(b["name"], b["shape"]) for b in found["blobs"]]


@pytest.mark.parametrize(
    "path",
    [
        "hub_ckpt",
        "hub_ckpt/step_30.pdparams",
        "hub_ckpt_old",
        "hub_ckpt_old/step_20",
        "hub_ckpt_old/step_20/fc_0.w_0",
    ],
)
def test_paddles_checkpoints_list_their_parameters(path):
    assert listed(DATA / "paddle" / path)["fc_0.w_0"][0] == "float32"


def test_caffe2s_models_and_packs_list_their_inputs_and_outputs():
    pytest.importorskip("flatbuffers")
    init, net = blobnet.Net("init"), blobnet.Net("net")
    init.ConstantFill([], "w", shape=[2, 3])
    init.ConstantFill([], "b", shape=[2])
    net.FC(["x", "w", "b"], "y")
    os.mkdir("model")
    for made, name in [(init, "init_net.pb"), (net, "predict_net.pb")]:
        Path("model", name).write_bytes(made.Proto().SerializeToString())
    blobnet.pack("packed", "model")
    blobnet.workspace.RunNetOnce(init)
    meta = predictor_exporter.PredictorExportMeta(net, ["w", "b"], ["x"], ["y"])
    predictor_exporter.save_to_db("minidb", "exported", meta)
    for path in ("model", "packed", "exported"):
        found = report("ls", path)
        assert [port["name"] for port in found["inputs"] + found["outputs"]] == ["x", "y"]
        assert listed(path)["w"] == ("float32", [2, 3], 24)
    assert list(listed("model/init_net.pb")) == ["w", "b"]
    shutil.copy("model/predict_net.pb", "alone.pb")
    assert [port["name"] for port in report("ls", "alone.pb")["inputs"]] == ["x", "w", "b"]
    assert "without parameters" in run("diff", "alone.pb", "alone.pb", status=2).stderr


def test_a_megengine_pack_lists_its_info_but_does_not_convert_to_nothing():
    found = report("ls", DATA / "packed/tiny_cnn.lite")
    assert (found["name"], found["inputs"][0]["shape"]) == ("tiny_cnn", [2, 3, 8, 8])
    run("convert", DATA / "packed/tiny_cnn.lite", "out.npz", status=2)


def test_a_paddle_models_parameters_are_listed_without_being_read():
    shutil.copytree(DATA / "paddle/mlp", "mlp")
    run("convert", "mlp", "whole.minidb")
    (parameters,) = Path("mlp").glob("*.pdiparams")
    parameters.write_bytes(b"")
    assert listed("mlp") == listed("whole.minidb")
    run("verify", "mlp", status=1)


def test_a_paddle_model_need_not_be_one_that_we_can_run():
    shutil.copytree(DATA / "paddle/mlp", "mlp")
    program = Path("mlp/inference.pdmodel")
    program.write_bytes(program.read_bytes().replace(b"matmul_v2", b"matmul_v9"))
    assert listed("mlp") == listed(DATA / "paddle/mlp")


def test_content_counts_for_more_than_a_suffix():
    shutil.copy(DATA / "caffe2/kinds.minidb", "model.pb")
    assert report("ls", "model.pb")["format"] == "minidb"
    blobnet.save("model.pt", {"w": W})
    np.savez("arrays.npz", w=W)
    os.rename("arrays.npz", "arrays.bin")
    assert [report("ls", path)["format"] for path in ("model.pt", "arrays.bin")] == [
        "minidb",
        "npz",
    ]


def test_what_is_nothing_of_ours_is_a_mistake_and_a_cut_db_is_damage():
    Path("notes.txt").write_text("some words, and no db")
    os.mkdir("folder")
    os.mkfifo("pipe")
    for path in ("notes.txt", "folder", "absent", "pipe", "at_%d"):
        assert path in run("ls", path, status=2).stderr
    blobnet.save("db", {"a": W, "b": W + 1})
    damage("db")
    run("ls", "db", status=1)
