"""A program's operator whose name blobnet later gave to one of its own."""

import numpy as np
import pytest

import blobnet
from blobnet.runtime.schemas.schema import operators, own_operators, reserved_names
from support.onnx_models import assert_as_in_runtime, model_of

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture
def take_every_new_name():
    """Each of them then doubles its input."""

    def rule_of(name):
        return lambda net, dy: net.add(name, dy)

    def take():
        for name in own_operators.keys() - reserved_names:
            doubling = blobnet.operator(name)(lambda x: 2 * x)
            doubling.gradient(rule_of(name))

    yield take
    for name, schema in own_operators.items():
        operators.add(name, schema)


def test_only_our_names_are_reserved():
    assert {"Relu", "Embedding"} < reserved_names < own_operators.keys()


def test_the_programs_nets_get_its_own(take_every_new_name):
    take_every_new_name()
    net, ws = blobnet.Net(), blobnet.Workspace({"x": X})
    net.CumSum(net.Einsum("x"), "y")
    gradients = net.AddGradientOperators(["y"])
    ws.run(net)
    np.testing.assert_array_equal(ws["y"], 4 * X)
    np.testing.assert_array_equal(ws[gradients["x"]], np.full_like(X, 4))


@pytest.mark.parametrize("taken_first", [True, False])
def test_an_imported_model_and_its_gradient_keep_ours(take_every_new_name, taken_first, tmp_path):
    graph = """(float[N, 3] x) => (y) {
        axis = Constant<value_int = 1>()
        sums = CumSum(w, axis)
        y = Einsum<equation = "ij,kj->ik">(x, sums)
    }"""
    model = model_of(graph, w=X)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    if taken_first:
        take_every_new_name()
    net, parameters = blobnet.onnx.load(tmp_path / "model.onnx")
    take_every_new_name()
    assert_as_in_runtime(model, X)
    gradients = net.AddGradientOperators(["y"])
    ws = blobnet.Workspace({"x": X, **parameters})
    ws.run(net)
    np.testing.assert_array_equal(ws["y"], X @ X.cumsum(1).T)
    np.testing.assert_array_equal(ws[gradients["w"]], [[21, 16, 9]] * 2)
