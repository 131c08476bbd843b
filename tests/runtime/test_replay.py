"""From its third run on, a steady net is replayed natively. Nothing but its speed may show that."""

import json
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.base import threads
from blobnet.runtime.native.programs import Program
from blobnet.runtime.schemas.schema import operators
from support.examples import all_examples
from support.processes import python

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def taped(ws, net):
    return [type(launch) for stretch in ws._bind(net)._stretches for launch, _ in stretch._tape]


def trainer():
    net = blobnet.Net()
    hidden = net.FC(["x", "w", "b"], "h").Relu([], "h")
    net.SoftmaxWithLoss([hidden, "label"], ["p", "loss"])
    gradients = net.AddGradientOperators(["loss"])
    net.WeightedSum(["w", "one", gradients["w"], "rate"], "w")
    blobs = {
        "x": floats(90, 300),
        "w": floats(200, 300) / 20,
        "b": floats(200),
        "label": np.zeros(90, "i4"),
    }
    return net, blobs | {"one": np.float32([1]), "rate": np.float32([-0.01])}


def test_replayed_steps_give_the_bits_of_plain_ones_on_any_number_of_threads():
    net, blobs = trainer()
    replayed, alone, plain = (blobnet.Workspace(blobs) for _ in range(3))
    replayed.run(net, 200)
    assert taped(replayed, net) == [Program]
    with threads.limited_to(1):
        alone.run(net, 200)
    for _ in range(200):
        plain._bind(net).run_range(0, len(net.Proto().op))
    assert replayed["w"].tobytes() == alone["w"].tobytes() == plain["w"].tobytes()


@pytest.mark.parametrize(
    "example", [e for e in all_examples() if operators[e.type].takes_buffers], ids=lambda e: e.type
)
def test_every_operator_replays_as_it_runs(example):
    (net, replayed), (_, plain) = example.build(), example.build()
    if example.differentiate:
        net.AddGradientOperators(["loss"] if "loss" in example.outputs else example.outputs[:1])
    for _ in range(5):
        replayed.run(net)
        plain._bind(net).run_range(0, len(net.Proto().op))
    tensors = [
        {n: v for n, v in ws.snapshot().items() if isinstance(v, np.ndarray)}
        for ws in (replayed, plain)
    ]
    np.testing.assert_equal(*tensors)


@pytest.mark.parametrize(
    "example",
    [e for e in all_examples() if operators[e.type].takes_buffers and operators[e.type].is_pure],
    ids=lambda e: e.type,
)
def test_a_replay_reads_new_inputs_and_rewrites_all_of_its_outputs(example):
    (net, replayed), (_, fresh) = example.build(), example.build(seed=1)
    replayed.run(net, 4)
    for output in map(replayed.view, example.outputs):
        output[...] = b"stale" if output.dtype == object else 1
    replayed.update(fresh)
    for ws in (replayed, fresh):
        ws.run(net)
    np.testing.assert_equal(dict(replayed), dict(fresh))


def test_a_kernels_error_is_the_same_when_replayed_and_the_net_recovers():
    net, blobs = trainer()
    ws = blobnet.Workspace(blobs)
    ws.run(net, 5)
    w, ws["label"] = ws["w"], np.full(90, 999, "i4")
    with pytest.raises(blobnet.Error, match=r"SoftmaxWithLoss failed.*999"):
        ws.run(net)
    np.testing.assert_array_equal(ws["w"], w)
    ws["label"] = blobs["label"]
    ws.run(net, 5)
    assert taped(ws, net) == [Program]


def test_a_replay_ends_when_a_blob_is_replaced_or_deleted():
    ws, net = blobnet.Workspace({"x": floats(4)}), blobnet.Net()
    net.Relu("x", "y")
    for change in (
        lambda: ws.restore({"x": floats(4)}),
        lambda: ws.update(x=floats(2, 2)),
        lambda: ws.pop("y"),
    ):
        ws.run(net, 4)
        change()
        ws.run(net)
        np.testing.assert_array_equal(ws["y"], np.maximum(ws["x"], 0), strict=True)


def test_interruptions_and_forks_leave_a_replay_usable():
    python("""
        import os, signal, blobnet, numpy as np
        ws = blobnet.Workspace({"x": np.ones((99, 999), "f4"), "b": np.ones(99, "f4")})
        net = blobnet.Net()
        net.FC(["x", "x", "b"], "y").AveragedLoss([], "loss")
        ws.run(net, 5)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for n in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-3 + n * 7e-6)
                ws.run(net, 10**9)
            except KeyboardInterrupt:
                pass
        child = os.fork()
        ws.run(net, 50)
        assert ws["loss"] == 1000 and (child == 0 or os.wait()[1] == 0)
    """)


def test_no_helper_works_on_a_run_that_ctrl_c_has_ended(monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 2)
    ws, net, offered = blobnet.Workspace({"x": np.ones(1 << 20, "f4")}), blobnet.Net(), []
    net.Scale("x", "x", scale=2.0)
    ws.run(net, 4)

    def interrupt(works):
        offered.extend(works)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threads, "offer", interrupt)
        with pytest.raises(KeyboardInterrupt):
            ws.run(net)
    (late_helper,) = offered
    late_helper()
    assert (ws["x"] == 16).all()
    ws.run(net, 4)
    assert (ws["x"] == 256).all()


def test_a_child_can_run_a_net_that_a_thread_was_running_at_the_fork():
    python("""
        import os, signal, threading, blobnet
        inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

        @blobnet.operator("Pause")
        def pause(x):
            if os.getpid() == parent:
                inside.set(), forked.wait()
            return x

        ws, net = blobnet.Workspace({"x": 1}), blobnet.Net()
        net.Pause("x", "y")
        threading.Thread(target=ws.run, args=[net]).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            ws.run(net)
            os._exit(int(ws["y"] != 1))
        forked.set()
        assert os.wait()[1] == 0
    """)


def test_a_profile_counts_calls_and_bytes_and_keeps_names_as_text():
    ws, net = blobnet.Workspace({"x": floats(1000)}), blobnet.Net()
    net.Relu("x", "[bold]\x1b").AveragedLoss([], "loss")
    profile = ws.profile(net, iterations=3)
    assert [(op.type, op.calls, op.bytes) for op in profile.operators] == [
        ("Relu", 3, 24000),
        ("AveragedLoss", 3, 12012),
    ]
    assert r"'[bold]\x1b'" in str(profile)
    profile.save_trace("trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["Relu", "AveragedLoss"] * 3
    assert sum(event["dur"] for event in events) == pytest.approx(
        1e6 * sum(op.seconds for op in profile.operators)
    )
