"""The gradients of imported reductions, products and norms, against PyTorch's."""

import numpy as np
import onnx
import pytest

import blobnet
from support.onnx_models import model_of, model_of_node

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
F = torch.nn.functional
RNG = np.random.default_rng(0)
# With ties, a row with one zero, and a row of nothing else.
AWKWARD = np.float32([[1, 3, 3, -2], [2, 0, -1, 4], [0, 0, 0, 0]])
LAST, LABELS = np.int64([-1]), np.int64([[0, 2], [1, 1], [2, 0]])


def normal(*shape, kind="float32"):
    return np.asarray(RNG.standard_normal(shape)).astype(kind)


def assert_gradients_as_in_torch(op_type, inputs, function, fixed=0, **options):
    """The last `fixed` inputs take no gradient."""
    onnx.save(model_of_node(op_type, inputs, **options), "node.onnx")
    net, parameters = blobnet.onnx.load("node.onnx")
    gradients = net.AddGradientOperators({"y0": "dy"})
    tensors = [torch.tensor(x) for x in inputs]
    free = [x.requires_grad_() for x in tensors[: len(tensors) - fixed]]
    y = function(*tensors)
    dy = normal(*y.shape, kind=inputs[0].dtype)
    ws = blobnet.Workspace(parameters | {f"x{n}": x for n, x in enumerate(inputs)} | {"dy": dy})
    ws.run(net)
    np.testing.assert_allclose(ws["y0"], y.detach().numpy(), 1e-4, 1e-5, strict=True)
    for n, wanted in enumerate(torch.autograd.grad(y, free, torch.tensor(dy))):
        np.testing.assert_allclose(ws[gradients[f"x{n}"]], wanted.numpy(), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Sum", torch.sum),
        ("Mean", torch.mean),
        ("Max", torch.amax),
        ("Min", torch.amin),
        ("Prod", torch.prod),
        ("LogSumExp", torch.logsumexp),
        ("L1", lambda x, axis: x.norm(1, axis)),
        ("L2", lambda x, axis: x.norm(2, axis)),
        ("SumSquare", lambda x, axis: x.square().sum(axis)),
    ],
)
def test_reductions_treat_ties_and_zeros_alike(name, function):
    inputs = AWKWARD, LAST
    assert_gradients_as_in_torch(
        f"Reduce{name}", inputs, lambda x, _: function(x, -1), 1, keepdims=0
    )


@pytest.mark.parametrize(
    ("op_type", "function"), [("CumSum", torch.cumsum), ("CumProd", torch.cumprod)]
)
def test_scans_pass_through_zeros(op_type, function):
    inputs = AWKWARD, np.array(1)
    assert_gradients_as_in_torch(op_type, inputs, lambda x, _: function(x, 1), 1, opset=26)


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op_type", "shapes", "options", "function"),
    [
        ("Softmax", [(2, 3, 4)], {"axis": 1}, lambda x: x.softmax(1)),
        (
            "LogSoftmax",
            [(2, 3, 4)],
            {"opset": 11},
            lambda x: x.flatten(1).log_softmax(1).view(x.shape),
        ),
        ("MatMul", [(2, 1, 3, 4), (5, 4, 40)], {}, torch.matmul),
        ("MatMul", [(4,), (4,)], {}, torch.matmul),
        (
            "Gemm",
            [(4, 3), (4, 5), (5,)],
            {"transA": 1, "beta": 2.0},
            lambda a, b, c: a.T @ b + 2 * c,
        ),
        (
            "Einsum",
            [(2, 3, 3), (3, 4)],
            {"equation": "bii,ij->j"},
            lambda *xs: torch.einsum("bii,ij->j", xs),
        ),
        ("Det", [(2, 4, 4)], {}, torch.det),
        (
            "LayerNormalization",
            [(2, 3, 4), (4,), (4,)],
            {},
            lambda x, w, b: F.layer_norm(x, [4], w, b),
        ),
        (
            "RMSNormalization",
            [(2, 3, 4), (4,)],
            {"opset": 23},
            lambda x, w: F.rms_norm(x, [4], w, 1e-5),
        ),
        (
            "GroupNormalization",
            [(2, 6, 5), (6,), (6,)],
            {"num_groups": 2},
            lambda x, *ws: F.group_norm(x, 2, *ws),
        ),
        (
            "InstanceNormalization",
            [(2, 3, 5), (3,), (3,)],
            {},
            lambda x, *ws: F.instance_norm(x, None, None, *ws),
        ),
        ("LpNormalization", [(3, 4)], {}, F.normalize),
    ],
)
def test_every_input_gets_its_gradient(op_type, shapes, options, function, kind):
    inputs = [normal(*shape, kind=kind) for shape in shapes]
    assert_gradients_as_in_torch(op_type, inputs, function, **options)


@pytest.mark.parametrize(
    ("op_type", "function"),
    [("LayerNormalization", F.layer_norm), ("RMSNormalization", F.rms_norm)],
)
@pytest.mark.parametrize("weight", [(3, 4), (4,)])
def test_stored_weights_of_norms_get_their_gradients(op_type, function, weight):
    x, w = normal(2, 3, 4), normal(*weight)
    graph = f"(float[N, 3, 4] x) => (y) {{ y = {op_type}<axis = 1>(x, w) }}"
    onnx.save(model_of(graph, 23, w=w), "norm.onnx")
    net, parameters = blobnet.onnx.load("norm.onnx")
    gradients = net.AddGradientOperators({"y": "x"})
    (ws := blobnet.Workspace(parameters | {"x": x})).run(net)
    wanted = (function(torch.tensor(x), [3, 4], eps=1e-5) * torch.tensor(x)).sum_to_size(weight)
    np.testing.assert_allclose(ws[gradients["w"]], wanted.numpy(), 1e-4, strict=True)


@pytest.mark.parametrize("training", [0, 1])
def test_batch_norm_is_tuned_in_either_mode(training):
    def batch_norm(x, scale, bias, mean, var):
        return F.batch_norm(x, mean, var, scale, bias, bool(training))

    inputs = normal(4, 3, 5), *normal(4, 3) ** 2
    options = {"training_mode": training, "outputs": 1 + 2 * training}
    assert_gradients_as_in_torch("BatchNormalization", inputs, batch_norm, 2, **options)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(
    ("op_type", "function"),
    [("SoftmaxCrossEntropyLoss", F.cross_entropy), ("NegativeLogLikelihoodLoss", F.nll_loss)],
)
def test_losses_weigh_classes_and_ignore_a_label(op_type, function, reduction):
    inputs = normal(3, 4, 2), np.where(LABELS == 1, -100, LABELS), np.float32([1, 2, 3, 4])
    options = {"reduction": reduction, "ignore_index": -100}
    assert_gradients_as_in_torch(
        op_type, inputs, lambda *xs: function(*xs, **options), 2, **options
    )


def test_a_spectrogram_passes_gradients_to_its_signal():
    def stft(x, _, window):
        spectrum = torch.stft(x[..., 0], 8, 3, window=window, center=False, return_complex=True)
        return torch.view_as_real(spectrum).transpose(1, 2)

    assert_gradients_as_in_torch("STFT", [normal(2, 21, 1), np.array(3), normal(8)], stft, 2)
