"""A model's large weights are read from its file one by one, and are those of the whole file."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet._onnx import files, outlines
from blobnet._serving import sources
from support.onnx_models import model_of

X = np.ones((2, 192), np.float32)


def saved(name="model.onnx", seed=0, layers=2):
    rng = np.random.default_rng(seed)
    weights = {f"w{n}": rng.standard_normal((192, 192), "f4") / 14 for n in range(layers)}
    body = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(layers))
    model = model_of(f"(float[N, 192] x0) => (x{layers}) {{ {body} }}", **weights)
    Path(name).write_bytes(model.SerializeToString())
    return weights


@pytest.mark.parametrize("name", ["model.onnx", "a\\..\\b.onnx", os.fsdecode(b"\xff.onnx")])
def test_the_weights_are_found_whatever_the_file_is_called(name):
    weights = saved(name)
    assert len(outlines.read(Path(name))) < 1000
    np.testing.assert_equal(blobnet.onnx.load(name)[1], weights)


def test_a_predictor_never_holds_its_weights_twice():
    size = sum(x.nbytes for x in saved(layers=100).values())
    blobnet.Predictor.load("model.onnx").predict(X)
    tracemalloc.start()
    try:
        blobnet.Predictor.load("model.onnx")
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()


def test_a_file_that_is_replaced_during_the_load_is_not_mixed_with_the_old(monkeypatch):
    saved(), saved("new.onnx", seed=1)
    parse = files.parse
    monkeypatch.setattr(
        files, "parse", lambda *x: os.replace("new.onnx", "model.onnx") or parse(*x)
    )
    with pytest.raises(blobnet.Error, match="changed while it was being read"):
        blobnet.Predictor.load("model.onnx")


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9999])
def test_a_cut_file_is_refused(share):
    saved()
    os.truncate("model.onnx", int(share * os.path.getsize("model.onnx")))
    with pytest.raises(blobnet.CorruptDBError, match="cut short"):
        blobnet.Predictor.load("model.onnx")


def test_a_pack_holds_the_weights_themselves():
    weights = saved()
    payload = sources.as_payload(*sources.find("model.onnx", None))
    os.remove("model.onnx")
    assert all(x.tobytes() in payload for x in weights.values())
    assert outlines.OWN_FILE.encode() not in payload
