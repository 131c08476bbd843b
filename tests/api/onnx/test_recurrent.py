"""RNN, GRU and LSTM, against ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest

import blobnet
from blobnet.ops.recurrent.activations import differentiate, functions_of
from support.onnx_models import (
    assert_node_as_in_runtime,
    model_of_node,
    predictor_of,
    runtime_answers,
)

pytestmark = pytest.mark.slow

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# With the alpha and the beta that each takes.
ACTIVATIONS = {
    **dict.fromkeys(["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], ([], [])),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], ([0.3], [])),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], ([0.3], [0.6])),
}
each_layer = pytest.mark.parametrize("kind", GATES)


def values_and_slopes(x, function):
    values, slopes = np.empty_like(x), np.empty_like(x)
    differentiate(x, values, slopes, function)
    return values, slopes


def inputs_of(kind, steps=5, batch=3, directions=1, hidden=6, seed=0):
    rng, rows = np.random.default_rng(seed), GATES[kind] * hidden
    state = directions, batch, hidden
    shapes = [(steps, batch, 4), (directions, rows, 4), (directions, rows, hidden)]
    shapes += [(directions, 2 * rows), state]
    shapes += [state, (directions, 3 * hidden)] * (kind == "LSTM")
    inputs = [np.float32(rng.standard_normal(shape) * 0.4) for shape in shapes]
    inputs.insert(4, np.int32([steps, *rng.integers(1, steps + 1, batch - 1)]))
    return inputs


def outputs_of(kind):
    return 3 if kind == "LSTM" else 2


def check(kind, inputs, **attributes):
    attributes["hidden_size"] = inputs[2].shape[-1]
    assert_node_as_in_runtime(kind, *inputs, outputs=outputs_of(kind), **attributes)


@each_layer
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_one_predictor_follows_new_sizes_and_lengths(kind, direction):
    directions = 1 + (direction == "bidirectional")
    first = inputs_of(kind, directions=directions, hidden=20)
    model = model_of_node(kind, first, outputs_of(kind), direction=direction, hidden_size=20)
    predictor = predictor_of(model)
    for seed, (steps, batch) in enumerate([(5, 3)] * 4 + [(1, 1), (3, 19)]):
        inputs = inputs_of(kind, steps, batch, directions, 20, seed)
        wanted = runtime_answers(model, *inputs)
        for got, answer in zip(predictor.predict(*inputs), wanted, strict=True):
            np.testing.assert_allclose(got, answer, atol=1e-5, strict=True)


@each_layer
def test_any_optional_input_may_be_absent(kind):
    inputs = inputs_of(kind)
    for absent in range(3, len(inputs)):
        check(kind, [None if n == absent else x for n, x in enumerate(inputs)])
    check(kind, inputs[:3], opset=9)


@each_layer
def test_a_sequence_may_be_empty(kind):
    inputs = inputs_of(kind, directions=2)
    inputs[4] = np.int32([2, 0, 4])
    check(kind, inputs, direction="bidirectional")


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        *((kind, {"clip": 0.3}) for kind in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.3}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_variants(kind, attributes):
    check(kind, inputs_of(kind), **attributes)


@each_layer
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(kind, name):
    count = FUNCTIONS[kind]
    alpha, beta = (values * count for values in ACTIVATIONS[name])
    parameters = {"activation_alpha": alpha or None, "activation_beta": beta or None}
    if kind == "RNN":
        # ONNX Runtime reads both parameters for every function of an RNN.
        parameters = {"activation_alpha": [0.3], "activation_beta": [0.6]}
    check(kind, inputs_of(kind, steps=3), activations=[name] * count, **parameters)


def test_only_the_functions_that_have_parameters_use_them_up():
    names = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"]
    parameters = {"activation_alpha": [0.3, 0.1, 0.9, 0.7], "activation_beta": [0.4, 1.2]}
    inputs = inputs_of("LSTM", directions=2)
    check("LSTM", inputs, direction="bidirectional", activations=names, **parameters)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activations_slope_is_its_derivative(name):
    (function,) = functions_of([name], *ACTIVATIONS[name], clip=2.5)
    x = np.float32([-3, -2.2, -1, -0.2, 0.2, 1, 2, 3])
    rise = values_and_slopes(x + 0.01, function)[0] - values_and_slopes(x - 0.01, function)[0]
    np.testing.assert_allclose(values_and_slopes(x, function)[1], rise / 0.02, atol=1e-3)


@each_layer
def test_the_batch_may_come_first(kind):
    inputs, options = inputs_of(kind, directions=2), {"direction": "bidirectional"}
    turned = [x.swapaxes(0, 1) if n in (0, 5, 6) else x for n, x in enumerate(inputs)]
    model = model_of_node(kind, turned, 2, layout=1, hidden_size=6, **options)
    y, h = predictor_of(model).predict(*turned)
    wanted = runtime_answers(model_of_node(kind, inputs, 2, hidden_size=6, **options), *inputs)
    np.testing.assert_allclose(y, wanted[0].transpose(2, 0, 1, 3), atol=1e-5)
    np.testing.assert_allclose(h, wanted[1].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"activations": ["Gelu", "Tanh"]}, "activation 'Gelu' is not one of"),
        ({"activations": ["Tanh"]}, "needs 2 activations"),
        ({"direction": "sideways"}, "direction='sideways'"),
    ],
)
def test_unknown_attributes_are_refused_at_load(attributes, cause):
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model_of_node("GRU", inputs_of("GRU"), **attributes))


@pytest.mark.parametrize(
    ("position", "value", "cause"),
    [
        (4, np.int32([1, 6, 1]), "lengths must be from 0 to 5"),
        (5, np.zeros((1, 2, 6), np.float32), r"`h` must have shape \[1, 3, 6\]"),
    ],
)
def test_inputs_that_do_not_fit_are_named(position, value, cause):
    inputs = inputs_of("LSTM")
    inputs[position] = value
    with pytest.raises(blobnet.Error, match=cause):
        predictor_of(model_of_node("LSTM", inputs)).predict(*inputs)


@pytest.mark.parametrize(
    ("kind", "order"), [("RNN", [0]), ("GRU", [1, 0, 2]), ("LSTM", [0, 2, 3, 1])]
)
def test_gradients_are_pytorchs(kind, order):
    torch = pytest.importorskip("torch")
    inputs = inputs_of(kind, directions=2)[:7]
    variant = {"linear_before_reset": 1} if kind == "GRU" else {}
    model = model_of_node(kind, inputs, outputs_of(kind), direction="bidirectional", **variant)
    onnx.save(model, "model.onnx")
    net, _ = blobnet.onnx.load("model.onnx")
    gradients = net.AddGradientOperators({"y0": "y0", "y1": "y1"})
    ws = blobnet.Workspace({f"x{n}": x for n, x in enumerate(inputs)})
    ws.run(net)

    leaves = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    x, w, r, b, lengths, *state = leaves
    given = dict(
        zip(["weight_ih", "weight_hh", "bias_ih", "bias_hh"], [w, r, *b.chunk(2, 1)], strict=True)
    )
    weights = {
        f"{name}_l0{suffix}": value[d].unflatten(0, (-1, 6))[order].flatten(0, 1)
        for name, value in given.items()
        for d, suffix in enumerate(["", "_reverse"])
    }
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    layer = getattr(torch.nn, kind)(4, 6, bidirectional=True)
    first = tuple(state) if kind == "LSTM" else state[0]
    y, last = torch.func.functional_call(layer, weights, (packed, first))
    h = last[0] if kind == "LSTM" else last
    ((y.data.square().sum() + h.square().sum()) / 2).backward()
    for n, leaf in enumerate(leaves):
        if leaf.requires_grad:
            np.testing.assert_allclose(ws[gradients[f"x{n}"]], leaf.grad, atol=2e-5)
