"""An ONNX model as a whole: its names, its functions, its files, and what is refused."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import blobnet
from blobnet._onnx.translation import graphs
from support.onnx_models import assert_as_in_runtime, model_of, predictor_of

X, W = np.float32([1, 2, 3]), np.float32([4, 5, 6])
SCALED = """(float[N] x) => (float[N] y) {
    two = Constant<value_float = 2.0>()  product = Mul(x, w)  y = Add(product, two)
}"""


def test_a_net_has_the_models_names_and_only_its_weights_are_parameters():
    onnx.save(model_of(SCALED, w=W), "model.onnx")
    net, parameters = blobnet.onnx.load("model.onnx")
    gradients = net.AddGradientOperators(["y"])
    ws = blobnet.Workspace(parameters | {"x": X})
    ws.run(net)
    assert list(parameters) == ["w"]
    assert (ws["product"].tolist(), ws[gradients["w"]].tolist()) == ([4, 10, 18], [1, 2, 3])


@pytest.mark.parametrize("optimize", [False, True])
def test_an_output_may_be_an_input_a_weight_or_another_output(optimize):
    graph = "(float[N] x) => (x, w, y, y, z) { y = Identity(x)  z = Identity(y) }"
    answers = predictor_of(model_of(graph, w=W), optimize=optimize).predict(X)
    assert np.array_equal(answers, [X, W, X, X, X])


@pytest.mark.parametrize("kind", ["float16", "uint8", "int16"])
def test_narrow_types_are_computed_in_wider_ones_and_come_back_as_they_were(kind):
    model = model_of(f"({kind}[N] x) => ({kind}[N] y) {{ y = Mul(x, x) }}")
    assert_as_in_runtime(model, np.array([3, 200], kind))


def function(name, body, attributes=""):
    head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    return f"{head} {name} {attributes} (a) => (b) {{ {body} }}"


def test_functions_take_their_callers_attributes_or_their_defaults():
    inner = function(
        "Shift", "k = Constant<value_float: float = @by>() b = Add(a, k)", "<by = 5.0>"
    )
    outer = function("Twice", "c = own.Shift<by: float = @by>(a) b = own.Shift(c)", "<by>")
    graph = "(float[N] x) => (y, z) { y = own.Twice<by = 1.0>(x)  z = own.Twice(x) }"
    y, z = predictor_of(model_of(graph, functions=inner + outer)).predict(X)
    assert (y.tolist(), z.tolist()) == ([7, 8, 9], [11, 12, 13])


def test_functions_that_never_end_or_that_multiply_are_refused(monkeypatch):
    graph = "(float[N] x) => (y) { y = own.F0(x) }"
    with pytest.raises(blobnet.Error, match="nest more than"):
        predictor_of(model_of(graph, functions=function("F0", "b = own.F0(a)")))
    monkeypatch.setattr(graphs, "MOST_NODES", 1000)
    doubling = [function(f"F{n}", f"c = own.F{n + 1}(a) b = own.F{n + 1}(c)") for n in range(25)]
    functions = "".join(doubling) + function("F25", "b = Identity(a)")
    with pytest.raises(blobnet.Error, match="more than 1,000 nodes"):
        predictor_of(model_of(graph, functions=functions))


def test_all_that_cannot_be_run_is_in_one_error_and_its_readers_are_not_blamed():
    graph = """(float[N] x, string[N] words) => (y) {
        a = own.Mystery(x)  b = own.Mystery(a)  c = Add(b, x)  d = own.Other(c)  y = Add(x, x, x)
    }"""
    with pytest.raises(blobnet.Error) as raised:
        predictor_of(model_of(graph))
    _, *causes, _ = str(raised.value).splitlines()
    assert not isinstance(raised.value, blobnet.CorruptDBError)
    assert [cause.split(":")[0].strip() for cause in causes] == [
        *("an input", "own.Mystery", "own.Other", "Add")
    ]
    assert "in node 0 (Mystery) and 1 more" in causes[1]


@pytest.mark.parametrize(("opset", "cause"), [(6, "too old"), (999, "too new")])
def test_an_opset_out_of_range_is_named(opset, cause):
    with pytest.raises(blobnet.Error, match=f"opset {opset} is {cause}"):
        predictor_of(model_of("(float[N] x) => (y) { y = Add(x, x) }", opset))


def test_a_file_that_is_cut_anywhere_is_refused():
    data = model_of(SCALED, w=W).SerializeToString()
    # The last opset, which no node uses, can go unnoticed.
    for size in range(3, len(data) - 9):
        with pytest.raises(blobnet.CorruptDBError):
            blobnet.Predictor.from_bytes(data[:size])


def save_apart(path, location="weights.data"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    options = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx.save(model := model_of(SCALED, w=W), path, **options)
    model.graph.initializer[0].external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())


def test_external_data_is_read_from_the_models_folder_or_from_a_hubs_cache():
    save_apart("blobs/model.onnx")
    os.mkdir("snapshot")
    for name in ("model.onnx", "weights.data"):
        os.symlink(f"../blobs/{name}", f"snapshot/{name}")
    for folder in ("blobs", "snapshot"):
        assert blobnet.Predictor.load(f"{folder}/model.onnx").predict(X)[0].tolist() == [6, 12, 20]
    with pytest.raises(blobnet.Error, match="by its path"):
        blobnet.Predictor.from_bytes(Path("blobs/model.onnx").read_bytes())
    os.truncate("blobs/weights.data", 5)
    with pytest.raises(blobnet.CorruptDBError, match=r"weights\.data is cut short"):
        blobnet.onnx.load("blobs/model.onnx")


@pytest.mark.parametrize("location", ["../other/weights.data", "{}/other/weights.data", "link"])
def test_external_data_is_never_read_from_outside_that_folder(location):
    save_apart("other/model.onnx")
    save_apart("own/model.onnx", location.format(os.getcwd()))
    os.symlink("../other/weights.data", "own/link")
    with pytest.raises(blobnet.Error, match="leads outside"):
        blobnet.onnx.load("own/model.onnx")


def test_nodes_that_are_out_of_order_are_sorted_unless_they_form_a_circle():
    graph = "(float[2] x) => (float[2] y) {{ y = Neg(h)  h = Add(x, {}) }}"
    assert predictor_of(model_of(graph.format("x"))).predict([1.0, 2.0])[0].tolist() == [-2, -4]
    with pytest.raises(blobnet.CorruptDBError, match="circle"):
        predictor_of(model_of(graph.format("y")))


def test_a_comparison_sees_that_float16_has_overflowed():
    model = model_of("(float16[1] x) => (bool[1] y) { h = Add(x, x)  y = IsInf(h) }")
    assert predictor_of(model).predict(np.float16([60_000]))[0].tolist() == [True]


def test_a_model_with_a_loop_is_not_warmed_up_on_zeros():
    graph = """(float[N] x) => (float[N] y) { on = Constant<value = bool {1}>()
        y = Loop("", on, x) <body = b (int64 i, bool c, float[N] v) => (bool go, float[N] w) {
            w = Add(v, v)  top = Constant<value = float {100}>()
            most = ReduceMax<keepdims = 0>(w)  go = Less(most, top) }> }"""
    assert predictor_of(model_of(graph), batch_size=1).predict([1.0])[0].tolist() == [128]
