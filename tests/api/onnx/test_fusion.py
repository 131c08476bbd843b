"""What exporters spell out is fused, what only looks like it is not, and answers stay the same."""

import collections
import math

import numpy as np
import onnx
import onnxruntime
import pytest

import blobnet
from support.onnx_models import model_of, predictor_of

RNG = np.random.default_rng(0)
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "small": 1e-3,
    "hidden": -1e4,
    "root": math.sqrt(2),
    "cubic": 0.044715,
    "linear": math.sqrt(2 / math.pi),
}


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def model_with(inputs, body, opset=17, **weights):
    numbers = " ".join(f"{n} = Constant<value_float = {float(x)}>()" for n, x in NUMBERS.items())
    return model_of(f"({inputs}) => (y) {{ {numbers} {body} }}", opset, **weights)


def served(model, *requests):
    """Compare with ONNX Runtime, in every way that a request is run. Count the operators."""
    # Its own optimizer takes `mean - x` for the start of a layer norm.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    judge = onnxruntime.InferenceSession(model.SerializeToString(), options)
    predictor = predictor_of(model)
    for request in 3 * requests + 3 * requests[:1]:
        (wanted,) = judge.run(None, dict(zip(predictor.inputs, request, strict=True)))
        np.testing.assert_allclose(predictor.predict(*request)[0], wanted, 1e-4, 1e-4, strict=True)
    return collections.Counter(op.type for op in predictor._sessions.net.op)


def gradients(model, inputs, *, fuse):
    onnx.save(model, "model.onnx")
    net, weights = blobnet.onnx.load("model.onnx", fuse=fuse)
    net.SumSqrElements(net.Sin("y"), "loss")
    ws, found = blobnet.Workspace(weights | inputs), net.AddGradientOperators(["loss"])
    ws.run(net)
    trained = [name for name, x in (weights | inputs).items() if x.dtype == np.float32]
    return {op.type for op in net.Proto().op}, {name: ws[found[name]] for name in trained}


def assert_trains_alike(model, fused, **inputs):
    (types, found), (_, wanted) = (gradients(model, inputs, fuse=x) for x in (True, False))
    assert fused in types
    for name, gradient in wanted.items():
        np.testing.assert_allclose(found[name], gradient, 1e-3, 1e-4, strict=True)


ERF, TANH = (
    "u = Div(x, root) e = Erf(u) g = Add(e, one)",
    "t = Mul(u, linear) e = Tanh(t) g = Add(one, e)",
)


@pytest.mark.parametrize(
    "body",
    [
        f"{ERF} p = Mul(x, g) y = Mul(p, half)",
        f"{ERF} p = Mul(half, g) y = Mul(x, p)",
        f"{ERF} p = Mul(x, g) y = Div(p, two)",
        f"c = Pow(x, three) d = Mul(c, cubic) u = Add(x, d) {TANH} p = Mul(x, half) y = Mul(p, g)",
        f"s = Mul(x, x) d = Mul(s, cubic) f = Add(d, one) u = Mul(x, f) {TANH} p = Mul(g, x) "
        "y = Mul(half, p)",
    ],
)
def test_gelu_is_found_however_it_is_grouped(body):
    model = model_with("float[N, 7] x", body)
    assert served(model, [floats(3, 7)], [floats(40, 7)]) == {"Gelu": 1}
    assert_trains_alike(model, "Gelu", x=floats(3, 7))


@pytest.mark.parametrize(
    "body",
    [
        f"{ERF} p = Mul(x, g) y = Mul(p, three)",
        f"{ERF} p = Mul(z, g) y = Mul(p, half)",
        f"{ERF} p = Mul(x, g) y = Mul(p, halves)",
        "u = Div(x, two) e = Erf(u) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)",
        f"c = Pow(x, two) d = Mul(c, cubic) u = Add(x, d) {TANH} p = Mul(x, half) y = Mul(p, g)",
    ],
)
def test_what_is_nearly_gelu_is_left(body):
    model = model_with("float[N] x, float[N] z", body, halves=np.float32([[0.5]]))
    assert "Gelu" not in served(model, [floats(9), floats(9)])


