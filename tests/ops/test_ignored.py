"""What an operator is given in vain is warned of, and what could not matter is not."""

import warnings

import numpy as np
import pytest

import blobnet
from blobnet import brew, model_helper, optimizer
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.schemas.arguments import make_argument


def heard_on_binding(net):
    ws = blobnet.Workspace(dict.fromkeys(net.Proto().external_input, 0))
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        BoundNet(net.Proto(), ws)
    return [str(warning.message) for warning in heard]


def net_of(op_type, inputs, outputs, arguments):
    net = blobnet.Net()
    net.add(op_type, [f"x{n}" for n in range(inputs)], outputs, **arguments)
    return net


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments", "named"),
    [
        ("LayerNorm", 3, 3, {}, "elementwise_affine"),
        ("SpatialBN", 7, 5, {"is_test": 0}, "sums and sumsq"),
        ("RowWiseSparseAdagrad", 6, 2, {}, "input counts"),
        ("RowWiseSparseAdagrad", 5, 2, {"counter_halflife": 3}, "'counter_halflife'"),
        ("TopK", 2, 2, {"k": 2}, "input 1"),
        ("Tile", 2, 1, {"tiles": 2, "axis": 0}, "'tiles'"),
        ("Pow", 2, 1, {"exponent": 2.0}, "'exponent'"),
        ("ConstantFill", 2, 1, {"value": 2.0}, "'value'"),
        ("UniformFill", 3, 1, {"max": 5.0}, "'max'"),
        ("Add", 2, 1, {"axis": 0}, "'axis'"),
        ("LT", 2, 1, {"axis_str": "C"}, "'axis_str'"),
        ("Mul", 2, 1, {"broadcast": 1, "align": 1}, "'align'"),
        ("Concat", 2, 2, {"add_axis": 1}, "'add_axis'"),
        ("Split", 1, 2, {"add_axis": 1, "axis": 0, "split": [2, 3]}, "'split'"),
        ("LearningRate", 1, 1, {"base_lr": 1.0, "policy": "fixed", "gamma": 0.5}, "'gamma'"),
        ("Conv", 2, 1, {"kernel": 3, "kernel_h": 3, "kernel_w": 1}, "'kernel_w'"),
        ("Conv", 2, 1, {"kernel": 3, "strides": [1, 1], "stride": 2}, "'stride'"),
        ("Conv", 2, 1, {"kernel": 3, "same_pad": 1, "pad": 2}, "'pad'"),
        ("Conv", 3, 1, {"kernel": 3, "no_bias": 1}, "'no_bias'"),
        ("MaxPool", 1, 1, {"kernel": 3, "legacy_pad": 2, "rounding": "up"}, "'rounding'"),
        ("ConvTranspose", 2, 1, {"kernel": 3, "adj": 1, "output_sizes": [5, 5]}, "'adj'"),
        ("ResizeNearest", 1, 1, {"sizes": [2, 2], "width_scale": 2.0}, "'width_scale'"),
        ("Load", 0, 1, {"db": "a", "dbs": ["b"]}, "'db'"),
    ],
)
def test_what_is_given_in_vain_is_warned_of(op_type, inputs, outputs, arguments, named):
    (message,) = heard_on_binding(net_of(op_type, inputs, outputs, arguments))
    assert message.startswith(f"{op_type} ignores")
    assert named in message
    assert "test_ignored.py" in message


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments"),
    [
        ("LayerNorm", 3, 3, {"elementwise_affine": 1}),
        ("Dropout", 1, 1, {"is_test": 1, "ratio": 0.3}),
        ("Add", 2, 1, {"axis": -1, "broadcast": 0}),
        ("Conv", 2, 1, {"kernel": 3, "kernels": [3, 3], "engine": "CUDNN", "use_cudnn": 1}),
        ("Relu", 1, 1, {"order": "NHWC"}),
        ("LearningRate", 1, 1, {"base_lr": 1.0, "policy": "exp", "gamma": 0.5}),
    ],
)
def test_what_could_not_change_the_result_passes(op_type, inputs, outputs, arguments):
    assert heard_on_binding(net_of(op_type, inputs, outputs, arguments)) == []


def test_a_backward_pass_is_not_warned_of():
    net = blobnet.Net()
    stacked, _ = net.Concat(["a", "b"], 2, axis=0, add_axis=1)
    net.AddGradientOperators([stacked])
    assert heard_on_binding(net) == []


def test_an_argument_given_twice_is_warned_of_unless_both_agree():
    for earlier, count in ((2.5, 1), (7.0, 0)):
        net = net_of("Scale", 1, 1, {"arg": [make_argument("scale", earlier)], "scale": 7.0})
        assert sum("given twice" in message for message in heard_on_binding(net)) == count


def test_an_argument_with_two_values_is_warned_of():
    net = net_of("Scale", 1, 1, {"scale": 2.0})
    net.Proto().op[0].arg[0].i = 3
    assert "'scale' as 'i'" in heard_on_binding(net)[0]


def test_an_optimizers_option_that_only_another_policy_reads_is_warned_of():
    model = model_helper.ModelHelper()
    model.AddGradientOperators([brew.fc(model, "x", "y", 2, 1)])
    optimizer.build_adam(model, 0.1, decay=0.5)
    ws = blobnet.Workspace({"x": np.ones((1, 2), "f4")})
    ws.run(model.param_init_net)
    with pytest.warns(UserWarning, match="'decay'.*policy 'fixed' does not read it"):
        ws.run(model.net)


def test_a_helpers_option_that_is_dropped_is_warned_of():
    model = model_helper.ModelHelper()
    with pytest.warns(UserWarning, match="initializer of its bias"):
        brew.conv(model, "x", "y", 1, 1, 1, no_bias=True, bias_init=("XavierFill", {}))
    with pytest.warns(UserWarning, match="momentum"):
        optimizer.SgdOptimizer(momentum=-0.9)
    brew.iter(model, "count", start=5)
    assert "no argument 'start'" in heard_on_binding(model.net)[0]
