import numpy as np
import pytest

from blobnet import Error, Net, Workspace, core, workspace
from blobnet.control_ops_util import add_if_op, add_while_op
from blobnet.net_builder import NetBuilder, ops


def results(builder):
    ws = workspace.C.Workspace()
    ws.run(core.to_execution_step(builder))
    return ws._native


def increment(blob):
    ops.Add([blob, ops.Const(1)], blob)


def test_a_branch_writes_only_the_blobs_in_its_scope():
    net, then = Net(), Net()
    then.Sqr("x", "local").Negative([], "y")
    add_if_op(net, "go", ["x", "y"], then)
    ws = Workspace({"go": np.array(True), "x": np.float32(3)})
    ws.run(net)
    assert ws["y"] == -9
    assert "local" not in ws


def test_a_branch_that_reads_outside_its_scope_is_refused_and_adds_nothing():
    net, then = Net(), Net()
    then.Sqr("x", "y")
    with pytest.raises(Error, match="reads 'x', which it cannot see"):
        add_if_op(net, "go", ["y"], then)
    assert not net.Proto().op


def test_a_loop_in_a_name_scope_makes_its_own_condition():
    net, body, test = Net(), Net(), Net()
    with core.NameScope("s"):
        body.Scale("x", "x", scale=2.0)
        test.LT(["x", test.Const(20.0)], "go")
        add_while_op(net, "go", ["s/x"], body, test)
    ws = Workspace({"s/x": np.float32(1)})
    ws.run(net)
    assert ws["s/x"] == 32


def test_operator_blocks_nest_and_keep_their_new_blobs_local():
    with NetBuilder() as builder:
        k, low, high = (ops.Const(0, name) for name in ("k", "low", "high"))
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([k, ops.Const(5)])
            ops.Copy(k, "local")
            with ops.IfNet(ops.GE(["local", ops.Const(3)])):
                ops.Add([high, "local"], high)
            with ops.Else():
                increment(low)
            increment(k)
    ws = results(builder)
    assert (ws["k"], ws["low"], ws["high"]) == (5, 3, 7)
    assert "local" not in ws


def test_each_round_of_a_loop_takes_the_first_branch_that_holds():
    with NetBuilder() as builder:
        counts = [ops.Const(0) for _ in range(3)]
        with ops.loop(7) as loop:
            with ops.If(ops.LT([loop.iter(), ops.Const(1)])) as branch:
                increment(counts[0])
            with branch.Elif(ops.LT([loop.iter(), ops.Const(3)])):
                increment(counts[1])
            with ops.Else():
                increment(counts[2])
    ws = results(builder)
    assert [ws[count] for count in counts] == [1, 2, 4]


def test_an_inner_loop_starts_again_in_each_round():
    with NetBuilder() as builder:
        total = ops.Const(0)
        with ops.loop(4) as outer, ops.loop() as inner:
            ops.stop_if(ops.GE([inner.iter(), outer.iter()]))
            increment(total)
    assert results(builder)[total] == 0 + 1 + 2 + 3


@pytest.mark.parametrize("stop", [False, True])
def test_a_stop_guard_runs_once_and_tells_whether_it_stopped(stop):
    with NetBuilder() as builder:
        runs = ops.Const(0)
        with ops.stop_guard() as guard:
            ops.stop_if(ops.Const(stop))
            increment(runs)
    ws = results(builder)
    assert (ws[guard.has_stopped()], ws[runs]) == (stop, not stop)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (ops.loop, "would never end"),
        (ops.Else, "must directly follow"),
        (ops.WhileNet, "needs an `ops.Condition`"),
        (ops.Condition, "belongs directly inside"),
    ],
)
def test_a_misplaced_block_is_refused_and_leaves_no_builder_open(block, message):
    with pytest.raises(Error, match=message), NetBuilder(), block():
        pass
    with pytest.raises(Error, match="only inside"):
        ops.Const(1)


def test_an_operator_block_cannot_hold_steps():
    with pytest.raises(Error, match="cannot hold steps"), NetBuilder(), ops.IfNet("go"):
        ops.stop()
