"""Declaring an operator, and what the executor says when one fails."""

import signal
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import blobnet
from support.processes import started
from support.running import run


@blobnet.operator("Shift", in_place=True)
def shift(x, *, by: float = 1.0):
    """Add `by` to `x`."""
    return x + by


@shift.infer
def _(x):
    return x


@shift.gradient
def _(net, dy):
    return dy


def test_a_users_operator_runs_infers_and_differentiates():
    net, ws = blobnet.Net(), blobnet.Workspace({"x": np.float32([1])})
    net.Sqr(net.Shift("x", by=2), "y")
    gradients = net.AddGradientOperators(["y"])
    assert net.infer({"x": blobnet.TensorSpec([5])})["y"] == blobnet.TensorSpec([5])
    ws.run(net)
    assert (ws["y"], ws[gradients["x"]], shift(1, by=2)) == (9, 6, 3)


def test_arguments_arrive_with_their_declared_types():
    seen = []

    @blobnet.operator("Typed")
    def typed(
        *, a: float, b: bool, c: Sequence[float], d: str, e: Literal["up", "down"] = "up", f=2
    ) -> None:
        seen.append((a, b, c, d, e, f))

    run("Typed", {}, "", a=1, b=1, c=np.array([1, 2]), d="é", f=3.0)
    assert repr(seen) == "[(1.0, True, (1.0, 2.0), 'é', 'up', 3)]"
    with pytest.raises(blobnet.Error, match="'e' must be one of 'up', 'down', not 'left'"):
        run("Typed", {}, "", a=1, b=1, c=[], d="", e="left")
    with pytest.raises(blobnet.Error, match="'a' is required"):
        run("Typed", {}, "")


def test_results_never_share_memory_with_inputs_or_each_other():
    @blobnet.operator("Swap", outputs=2, in_place=[(0, 0), (1, 1)])
    def swap(a, b):
        return b, a

    ws, net = blobnet.Workspace({"a": [1], "b": [2]}), blobnet.Net()
    net.Swap(["a", "b"], ["a", "b"])
    net.Swap(["a", "b"], ["c", "d"])
    ws.run(net)
    ws.view("a")[0] = 7
    assert [ws[name][0] for name in "abcd"] == [7, 1, 1, 2]


def test_a_function_may_fill_a_buffer_and_keep_state():
    @blobnet.operator("Runs")
    def runs(*, out, ctx):
        ctx.state["runs"] = out[...] = ctx.state.get("runs", 0) + 1

    runs.infer(lambda: blobnet.TensorSpec([], int))
    ws, net = blobnet.Workspace(), blobnet.Net()
    net.Runs([], "n")
    ws.run(net, 3)
    assert ws["n"] == 3


def test_our_operators_cannot_be_replaced():
    with pytest.raises(blobnet.Error, match="already has an operator 'Relu'"):
        blobnet.operator("Relu")(lambda x: x)


def test_an_error_names_the_operator_its_blobs_and_the_users_line():
    blobs = {"x": np.ones((4, 6), "f4"), "w": np.ones((3, 5), "f4"), "b": np.ones(3, "f4")}
    net = blobnet.Net("broken")
    net.FC(["x", "w", "b"], "y")
    with pytest.raises(blobnet.Error) as raised:
        blobnet.Workspace(blobs).run(net)
    cause, inputs, outputs, place = str(raised.value).splitlines()
    assert cause.startswith("Operator FC failed: the input has 6 features")
    assert inputs == "  inputs:  'x' float32[4, 6], 'w' float32[3, 5], 'b' float32[3]"
    assert outputs == "  outputs: 'y'"
    line = test_an_error_names_the_operator_its_blobs_and_the_users_line.__code__.co_firstlineno + 3
    assert place.endswith(f"added at {__file__}:{line}")
    with pytest.raises(blobnet.Error, match=r"(?s)6 features.*while inferring"):
        net.infer(blobs)


