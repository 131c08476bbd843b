"""What holds for every operator in the registry, checked on `support.examples`."""

import numpy as np
import pytest

import blobnet
from blobnet.runtime import GradientSlice, no_gradient
from blobnet.runtime.autodiff.gradients import add_gradient_operators
from blobnet.runtime.graph.dataflow import walk
from blobnet.runtime.schemas.schema import operators
from support.caffe2_cases import recorded_cases
from support.examples import all_examples

EXAMPLES = all_examples()
OURS = {name: s for name, s in operators.items() if s.function.__module__.startswith("blobnet.")}


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.type)


def tensors(workspace, names):
    blobs = workspace.snapshot()
    return {name: blobs[name].copy() for name in names if isinstance(blobs.get(name), np.ndarray)}


def with_gradients(example, seed=0, only=None):
    """Differentiate a random mix of the float outputs; give net, workspace, mix and gradients."""
    net, workspace = example.build(seed)
    workspace.run(net)
    # An output that replaces an input other than the first is state, such as a running mean.
    results = [name for name in example.outputs if name not in list(example.inputs)[1:]]
    if "loss" in results:
        results = ["loss"]
    results = [name for name in results if not name.startswith("_")] or example.outputs[:1]
    rng = np.random.default_rng(1)
    mix = {
        name: rng.standard_normal(value.shape).astype(value.dtype)
        for name, value in tensors(workspace, results).items()
        if value.dtype.kind == "f"
    }
    net, workspace = example.build(seed)
    workspace.update({f"{name}_above": value for name, value in mix.items()})
    gradients = add_gradient_operators(net, {name: f"{name}_above" for name in mix}, only=only)
    return net, workspace, mix, gradients


def dense(gradient, workspace, shape):
    if not isinstance(gradient, GradientSlice):
        return workspace[gradient]
    total = np.zeros(shape, np.float32)
    np.add.at(total, workspace[gradient.indices], workspace[gradient.values])
    return total


def test_examples_reach_every_operator():
    nets = [with_gradients(e)[0] if e.differentiate else e.build()[0] for e in EXAMPLES]
    reached = {op.type for net in nets for op in walk(net.Proto().op)}
    reached |= {op.type for net, _, _ in recorded_cases().values() for op in net.op}
    assert sorted(OURS.keys() - reached) == []


def test_examples_reach_every_gradient():
    rules = {name: schema.gradient_rule for name, schema in OURS.items() if schema.gradient_rule}
    differentiable = {name for name, rule in rules.items() if rule.function is not no_gradient}
    assert sorted(differentiable - {e.type for e in EXAMPLES if e.differentiate}) == []


def test_every_differentiable_operator_has_a_gradient():
    """Of the others, those that a backward pass may meet say that they have none."""
    stateful = ("collectives", "control.counters", "files", "optimizers", "printers")
    backward = {"CopyOnDeviceLike", "DropoutGrad", "JoinSlices", "SpreadOverBags", "SumReduceLike"}
    lacking = {
        name
        for name, schema in OURS.items()
        if not (schema.gradient_rule or name.endswith("Gradient"))
        and not schema.function.__module__.removeprefix("blobnet.ops.").startswith(stateful)
    }
    # Passes make these for serving, or once a net has its backward pass.
    fused = {"ConvAdd", "Elementwise", "PackFilters", "PackMatrix", "PackedConv", "PackedFC"}
    assert lacking == {"CreateScope", "ScatterWeightedSum", *backward, *fused}


def test_every_operator_has_a_doc():
    assert [name for name, schema in OURS.items() if not schema.doc] == []


@each([e for e in EXAMPLES if e.inferred])
def test_inferred_shapes_and_types_are_the_real_ones(example):
    net, workspace = with_gradients(example)[:2] if example.differentiate else example.build()
    inferred = net.infer(workspace)
    workspace.run(net)
    real = tensors(workspace, [name for op in net.Proto().op for name in op.output])
    assert {name: inferred.get(name) for name in real} == {
        name: blobnet.TensorSpec.of(value) for name, value in real.items()
    }


@each([e for e in EXAMPLES if e.differentiate])
def test_gradients_agree_with_finite_differences(example):
    net, workspace, mix, gradients = with_gradients(example)
    workspace.run(net)

    def value_at(name, offset):
        forward, moved = example.build()
        moved[name] += offset.astype(moved[name].dtype)
        moved.run(forward)
        return sum(np.vdot(moved[y].astype(np.float64), weights) for y, weights in mix.items())

    rng = np.random.default_rng(2)
    for name in example.differentiate:
        shape = example.build()[1][name].shape
        gradient = dense(gradients[name], workspace, shape)
        assert gradient.shape == shape
        for _ in range(3):
            offset = 2.0**-7 * rng.choice([-1.0, 1.0], shape)
            measured = (value_at(name, offset) - value_at(name, -offset)) / 2
            scale = 2.0**-7 * float(np.linalg.norm(gradient))
            assert np.vdot(gradient, offset) == pytest.approx(measured, abs=0.02 * scale + 1e-5)


@each([e for e in EXAMPLES if len(e.differentiate) > 1])
def test_a_gradient_is_the_same_when_the_other_inputs_are_frozen(example):
    def gradient_of(name, only):
        net, workspace, _, gradients = with_gradients(example, only=only)
        shape = workspace[name].shape
        workspace.run(net)
        return dense(gradients[name], workspace, shape)

    for name in example.differentiate:
        np.testing.assert_allclose(gradient_of(name, {name}), gradient_of(name, None), atol=1e-6)


@each([e for e in EXAMPLES if OURS[e.type].is_pure])
def test_a_bound_net_follows_new_inputs_and_changes_none(example):
    def build(seed):
        return with_gradients(example, seed)[:2] if example.differentiate else example.build(seed)

    net, workspace = build(0)
    workspace.run(net)
    fresh_net, fresh = build(1)
    fed = tensors(fresh, list(fresh))
    workspace.update(fed)
    workspace.run(net)
    fresh.run(fresh_net)

    written = {name for op in net.Proto().op for name in op.output}
    np.testing.assert_equal(tensors(workspace, written), tensors(fresh, written))
    for name in fed.keys() - written:
        np.testing.assert_array_equal(workspace[name], fed[name], strict=True)
