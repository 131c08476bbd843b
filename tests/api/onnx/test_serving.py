"""ONNX's models in the Predictor, in packs and in the command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import blobnet
from blobnet import Predictor
from support.cli import report, run
from support.onnx_models import model_of, predictor_of

X, PAST = np.float32([[1, 2, 3]]), np.float32([[10], [20]])
W, B = np.float32([4, 5, 6]), np.float32([1, 0, 1])
NAMES = {"x": "input:0", "past": "past_key_values.0.key", "w": "/fc/w", "y": "/head/Add:0"}
IDS, KEY, WEIGHT, OUTPUT = NAMES.values()
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5e' * 32}\nsize 40961\n"


def answer(w=W, b=B):
    return (X * w + b + PAST).tolist()


def model():
    graph = """(float[1, 3] x, float[length, 1] past) => (float[length, 3] y) {
        scaled = Mul(x, w)  shifted = Add(scaled, b)  y = Add(shifted, past)
    }"""
    made = model_of(graph, w=W, b=B)
    for value in (*made.graph.input, *made.graph.output, *made.graph.initializer):
        value.name = NAMES.get(value.name, value.name)
    for names in (names for node in made.graph.node for names in (node.input, node.output)):
        names[:] = [NAMES.get(name, name) for name in names]
    return made


def save(path="m/model.onnx", made=None, location="model.onnx_data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    apart = {"location": location, "size_threshold": 0, "convert_attribute": True}
    onnx.save(made or model(), path, save_as_external_data=True, **apart)
    return path


def served(*arguments):
    return Predictor.load(*arguments).predict(X, PAST)[0].tolist()


def test_inputs_are_taken_in_order_by_name_or_both():
    predictor = predictor_of(model())
    for (y,) in (
        predictor.predict({KEY: PAST, IDS: X}),
        predictor.predict(**{KEY: PAST, IDS: X.tolist()}),
        predictor.predict(X, **{KEY: PAST}),
    ):
        assert y.tolist() == answer()
    predictor.feed({KEY: 0 * PAST, IDS: X})
    predictor.run_range()
    assert predictor.fetch().tolist() == [[5, 10, 19]] * 2


@pytest.mark.parametrize(
    ("inputs", "named", "cause"),
    [
        ([{IDS: X}], {}, f"needs the input '{KEY}'"),
        ([{IDS: X, "past_key_values.0.keys": PAST}], {}, f"Did you mean '{KEY}'"),
        ([X, PAST], {IDS: X}, "given twice"),
        ([X.astype("f8"), PAST], {}, "is float64.*must be float32"),
        ([X[0], PAST], {}, r"must have the shape \[1, 3\]"),
        ([np.tile(X, (2, 1)), PAST], {}, r"must have the shape \[1, 3\].*axes free"),
    ],
)
def test_a_wrong_input_is_named(inputs, named, cause):
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model()).predict(*inputs, **named)


def test_a_batch_that_the_model_fixes_is_planned_as_it_is():
    fixed = model_of("(float[1, 3] x) => (y) { y = Add(x, x) }")
    assert predictor_of(fixed, batch_size=8).predict(X)[0].tolist() == [[2, 4, 6]]


def test_a_folder_stands_for_its_model_whatever_else_it_holds():
    save("hub/onnx/model.onnx")
    for other in ("config.json", "model.safetensors", "onnx/model_q4.onnx", "onnx/model.pdiparams"):
        Path("hub", other).write_text("{}")
    assert served("hub") == served("hub/onnx") == answer()
    os.rename("hub/onnx/model.onnx", "hub/onnx/encoder.onnx")
    with pytest.raises(blobnet.Error, match=r"'onnx/encoder\.onnx', 'onnx/model_q4\.onnx'"):
        Predictor.load("hub")


# Tuned weights


@pytest.mark.parametrize("name", ["tuned.minidb", "tuned.lmdb", "tuned.safetensors", "run"])
def test_a_checkpoint_replaces_the_weights_that_it_holds(name):
    with blobnet.Checkpointer("run") as checkpointer:
        checkpointer.save(1, {WEIGHT: 2 * W, f"{WEIGHT}_momentum": W})
    if name != "run":
        run("convert", "run", name)
    blobnet.pack("tuned.lite", save(), name)
    assert served("m", name) == served("tuned.lite") == answer(w=2 * W)
    np.savez("in.npz", **{IDS: X, KEY: PAST})
    (y,) = report("predict", "m", "in.npz", "--params", name)["blobs"]
    assert y["values"] == np.ravel(answer(w=2 * W)).tolist()


def test_tied_weights_and_buffers_are_taken_too():
    blobnet.save("tied.minidb", {WEIGHT: (both := 3 * W), "b": both})
    buffers = model().SerializeToString(), Path("tied.minidb").read_bytes()
    assert Predictor.from_bytes(*buffers).predict(X, PAST)[0].tolist() == answer(both, both)
    assert served(save(), "tied.minidb") == answer(both, both)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"model/b": B}, "none of its weights.*'model/b'"),
        ({"b": B[:2]}, r"'b'.*float32\[2\], but float32\[3\]"),
        ({"b": B.astype("f8")}, "float64"),
        (blobnet.Net(), "a net"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, cause):
    with pytest.raises(blobnet.Error, match=cause):
        Predictor.load(save(), weights)


def test_a_weight_that_the_exporter_has_renamed_is_warned_of():
    with pytest.warns(UserWarning, match=f"no weight 'fc.weight'.*'{WEIGHT}'"):
        assert served(save(), {"b": 2 * B, "fc.weight": W}) == answer(b=2 * B)


# Packs and conversion


def test_a_pack_carries_the_external_data_of_weights_and_of_attributes():
    made = model_of("(float[N, 3] x) => (y) { k = Constant() a = Mul(x, k) y = Add(a, b) }", b=B)
    value = onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(W))
    made.graph.node[0].attribute.append(value)
    run("convert", save(made=made), "model.lite")
    assert os.path.getsize("m/model.onnx_data") == W.nbytes + B.nbytes
    os.remove("m/model.onnx_data")
    run("unpack", "model.lite", "out")
    run("pack", "out", "again.lite")
    assert os.listdir("out") == ["model.onnx"]
    for predictor in (
        Predictor.from_bytes(Path("model.lite").read_bytes()),
        *map(Predictor.load, ["out", "again.lite"]),
    ):
        assert predictor.predict(X)[0].tolist() == [[5, 10, 19]]
    assert [blob["name"] for blob in report("ls", "model.lite")["blobs"]] == ["b"]
    assert "Mul" in run("draw", "model.lite").stdout


@pytest.mark.parametrize("name", ["weights.minidb", "weights.safetensors"])
def test_weights_are_converted_under_their_own_names(name):
    assert "not its net" in run("convert", save(), name).stderr
    for loaded in map(blobnet.load, [name, "m/model.onnx"]):
        assert {k: v.tolist() for k, v in loaded.items()} == {WEIGHT: [4, 5, 6], "b": [1, 0, 1]}


def test_external_data_of_half_bytes_is_unpacked():
    nibbles = np.array([1, -2, 3], onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    path = save(made=model_of("(float[N] x) => (x) {}", w=nibbles))
    assert blobnet.load(path)["w"].tolist() == [1, -2, 3]


def test_the_command_takes_and_gives_names_with_any_signs_in_them():
    np.save("x.npy", X)
    np.save("past.npy", PAST)
    run("predict", save(), f"{KEY}=past.npy", f"{IDS}=x.npy", "-o", "y.safetensors")
    assert blobnet.load("y.safetensors")[OUTPUT].tolist() == answer()
    assert "[[ 4. 10. 18.]]" in run("predict", "m", "x.npy", "past.npy", "--fetch", "scaled").stdout


# Looking into a model


def unsupported():
    graph = """(float[N, 3] x, string[N] words) => (float[N, 3] y) {
        a = Mul(x, w)  y = own.Mystery(a, words, labels)
    }"""
    return model_of(graph, w=W, labels=np.array(["no", "yes"], object))


def test_a_model_is_listed_without_being_run_or_having_its_data():
    os.remove(f"{save(made=unsupported())}_data")
    listed = report("ls", "m/model.onnx")
    assert listed["inputs"] == [
        {"name": "x", "type": "float32", "shape": [None, 3]},
        {"name": "words", "type": "string", "shape": [None]},
    ]
    assert [(blob["name"], blob["type"], blob["shape"]) for blob in listed["blobs"]] == [
        ("w", "float32", [3]),
        ("labels", "string", [2]),
    ]
    assert listed["opsets"]["ai.onnx"] == 21


def test_a_model_that_is_refused_is_drawn_with_the_reason():
    done = run("draw", save(made=unsupported()))
    assert "own.Mystery (op#1)" in done.stdout
    assert r"a\nfloat32[N, 3]" in done.stdout
    assert "own.Mystery: this operator is not supported" in done.stderr
    assert "Mystery" in run("convert", "m/model.onnx", "m.lite", status=2).stderr


def test_a_drawing_follows_the_shape_that_is_given():
    drawing = run("draw", save(), "--shape", f"{KEY}=7,1").stdout
    assert rf"{OUTPUT}\nfloat32[7, 3]" in drawing


# Files that are not what they should be


@pytest.mark.parametrize(
    ("name", "harm", "cause", "status"),
    [
        ("model.onnx", lambda path: path.write_text(LFS), "git lfs pull", 2),
        ("model.onnx", lambda path: path.write_text("Entry not found"), "plain text", 2),
        ("model.onnx", lambda path: os.truncate(path, 60), "cut short", 1),
        ("model.onnx", lambda path: os.truncate(path, 1), "cut short", 1),
        ("model.onnx", lambda path: path.write_bytes(b"\xff\0" * 999), "garbled", 1),
        ("model.onnx_data", lambda path: path.write_text(LFS), "git lfs pull", 2),
        ("model.onnx_data", lambda path: os.truncate(path, 20), "onnx_data is cut short", 1),
        ("model.onnx_data", os.remove, "'model.onnx_data', which is missing", 2),
    ],
)
def test_a_file_that_is_absent_or_damaged_is_named(name, harm, cause, status):
    path = save()
    harm(Path("m", name))
    for load in (Predictor.load, blobnet.onnx.load):
        with pytest.raises(blobnet.Error, match=cause) as raised:
            load(path)
        assert isinstance(raised.value, blobnet.CorruptDBError) == (status == 1)
    for arguments in (["predict"], ["convert", "out.lite"], ["convert", "out.safetensors"]):
        assert cause in run(arguments[0], path, *arguments[1:], status=status).stderr
    assert os.listdir() == ["m"]


def test_a_hubs_cache_whose_files_are_named_by_their_hashes_is_followed():
    save("blobs/a1")
    os.rename("blobs/model.onnx_data", "blobs/b2")
    os.makedirs("snapshots/main/onnx")
    for name, blob in {"model.onnx": "a1", "model.onnx_data": "b2"}.items():
        os.symlink(f"../../../blobs/{blob}", f"snapshots/main/onnx/{name}")
    blobnet.pack("model.lite", "snapshots/main")
    assert served("snapshots/main") == served("model.lite") == answer()


def test_external_data_is_not_looked_for_in_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path(save()).parent.absolute()))
    made = onnx.load("m/model.onnx", load_external_data=False)
    for weight in made.graph.initializer:
        weight.external_data[0].value = "~/model.onnx_data"
    Path("own.onnx").write_bytes(made.SerializeToString())
    with pytest.raises(blobnet.Error, match="which is missing"):
        Predictor.load("own.onnx")


def test_without_the_extra_the_error_says_what_to_install():
    code = "import sys; sys.modules['onnx'] = None; import blobnet.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, "ls", save()], capture_output=True, text=True
    )
    assert (done.returncode, "blobnet[onnx]" in done.stderr) == (2, True)
