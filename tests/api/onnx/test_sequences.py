"""Sequences and optional values, against ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest

import blobnet
import blobnet.onnx
from support.onnx_models import assert_as_in_runtime, model_of, predictor_of, runtime_answers

X = np.arange(14, dtype=np.float32).reshape(2, 7)
EDITING = """(seq(float[N]) s, float[M] x, int64 at)
    => (seq(float[N]) edited, float[N] y, int64 n) {
    more = SequenceInsert(s, x, at)  edited = SequenceErase(more)
    y = SequenceAt(s, at)  n = SequenceLength(more)
}"""


@pytest.mark.parametrize("sizes", [3, 9, [2, 0, 5]])
def test_a_tensor_is_cut_into_parts_and_joined_again(sizes):
    graph = """(float[A, B] x) => (y, z) {
        s = SplitToSequence<axis = -1>(x, sizes)  y = ConcatFromSequence<axis = 1>(s)
        t = SplitToSequence<keepdims = 0>(x)  z = ConcatFromSequence<axis = -1, new_axis = 1>(t)
    }"""
    assert_as_in_runtime(model_of(graph, sizes=np.int64(sizes)), X)


@pytest.mark.parametrize("at", [0, 1, -1, -2])
def test_a_predictor_takes_and_gives_sequences_as_lists(at):
    model, inputs = model_of(EDITING), ([X[0], X[1, :2]], X[1, 3:], np.array(at))
    predictor = predictor_of(model)
    np.testing.assert_equal(answers := predictor.predict(*inputs), runtime_answers(model, *inputs))
    answers[0][0] += 1
    np.testing.assert_equal(predictor.fetch("edited"), runtime_answers(model, *inputs)[0])


@pytest.mark.parametrize(
    ("sequence", "at", "cause"),
    [(X, 0, "is a sequence"), ([np.zeros(2)], 0, "must be float32"), ([X[0]], 1, "out of range")],
)
def test_what_is_no_such_sequence_is_refused(sequence, at, cause):
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model_of(EDITING)).predict(sequence, X[0], at)


def test_an_optional_value_that_is_absent_is_none():
    graph = """(float[N] x, optional(float[N]) bias) => (y, same) {
        same = Identity(bias)  has = OptionalHasElement(bias)
        y = If(has) <then_branch = a () => (t) { b = OptionalGetElement(bias)  t = Add(x, b) },
                     else_branch = b () => (e) { e = Identity(x) }>
    }"""
    predictor = predictor_of(model_of(graph))
    for _ in range(3):
        np.testing.assert_equal(predictor.predict(*X), [X.sum(0), X[1]])
        np.testing.assert_equal(predictor.predict(X[0], None), [X[0], None])
    np.testing.assert_equal(predictor.predict(x=X[0]), [X[0], None])


def test_a_workspace_that_holds_a_sequence_can_be_saved():
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": X, "sizes": np.int64([2, 0, 5])})
    net.SplitToSequence(["x", "sizes"], "parts", axis=1)
    workspace.run(net)
    blobnet.save("all.db", workspace)
    np.testing.assert_equal(list(blobnet.load("all.db")["parts"]), np.split(X, [2, 2], 1))


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_loop_over_lists_gives_pytorchs_values_and_gradients():
    torch = pytest.importorskip("torch")

    class Steps(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.linspace(-1, 1, 7))

        def forward(self, x):
            h, rows = torch.zeros_like(self.w), []
            for row in x.unbind(0):
                h = torch.tanh(h * self.w + row / 9) if bool(row.sum() > 30) else h + self.w
                rows.append(h)
            return torch.stack(rows)

    module, x = Steps(), torch.tensor(np.vstack([X, X, X[:1]]), requires_grad=True)
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "steps"}}}
    torch.onnx.export(
        torch.jit.script(module), (x[:2].detach(),), "model.onnx", dynamo=False, **names
    )
    assert {"Loop", "ConcatFromSequence"} <= {n.op_type for n in onnx.load("model.onnx").graph.node}
    (y := module(x)).sum().backward()

    net, parameters = blobnet.onnx.load("model.onnx")
    net.AddGradientOperators(["y"])
    workspace = blobnet.Workspace(parameters | {"x": x.detach().numpy()})
    workspace.run(net)
    for name, wanted in {"y": y.detach(), "x_grad": x.grad, "w_grad": module.w.grad}.items():
        np.testing.assert_allclose(workspace[name], wanted, atol=1e-5)
