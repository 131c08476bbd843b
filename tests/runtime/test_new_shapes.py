"""A net whose shapes keep changing is planned a stretch at a time, from the plans that it has."""

import gc
import tracemalloc

import numpy as np
import pytest

import blobnet
from blobnet.runtime.execution import planner
from blobnet.runtime.native.programs import Program
from blobnet.runtime.schemas.schema import operators
from support.examples import all_examples

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def layers(count):
    net, x = blobnet.Net(), "x"
    for n in range(count):
        sizes = net.Shape(x, f"sizes{n}")
        y = net.Reshape([net.Flatten(net.FC([x, f"w{n}", "b"], axis=2), axis=2), sizes], 2)[0]
        x = net.Add([net.Tanh(y), x], f"y{n}")
    net.AddExternalOutput(x)
    return net, {f"w{n}": floats(8, 8) for n in range(count)} | {"b": floats(8)}


def once(net, blobs, name):
    ws = blobnet.Workspace(blobs)
    ws.run(net)
    return ws[name]


@pytest.mark.parametrize(
    "example",
    [e for e in all_examples() if operators[e.type].takes_buffers and operators[e.type].is_pure],
    ids=lambda e: e.type,
)
def test_a_plan_that_is_moved_to_other_arrays_reads_and_writes_those(example):
    net, ws = example.build()
    for seed in range(4):
        fresh = example.build(seed)[1]
        ws.restore(dict(fresh))
        for name in set(example.outputs).intersection(ws).difference(fresh):
            del ws[name]
        for each in (ws, fresh):
            each.run(net)
        np.testing.assert_equal(dict(ws), dict(fresh))


def test_a_new_shape_is_planned_once_for_all_layers_and_is_one_native_call(monkeypatch):
    (net, weights), fc, planned = layers(5), operators["FC"], []
    function = fc.function

    def watched(x, *rest, **arguments):
        planned.append(x.shape)
        yield from function(x, *rest, **arguments)

    watched.__module__ = function.__module__
    monkeypatch.setattr(fc, "function", watched)
    ws = blobnet.Workspace(weights | {"x": floats(2, 1, 8)})
    ws.run(net)
    for length in (2, 3, 2, 3):
        planned.clear()
        ws["x"] = floats(2, length, 8)
        ws.run(net)
        assert len(planned) <= 1
        np.testing.assert_array_equal(ws["y4"], once(net, weights | {"x": ws["x"]}, "y4"))
    (stretch,) = ws._bind(net)._stretches
    assert [type(launch) for launch, _ in stretch._tape] == [Program]


def test_sizes_that_are_fed_or_computed_are_heeded_in_a_steady_net():
    ws, net = blobnet.Workspace({"x": floats(12), "half": np.int64([1, 3])}), blobnet.Net()
    net.Reshape(["x", net.Add(["half", "half"], "sizes")], ["y", "old"])
    net.Expand(["x", "copies"], "z")
    for half, copies in [([1, 3], 1), ([3, 1], 1), ([3, 1], 2)]:
        ws.update(half=np.int64(half), copies=np.int64([copies, 1]))
        for _ in range(4):
            ws.run(net)
            assert (ws["y"].shape, ws["z"].shape) == ((2 * half[0], 2 * half[1]), (copies, 12))


@pytest.mark.parametrize(("ids", "width", "cause"), [([0, 9], 3, "id 9"), ([0, 1], 2, "broadcast")])
def test_a_failure_on_a_new_shape_leaves_later_outputs_as_they_were(ids, width, cause):
    ws, net = blobnet.Workspace({"x": floats(4, 3), "ids": [1], "b": floats(3)}), blobnet.Net()
    net.Add([net.Gather([net.Relu("x", "first"), "ids"], "rows"), "b"], "sum").Tanh([], "last")
    ws.run(net, 3)
    last = ws["last"]
    ws.update(x=floats(5, 3), ids=ids, b=floats(width))
    with pytest.raises(blobnet.Error, match=cause):
        ws.run(net)
    np.testing.assert_array_equal(ws["first"], np.maximum(ws["x"], 0))
    np.testing.assert_array_equal(ws["last"], last)
    ws.update(ids=[2, 3], b=floats(3))
    ws.run(net)
    np.testing.assert_allclose(ws["last"], np.tanh(ws["first"][2:4] + ws["b"]), 1e-5)


@pytest.mark.slow
def test_a_predictor_stops_growing_however_many_shapes_it_meets(monkeypatch):
    monkeypatch.setattr(planner, "_PRECEDENTS_KEPT", 64)
    net, weights = layers(1)
    predictor, x = blobnet.Predictor.load(net, weights), floats(50, 40, 8)

    def held_after(numbers):
        for n in numbers:
            predictor.predict(x[: 1 + n % 50, : 1 + n // 50])
        predictor.predict(x)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    predictor.predict(x)
    tracemalloc.start()
    try:
        early, late = held_after(range(1999, 700, -1)), held_after(range(700))
    finally:
        tracemalloc.stop()
    assert late - early < 200_000
    assert len(predictor._sessions._idle) == 1


def test_shapes_that_take_turns_each_keep_their_plan():
    net, weights = layers(2)
    predictor = blobnet.Predictor.load(net, weights)
    for length in 5 * [1, 2, 3]:
        x = floats(1, length, 8)
        np.testing.assert_array_equal(predictor.predict(x)[0], once(net, weights | {"x": x}, "y1"))
    assert len(predictor._sessions._idle) == 3