def norm(centre="d = Sub(x, m)", axes=-1, finish="n = Div(d, s)"):
    mean = f"ReduceMean<axes = [{axes}]>"
    return (
        f"m = {mean}(x) {centre} q = Pow(d, two) v = {mean}(q) e = Add(v, small) s = Sqrt(e) "
        f"{finish} g = Mul(gamma, n) y = Add(g, beta)"
    )


@pytest.mark.parametrize(
    ("body", "shape", "operators"),
    [
        (norm(), [6], {"LayerNorm": 1}),
        (norm(axes=2), [1, 1, 6], {"LayerNorm": 1}),
        (norm(finish="r = Reciprocal(s) n = Mul(d, r)"), [6], {"LayerNorm": 1}),
        (norm("d = Identity(x)"), [6], {"RMSNorm": 1, "Add": 1}),
        (norm("d = Sub(m, x)"), [6], {"ReduceMean": 1, "Sub": 1, "RMSNorm": 1, "Add": 1}),
        (norm(), [6, 1], {"LayerNorm": 1, "Elementwise": 1}),
        (norm(), [1, 1, 1, 6], {"LayerNorm": 1, "Elementwise": 1}),
    ],
)
def test_a_norm_takes_in_only_the_scales_of_its_own_axis(body, shape, operators):
    model = model_with("float[N, 6, 6] x", body, gamma=floats(*shape), beta=floats(*shape))
    assert served(model, [floats(2, 6, 6)], [floats(1, 6, 6)]) == operators
    assert_trains_alike(model, next(x for x in operators if "Norm" in x), x=floats(2, 6, 6))


def test_a_norm_over_another_axis_is_left():
    model = model_with("float[N, 6, 6] x", norm(axes=1), gamma=floats(6), beta=floats(6))
    assert not {"LayerNorm", "RMSNorm"} & served(model, [floats(2, 6, 6)]).keys()


HEADS = "float[N, Q, 3, 8] q, float[N, K, H, 8] k, float[N, K, H, 5] v, float[N, 1, R, K] bias"
PARTED = (
    "a = Transpose<perm = [0, 2, 1, 3]>(q) b = Transpose<perm = [0, 2, 3, 1]>(k) "
    "c = Transpose<perm = [0, 2, 1, 3]>(v)"
)
WEIGHED = "o = MatMul(p, c) y = Transpose<perm = [0, 2, 1, 3]>(o)"


def heads(batch, queries, keys, shared=3, rows=1):
    shapes = (queries, 3, 8), (keys, shared, 8), (keys, shared, 5), (1, rows, keys)
    return [floats(batch, *shape) for shape in shapes]


@pytest.mark.parametrize(
    "weights",
    [
        "s = MatMul(a, b) t = Div(s, three) u = Add(bias, t) p = Softmax(u)",
        "d = Mul(a, half) e = Mul(half, b) s = MatMul(d, e) u = Add(s, bias) w = Softmax(u) "
        "nan = IsNaN(w) p = Where(nan, zero, w)",
        "s = MatMul(a, b) seen = Less(bias, half) t = Where(seen, s, hidden) u = Add(t, bias) "
        "p = Softmax<axis = 3>(u)",
    ],
)
def test_attention_is_fused_with_its_transpositions_scales_and_masks(weights):
    model = model_with(HEADS, f"{PARTED} {weights} {WEIGHED}")
    requests = heads(2, 5, 7), heads(1, 1, 40), heads(3, 17, 16, 1, 17), heads(1, 1, 3, rows=4)
    assert served(model, *requests).keys() <= {"Attention", "LT", "Where"}
    for request in requests:
        assert_trains_alike(
            model, "Attention", **dict(zip(["q", "k", "v", "bias"], request, strict=True))
        )


@pytest.mark.parametrize("guard", ["p = Identity(w)", "nan = IsNaN(w) p = Where(nan, zero, w)"])
def test_a_query_that_sees_nothing_or_a_nan_spoils_no_other(guard):
    body = f"{PARTED} s = MatMul(a, b) u = Add(s, bias) w = Softmax(u) {guard} {WEIGHED}"
    q, k, v, bias = heads(2, 4, 19, rows=4)
    bias[0, 0, 1], bias[1, 0, 2, 3:], q[1, 0, 1, 2] = -np.inf, -np.inf, np.nan
    model = model_with(HEADS, body)
    fused, plain = (predictor_of(model, optimize=x).predict(q, k, v, bias) for x in (True, False))
    np.testing.assert_allclose(fused, plain, 1e-4, 1e-5)
    assert np.isnan(fused[0]).any(-1).sum() == 4 * ("IsNaN" not in guard)


