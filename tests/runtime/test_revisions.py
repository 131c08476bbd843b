"""A workspace notices every change to a net, without reading an unchanged one again."""

import pytest

from blobnet import Net, Workspace
from blobnet.runtime.graph import revisions


def scaling():
    net = Net("scaling")
    net.Scale(net.Const([1.0]), "y", scale=2.0)
    return net


def argument_in(op):
    return next(argument for argument in op.arg if argument.name == "scale")


HOLDS = {
    "nothing": (lambda net: net, lambda net: argument_in(net.Proto().op[1])),
    "the net": (lambda net: net.Proto(), lambda proto: argument_in(proto.op[1])),
    "its operators": (lambda net: net.Proto().op, lambda ops: argument_in(ops[1])),
    "an operator": (lambda net: net.Proto().op[1], argument_in),
    "a list of operators": (lambda net: list(net.Proto().op), lambda ops: argument_in(ops[1])),
    "an argument": (lambda net: argument_in(net.Proto().op[1]), lambda argument: argument),
}


@pytest.mark.parametrize("name", HOLDS)
def test_an_edit_takes_effect_whatever_was_held_since_before_the_last_run(name):
    (hold, reach), net, workspace = HOLDS[name], scaling(), Workspace()
    held = hold(net)
    for scale in (3, 4, 5):
        workspace.run(net)
        reach(held).f = scale
        workspace.run(net)
        assert workspace["y"].tolist() == [scale]


def test_an_edit_to_a_held_list_of_numbers_takes_effect():
    net, workspace = scaling(), Workspace()
    (numbers,) = (x.floats for x in net.Proto().op[0].arg if x.name == "values")
    workspace.run(net)
    numbers[0] = 5
    workspace.run(net)
    assert workspace["y"].tolist() == [10]


def test_what_is_added_takes_effect():
    net, workspace, more = scaling(), Workspace(), Net("more")
    more.Negative("y", "y")
    for add, wanted in ((lambda: net.Sqr("y", "y"), 4), (lambda: net.AppendNet(more), -4)):
        workspace.run(net)
        add()
        workspace.run(net)
        assert workspace["y"].tolist() == [wanted]


def test_an_unchanged_net_is_read_once(monkeypatch):
    digest, calls = revisions.xxhash.xxh3_128_digest, []
    net, workspace = scaling(), Workspace()
    assert net.Proto().name.startswith("scaling")
    workspace.run(net)
    monkeypatch.setattr(revisions.xxhash, "xxh3_128_digest", lambda x: calls.append(x) or digest(x))
    for _ in range(3):
        workspace.run(net)
    assert calls == []
    net.Copy("y", "z")
    workspace.run(net)
    assert calls
