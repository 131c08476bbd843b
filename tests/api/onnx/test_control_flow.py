"""If, Loop and Scan, against ONNX Runtime and PyTorch."""

import tracemalloc

import numpy as np
import onnx
import pytest

import blobnet
import blobnet.onnx
from support.onnx_models import assert_as_in_runtime, model_of, predictor_of, runtime_answers

YES, NO = np.array(True), np.array(False)

NESTED = """(int64 n, float[N] x) => (last, all) {
    go = Constant<value = bool {1}>()
    scaled = Mul(x, w)
    last, all = Loop(n, go, x) <body = outer (int64 i, bool on, float[N] h) => (bool more, float[N] next, float[N] row) {
        one = Constant<value = int64 {1}>()
        odd = Greater(i, one)
        next = If(odd) <
            then_branch = a () => (float[N] t) {
                t = Loop(i, on, h) <body = inner (int64 j, bool c, float[N] g) => (bool d, float[N] k) {
                    d = Identity(c)  m = Mul(g, scaled)  k = Tanh(m)
                }>
            },
            else_branch = b () => (float[N] e) { e = Add(h, w) }
        >
        more = Identity(on)  row = Mul(next, h)
    }>
}"""  # noqa: E501
SCAN = """(float[3] h, float[A, B] x, float[C, 3] z) => (last, all) {
    last, all = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], %s
        body = step (float[3] old, float[3] a, float[3] b) => (float[3] new, float[3] row) {
            m = Mul(old, w)  s = Add(m, a)  new = Tanh(s)  row = Mul(new, b)
        }>
}"""
WEIGHT = np.float32([0.5, -1.5, 2])


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def loop_of(body, head="n, go", carried="float[N] y", rows=""):
    return model_of(f"""(int64 n, bool go, float[N] x) => (last {rows and ", all"}) {{
        last {rows and ", all"} = Loop({head}, x) <body = body (int64 i, bool on, float[1] h)
            => (bool more, {carried} {rows and ","} {rows}) {{ {body} }}>
    }}""")


@pytest.mark.parametrize("optimize", [True, False])
def test_nested_graphs_see_the_values_of_all_those_around_them(optimize):
    model = model_of(NESTED, w=WEIGHT)
    predictor = predictor_of(model, optimize=optimize)
    for seed, count in enumerate([4, 4, 4, 1, 6]):
        inputs = np.array(count), floats(3, seed=seed)
        answers = zip(predictor.predict(*inputs), runtime_answers(model, *inputs), strict=True)
        for got, wanted in answers:
            np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(("count", "go"), [(0, YES), (-1, YES), (5, NO), (2, YES), (9, YES)])
def test_a_loop_ends_at_its_count_or_its_condition_and_may_never_run(count, go):
    body = """k = Constant<value = int64 {3}>()  more = Less(i, k)  y = Concat<axis = 0>(h, x)
        s = Constant<value = int64[2] {2, 3}>()  row = Expand(i, s)"""
    model = loop_of(body, rows="int64[2, 3] row")
    model.graph.node[0].attribute[0].g.input[2].type.tensor_type.shape.dim[0].dim_param = "M"
    assert_as_in_runtime(model, np.array(count), go, floats(2))


def test_the_sizes_that_a_body_declares_do_not_bind_what_it_carries():
    model = loop_of("more = Identity(on)  y = Concat<axis = 0>(h, h)", carried="float[2] y")
    assert predictor_of(model).predict(3, True, [7.0])[0].tolist() == [7] * 8


def test_a_loop_without_a_condition_ignores_that_of_its_body():
    model = loop_of("more = Not(on)  y = Add(h, h)", head='n, ""')
    assert predictor_of(model).predict(3, True, [1.0])[0].tolist() == [8]


@pytest.mark.parametrize("optimize", [True, False])
def test_carried_values_may_trade_places(optimize):
    graph = """(int64 n, float[N] x, float[M] z) => (p, q) {
        p, q = Loop(n, "", x, z) <body = body (int64 i, bool on, a, b) => (on, b, a) {}>
    }"""
    predictor = predictor_of(model_of(graph), optimize=optimize)
    assert [x.tolist() for x in predictor.predict(3, [1.0], [2.0])] == [[2], [1]]


@pytest.mark.parametrize(
    "how",
    [
        "",
        "scan_input_directions = [1, 0],",
        "scan_output_axes = [1], scan_output_directions = [1],",
    ],
)
def test_a_scan_takes_any_axis_and_direction(how):
    assert_as_in_runtime(model_of(SCAN % how, w=WEIGHT), floats(3), floats(3, 5), floats(5, 3))


def test_a_scan_may_be_empty_but_its_tensors_may_not_differ_in_length():
    predictor = predictor_of(model_of(SCAN % "", w=WEIGHT))
    last, rows = predictor.predict(WEIGHT, floats(3, 0), floats(0, 3))
    assert (last.tolist(), rows.shape) == (WEIGHT.tolist(), (0, 3))
    with pytest.raises(blobnet.Error, match="same number of rows"):
        predictor.predict(WEIGHT, floats(3, 4), floats(5, 3))


