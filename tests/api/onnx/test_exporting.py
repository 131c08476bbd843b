"""`blobnet.onnx.save` and `convert`, as users call them."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import blobnet
from blobnet._onnx.export import writer
from support.cli import report
from support.onnx_models import model_of, runtime_answers

PADDLE = Path(__file__).parents[2] / "data/paddle"
RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.random((30, 3), "f4"), "b": RANDOM.random(30, "f4")}
X = RANDOM.random((5, 3), "f4")


def layer():
    net = blobnet.Net()
    net.FC(["x", "w", "b"], "y").Relu([], "y")
    return net


def answer(*inputs, path="out.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return runtime_answers(path, *inputs)[0]


def test_a_net_keeps_its_names_and_takes_any_batch():
    blobnet.onnx.save("out.onnx", layer(), WEIGHTS)
    graph = onnx.load("out.onnx").graph
    assert [[x.name for x in xs] for xs in (graph.input, graph.output)] == [["x"], ["y"]]
    assert {x.name for x in graph.initializer} == {"w", "b"}
    for rows in (X, X[:1]):
        assert_allclose(answer(rows), rows @ WEIGHTS["w"].T + WEIGHTS["b"], 1e-5)


def test_a_training_net_gives_only_what_its_outputs_need():
    onnx.save(model_of("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=X[0]), "in.onnx")
    net, weights = blobnet.onnx.load("in.onnx")
    loss = net.SquaredL2Distance(["y", "target"]).AveragedLoss([], "loss")
    net.Sub(["w", net.AddGradientOperators([loss])["w"]], "w")
    workspace = blobnet.Workspace(weights | {"x": X, "target": 2 * X})
    workspace.run(net)
    blobnet.onnx.save("out.onnx", net, workspace)
    assert not np.allclose(workspace["w"], X[0])
    assert_allclose(answer(X[:2]), X[:2] * workspace["w"])


def test_specs_mark_the_inputs_of_a_workspace_that_holds_its_last_batch():
    net = blobnet.Net()
    net.Mul([net.Gather(["table", "ids"]), "x"], "y")
    blobs = {"table": X, "ids": np.int32([1, 0]), "x": X[:2]}
    with pytest.warns(UserWarning, match="is taken for its input"):
        blobnet.onnx.save("out.onnx", net, blobs)
    specs = {name: blobnet.TensorSpec.of(blobs[name]) for name in ("ids", "x")}
    blobnet.onnx.save("out.onnx", net, blobs | specs)
    assert_allclose(answer(np.int32([4]), X[:1]), X[4:] * X[:1])


def test_a_pack_and_a_paddle_model_go_through_the_command():
    blobnet.pack("model.lite", PADDLE / "mlp")
    for source in ("model.lite", PADDLE / "mlp"):
        told = report("convert", source, "out.onnx", "--force")
        assert told["inputs"][0].startswith("x float32[batch")
        with np.load(PADDLE / "expected/mlp.0.npz") as run:
            assert_allclose(answer(run["in0"]), run["out0"], 1e-4, 1e-5)


def test_branches_and_loops_of_caffe2_are_exported():
    net, then, otherwise, body = (blobnet.Net() for _ in range(4))
    net.Copy("x", "y")
    zero, limit = (net.ConstantFill([], shape=[], value=x) for x in (0.0, 100.0))
    then.Scale("y", "y", scale=2.0)
    otherwise.Negative("y", "y")
    body.If(
        body.GT([body.SumElements("y"), zero]),
        "y",
        then_net=then.Proto(),
        else_net=otherwise.Proto(),
    )
    for each in (net, body):
        each.LT([each.SumElements("y"), limit], "going")
    net.While("going", ["y", "going"], loop_net=body.Proto())
    net.AddExternalOutput("y")
    blobnet.onnx.save("out.onnx", net, {})
    predictor = blobnet.Predictor.load(net, {})
    for x in (X, -X, 1000 * X):
        assert_allclose(answer(x), predictor.predict(x)[0])


def test_all_that_cannot_be_written_is_named_and_the_old_file_stays():
    Path("out.onnx").write_bytes(b"old")
    net = layer()
    net.Add(["y", net.XavierFill([], shape=[30])], "z")
    net.Allreduce("z", "z")
    with pytest.raises(blobnet.Error, match=r"(?s)XavierFill: .*Allreduce: .*Take these out"):
        blobnet.onnx.save("out.onnx", net, WEIGHTS)
    assert Path("out.onnx").read_bytes() == b"old"


def test_an_operator_of_ones_own_is_refused_by_name():
    @blobnet.operator("TripleForExport")
    def triple(x: np.ndarray) -> np.ndarray:
        """Triple."""
        return 3 * x

    net = blobnet.Net()
    net.TripleForExport("x", "y")
    with pytest.raises(blobnet.Error, match="TripleForExport: it is an operator of your own"):
        blobnet.onnx.save("out.onnx", net, {})


def test_a_model_that_pools_sequences_or_keeps_state_is_refused():
    with pytest.raises(blobnet.Error, match="LoD"):
        blobnet.onnx.save("out.onnx", PADDLE / "sequence")
    net = blobnet.Net()
    net.Add(["total", "x"], "total").Copy([], "y")
    with pytest.raises(blobnet.Error, match=r"'total'.*no state"):
        blobnet.onnx.save("out.onnx", net, {"total": X})


def test_weights_past_the_limit_go_into_a_file_that_the_next_export_replaces(monkeypatch):
    monkeypatch.setattr(writer, "MOST_BYTES", 100)
    for factor in (1, 2):
        weights = {name: factor * x for name, x in WEIGHTS.items()}
        blobnet.onnx.save("out.onnx", layer(), weights)
        assert len(os.listdir()) == 2
        wanted = X @ weights["w"].T + weights["b"]
        assert_allclose(answer(X), wanted, 1e-5)
        assert_allclose(blobnet.Predictor.load("out.onnx").predict(X)[0], wanted, 1e-5)


@pytest.mark.parametrize("path", ["folder/", "s3://bucket/out.onnx"])
def test_only_a_local_file_is_written(path):
    with pytest.raises(blobnet.Error, match="local file"):
        blobnet.onnx.save(path, layer(), WEIGHTS)