def test_a_softmax_over_the_queries_is_no_attention():
    model = model_with(HEADS, f"{PARTED} s = MatMul(a, b) p = Softmax<axis = 2>(s) {WEIGHED}")
    assert "Attention" not in served(model, heads(2, 5, 5))


def test_a_chain_is_one_operator_that_rounds_as_its_links_do():
    body = (
        "a = Mul(x, rows) b = Add(a, columns) c = Tanh(b) d = Sigmoid(x) e = Mul(c, d) "
        "f = LeakyRelu<alpha = 0.1>(e) y = Div(f, three)"
    )
    model = model_with("float[N, M] x, float[N, 1] rows, float[M] columns", body)
    requests = [
        [floats(n, m), floats(n, 1), floats(m)] for n, m in [(3, 5), (70, 1031), (0, 2), (600, 1)]
    ]
    assert served(model, *requests) == {"Elementwise": 1}
    for request in requests:
        fused, plain = (predictor_of(model, optimize=x).predict(*request) for x in (True, False))
        np.testing.assert_array_equal(fused, plain)


def test_a_chain_of_any_length_is_cut_into_pieces():
    links = " ".join(f"x{n + 1} = {'Add' if n % 2 else 'Mul'}(x{n}, w{n % 7})" for n in range(2000))
    weights = {f"w{n}": floats(3) / 4 for n in range(7)}
    model = model_with("float[N, 3] x0", f"{links} y = Relu(x2000)", **weights)
    assert served(model, [floats(2, 3)]).total() < 1000


@pytest.mark.parametrize("units", [15, 16, 48, 49, 130])
def test_a_layer_takes_its_bias_its_shortcut_and_relu(units):
    body = "p = MatMul(x, w) b = Add(bias, p) s = Add(x, b) y = Relu(s)"
    model = model_with(f"float[N, T, {units}] x", body, w=floats(units, units), bias=floats(units))
    found = served(model, *([floats(*x, units)] for x in [(1, 1), (2, 3), (5, 13), (0, 4)]))
    assert found == {"PackedFC": 1} or units < 16


def test_weights_that_layers_share_or_look_up_are_held_once():
    body = (
        "e = Gather(table, ids) a = MatMul(e, w) b = MatMul(a, w) "
        "t = Transpose<perm = [1, 0]>(table) y = MatMul(b, t)"
    )
    weights = {"table": floats(500, 96) / 9, "w": floats(96, 96) / 9}
    model = model_with("int64[N] ids", body, **weights)
    served(model, [np.int64([3])], [np.arange(20)])
    held = predictor_of(model)._sessions._parameters.snapshot().values()
    assert sum(x.size for x in held) < 1.05 * sum(x.size for x in weights.values())


def test_a_residual_block_is_packed_for_pictures_of_any_size():
    body = (
        "a = Conv<pads = [1, 1, 1, 1]>(x, wide, bias) b = Relu(a) c = Conv(b, narrow, bias) "
        "d = Add(c, x) y = Relu(d)"
    )
    weights = {"wide": floats(33, 33, 3, 3) / 9, "narrow": floats(33, 33, 1, 1), "bias": floats(33)}
    requests = (
        [floats(n, 33, h, w)] for n, h, w in [(1, 1, 1), (2, 7, 7), (1, 5, 67), (3, 30, 31)]
    )
    found = served(model_with("float[N, 33, H, W] x", body, **weights), *requests)
    assert found == {"PackedConv": 1, "ConvAdd": 1}


SPLIT_HEADS = (
    "s = Shape(x) n = Gather(s, first) t = Gather(s, second) w = Gather(s, third) "
    "h = Div(w, count) shape = Concat<axis = 0>(n, t, count, h) parted = Reshape(x, shape) "
    "r = Relu(parted) rows = Mul(n, t) flat = Concat<axis = 0>(rows, w) y = Reshape(r, flat)"
)
INDICES = {name: np.int64([n]) for n, name in enumerate(["first", "second", "third", "count"])}