def test_a_functions_own_exception_is_the_cause():
    blobnet.operator("Broken")(lambda: 1 / 0)
    with pytest.raises(blobnet.Error, match="Broken failed: ZeroDivisionError") as raised:
        run("Broken", {})
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_misspellings_get_suggestions():
    net = blobnet.Net()
    with pytest.raises(AttributeError, match="Did you mean 'Relu'"):
        net.RELU("x")
    net.Relu("wieght", "y")
    with pytest.raises(blobnet.Error, match="Did you mean 'weight'"):
        blobnet.Workspace({"weight": 1}).run(net)


def test_operators_that_we_lack_are_listed_together():
    net, branch = blobnet.Net(), blobnet.Net()
    branch.add("Lacking", [], "a")
    net.add("Sofmax", [], "b")
    net.If("b", [], then_net=branch)
    with pytest.raises(blobnet.Error, match=r"(?s)'Lacking'.*'Sofmax'.*Did you mean 'Softmax'"):
        blobnet.Workspace().run(net)


def test_an_unknown_argument_warns_once_unless_caffe2s_helpers_add_it():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert run("Shift", {"x": 1}, byy=5, order="NCHW", use_cudnn=True) == 2
    (warning,) = caught
    assert "Did you mean 'by'" in str(warning.message)


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ("ab", "y", "takes 1 input, but has 2"),
        ("a", "y z", "takes 1 output"),
        ("a", "a", "cannot overwrite"),
    ],
)
def test_the_schema_is_enforced(inputs, outputs, words):
    with pytest.raises(blobnet.Error, match=words):
        run("Softmax", dict.fromkeys(inputs, np.ones((1, 1), "f4")), outputs)


def test_ctrl_c_stops_a_long_run():
    script = """
        import blobnet, numpy, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ws, net = blobnet.Workspace({"x": numpy.ones(9, "f4")}), blobnet.Net()
        net.Relu("x", "x")
        ws.run(net, 3)
        try:
            print(flush=True)
            ws.run(net, 10**12)
        except KeyboardInterrupt:
            print("stopped")
    """
    with started(script) as runner:
        runner.stdout.readline()
        runner.send_signal(signal.SIGINT)
        assert runner.communicate(timeout=30)[0] == "stopped\n"


def _tuple_for_one_output():
    blobnet.operator("Pair")(lambda x: (x, x))
    run("Pair", {"x": np.ones(2)})


def _nothing_returned():
    blobnet.operator("Forgetful")(lambda x: None)
    run("Forgetful", {"x": np.ones(2)})


def _shape_for_a_spec():
    blobnet.operator("Buffered")(lambda x, *, out: None).infer(lambda x: x.shape)
    run("Buffered", {"x": np.ones(2)})


def _number_for_a_gradient():
    blobnet.operator("Flat")(lambda x: x).gradient(lambda net, dy: 1.0)
    net = blobnet.Net()
    net.AddGradientOperators([net.Flat("x", "y")])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: blobnet.operator(lambda x: x), "needs a name"),
        (lambda: blobnet.operator("Sine")(np.sin), "Wrap it in a plain function"),
        (lambda: blobnet.operator("Tag")(lambda x, *, name="": x), "'name', which `net.Tag` takes"),
        (lambda: shift.gradient(lambda net, dy, *, bye: dy), "Did you mean 'by'"),
        (lambda: blobnet.Net().add(["a", "b"], "c"), "use `net.Add`"),
        (lambda: blobnet.Net(None), "a name or a NetDef"),
        (_tuple_for_one_output, "outputs=2"),
        (_nothing_returned, "Return the result"),
        (_shape_for_a_spec, "must give `blobnet.TensorSpec`s"),
        (_number_for_a_gradient, "must give blobs of the net"),
    ],
)
def test_a_newcomers_mistake_is_answered_with_the_next_step(mistake, advice):
    with pytest.raises(blobnet.Error, match=advice):
        mistake()


def test_a_tuple_of_any_length_allows_any_number_of_outputs():
    @blobnet.operator("Multiples")
    def _(x, *, outputs) -> tuple[np.ndarray, ...]:
        return tuple(n * x for n in range(outputs))

    net, ws = blobnet.Net(), blobnet.Workspace({"x": np.float32(2)})
    multiples = net.Multiples("x", 3)
    ws.run(net)
    assert [ws[name] for name in multiples] == [0, 2, 4]