def test_branches_may_differ_in_rank():
    graph = """(bool c, float[1, N] x) => (y, z) {
        a = If(c) <then_branch = a () => (float[N] t) { t = Squeeze(x) },
                   else_branch = b () => (float[1, N] e) { e = Identity(x) }>
        y = MatMul(a, w)  z = Shape<start = 1>(a)
    }"""
    for condition in YES, NO:
        assert_as_in_runtime(model_of(graph, w=WEIGHT), condition, floats(1, 3))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (loop_of("more = Not(on)  y = Neg(h)", head='"", ""'), "never end"),
        (loop_of("more = Not(on)  y = Cast<to = 7>(h)"), "depends on the path"),
        (loop_of("more = Not(on)"), "nothing makes an output"),
        (loop_of("more = own.Odd(on)  y = own.Rare(h)"), r"(?s)own\.Odd.*own\.Rare"),
    ],
)
def test_a_loop_that_cannot_be_run_is_refused_at_load(model, cause):
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model)


def test_rows_of_different_shapes_are_not_stacked():
    model = loop_of("more = Identity(on)  y = Concat<axis = 0>(h, x)", rows="float[N] y")
    with pytest.raises(blobnet.Error, match=r"cannot stack float32\[3\] on float32\[2\]"):
        predictor_of(model).predict(2, True, [1.0])


def test_branches_share_their_weights_and_new_shapes_take_no_more_memory():
    graph = """(bool c, float[N, 1024] x) => (y) {
        tied = Identity(w)
        y = If(c) <then_branch = a () => (t) { u = Transpose(tied)  t = MatMul(x, u) },
                   else_branch = b () => (e) { v = Transpose(w)  m = MatMul(x, v)  e = Neg(m) }>
    }"""
    model = model_of(graph, w=(w := floats(1024, 1024)))

    def decode(predictor, lengths):
        for length in lengths:
            (y,) = predictor.predict(length % 2 == 0, x := floats(length, 1024))
            np.testing.assert_allclose(y, (-1) ** length * x @ w.T, atol=1e-3)

    # Compiling takes memory too.
    decode(predictor_of(model), range(1, 16))
    tracemalloc.start()
    try:
        decode(predictor := predictor_of(model), [*range(1, 16)] * 2)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert predictor.outputs == ["y"]
    assert held < 1.5 * w.nbytes


def test_the_weights_of_a_branch_are_parameters_that_can_be_replaced():
    graph = """(bool c, float[3] x) => (y) {
        y = If(c) <then_branch = a () => (t) <float[1] w = {2}> { t = Mul(x, w) },
                   else_branch = b () => (e) <float[1] w = {5}> { e = Mul(x, w) }>
    }"""
    onnx.save(model_of(graph), "model.onnx")
    assert blobnet.onnx.load("model.onnx")[1] == {"w": 2}
    predictor = blobnet.Predictor.load("model.onnx", {"w": np.float32([3])})
    assert [predictor.predict(c, WEIGHT)[0][2] for c in (YES, NO)] == [6, 10]


def gradients_of(model, **inputs):
    onnx.save(model, "model.onnx")
    net, parameters = blobnet.onnx.load("model.onnx")
    gradients = net.AddGradientOperators([output.name for output in model.graph.output])
    workspace = blobnet.Workspace(parameters | inputs)
    workspace.run(net, 3)
    return {name: workspace[gradients[name]] for name in gradients.keys() & {*parameters, *inputs}}


@pytest.mark.parametrize("count", [0, 1, 4])
def test_gradients_of_nested_graphs_are_pytorchs(count):
    torch = pytest.importorskip("torch")
    x, w = (torch.tensor(each, requires_grad=True) for each in (floats(3), WEIGHT))
    h, total = x, 0 * w.sum()
    for i in range(count):
        old, h = h, h if i > 1 else h + w
        for _ in range(i * (i > 1)):
            h = torch.tanh(h * x * w)
        total = total + (h * old).sum()
    (total + h.sum()).backward()
    found = gradients_of(model_of(NESTED, w=WEIGHT), n=np.array(count), x=floats(3))
    assert found.keys() == {"x", "w"}
    np.testing.assert_allclose([found["x"], found["w"]], [x.grad, w.grad], atol=1e-5)


def test_gradients_of_a_scan_are_pytorchs():
    torch = pytest.importorskip("torch")
    inputs = {"h": floats(3), "x": floats(3, 5), "z": floats(5, 3, seed=1)}
    leaves = {n: torch.tensor(x, requires_grad=True) for n, x in (inputs | {"w": WEIGHT}).items()}
    h, total = leaves["h"], 0
    for a, b in zip(leaves["x"].T.flip(0), leaves["z"], strict=True):
        h = torch.tanh(h * leaves["w"] + a)
        total = total + (h * b).sum()
    (total + h.sum()).backward()
    found = gradients_of(model_of(SCAN % "scan_input_directions = [1, 0],", w=WEIGHT), **inputs)
    for name, leaf in leaves.items():
        np.testing.assert_allclose(found[name], leaf.grad, atol=1e-5)


def test_a_body_that_draws_at_random_has_no_gradient():
    model = loop_of("more = Identity(on)  r = RandomUniformLike(h)  y = Mul(h, r)")
    with pytest.raises(blobnet.Error, match="would run its net again, whose UniformFill"):
        gradients_of(model)