def test_arithmetic_on_shapes_is_folded():
    model = model_with("float[N, T, 6] x", SPLIT_HEADS, **INDICES)
    found = served(model, [floats(2, 3, 6)], [floats(1, 9, 6)], [floats(4, 1, 6)])
    assert found == {"SizesOf": 2, "Reshape": 2, "Relu": 1}


def test_a_cache_that_is_merged_and_parted_again_is_left_as_it_is():
    body = """
        cache = Concat<axis = 2>(old, new) s = Shape(cache) last = Shape<start = 2>(cache)
        flat = Concat<axis = 0>(rest, last) merged = Reshape<allowzero = 1>(cache, flat)
        parted = Reshape<allowzero = 1>(merged, s) y = Relu(parted)
    """
    model = model_with("float[N, 2, S, 3] old, float[N, 2, T, 3] new", body, rest=np.int64([-1]))
    assert served(model, [floats(2, 2, 4, 3), floats(2, 2, 1, 3)]) == {"Concat": 1, "Relu": 1}


def test_a_reshape_that_does_not_fit_still_fails():
    body = "s = Shape(z) a = Reshape(x, s) b = Reshape(a, flat) y = Relu(b)"
    predictor = predictor_of(model_with("float[N] x, float[A, B] z", body, flat=np.int64([-1])))
    predictor.predict(floats(6), floats(2, 3))
    with pytest.raises(blobnet.Error, match=r"6 elements do not fit shape \[2, 2\]"):
        predictor.predict(floats(6), floats(2, 2))


def test_a_size_that_is_squared_again_and_again_loads_quickly():
    squares = " ".join(f"s{n + 1} = Mul(s{n}, s{n})" for n in range(200))
    model = model_with("float[N] x", f"s0 = Shape(x) {squares} y = Identity(s200)")
    assert predictor_of(model).predict(floats(1)) == [1]


def test_the_passes_reach_into_branches():
    branch = "then () => (a) { p = MatMul(x, w) a = Relu(p) }"
    body = f"y = If<then_branch = {branch}, else_branch = other () => (b) {{ b = Neg(x) }}>(go)"
    model = model_with("float[N, 20] x, bool go", body, w=floats(20, 20))
    served(model, *([floats(n, 20), np.array(go, bool)] for n in (1, 9) for go in (0, 1)))
    (op,) = predictor_of(model)._sessions.net.op
    inner = {each.type for x in op.arg for each in x.n.op}
    assert inner == {"PackedFC", "Negative"}


def test_splits_into_other_numbers_of_parts_are_not_merged():
    body = "a, b = Split<axis = 1>(x) c, d, e = Split<axis = 1>(x) y = Concat<axis = 1>(a, c)"
    assert served(model_with("float[N, 12] x", body, 13), [floats(2, 12)])["Split"] == 2


def test_a_computed_zero_in_a_reshape_copies_the_old_size():
    body = "s = Shape(w) t = Concat<axis = 0>(s, rest) r = Reshape(x, t) y = Shape(r)"
    model = model_with("float[A, B] x, float[N] w", body, rest=np.int64([-1]))
    served(model, [floats(3, 4), floats(0)], [floats(3, 4), floats(6)])


def test_a_window_that_does_not_fit_fails_even_if_only_its_shape_is_read():
    body = "c = Conv<kernel_shape = [3]>(x, w) y = Shape(c)"
    with pytest.raises(blobnet.Error, match="window of 3 does not fit"):
        predictor_of(model_with("float[1, 1, N] x", body, w=floats(1, 1, 3))).predict(
            floats(1, 1, 1)
        )


def test_a_fused_net_takes_a_head_of_another_size_and_refuses_an_input_of_another_rank():
    model = model_with("float[N, 4] x", "p = MatMul(x, w) y = Shape(p)", w=floats(4, 3))
    onnx.save(model, "model.onnx")
    net, ws = blobnet.onnx.load("model.onnx")[0], blobnet.Workspace({"w": floats(4, 5)})
    assert ws.evaluate(net, x=floats(2, 4))["y"].tolist() == [2, 5]
    with pytest.raises(blobnet.Error, match=r"made for inputs with \[2, 2\] axes"):
        ws.evaluate(net, x=floats(2, 3, 4))
