import numpy as np
import pytest

import blobnet
from blobnet import versions
from blobnet.runtime.passes import EQ, GE, LE, NE, Node, Pass, optimize
from blobnet.versions import OpUpdateType, PassVersionChecker


def declare(name, version):
    """The operator's source, as it stood in three releases."""
    if version == 0:
        return blobnet.operator(name)(lambda x, *, by=1.0: x + by)

    @blobnet.operator(name)
    def grow(x, *, by: float = 1.0, times: float = 2.0):
        return x * times + by if version == 1 else (x + by) * times

    grow.changed("Scale as well.", versions.new_argument("times", "The factor.", default=1.0))
    if version == 2:
        grow.changed(
            "Shift before scaling.",
            versions.bugfix("`by` was not scaled."),
            upgrade=lambda old: (
                old | {"by": old.get("by", 1.0) / old["times"]} if old.get("times") else None
            ),
        )
    return grow


def saved(name, file, **arguments):
    net = blobnet.Net()
    net.add(name, "x", "y", **arguments)
    net.save(file)


def result(net):
    ws = blobnet.Workspace({"x": np.float32(10)})
    ws.run(net)
    return ws["y"]


def test_old_nets_keep_their_results_and_an_old_pass_stands_down():
    def drop(node):
        return node.inputs[0] if node.type == "Grow" and node.arguments["by"] == 0 else None

    old_pass = Pass("drop_idle_grow", [drop], {"Grow": EQ(0)})
    declare("Grow", 0)
    saved("Grow", "0.pb", by=4.0)
    saved("Grow", "idle.pb", by=0.0)
    assert [
        op.type for op in optimize(blobnet.Net.load("idle.pb").Proto(), chosen=[old_pass])[0].op
    ] == ["Copy"]
    declare("Grow", 1)
    saved("Grow", "1.pb", by=4.0, times=2.0)
    declare("Grow", 2)
    saved("Grow", "2.pb", by=4.0, times=2.0)
    saved("Grow", "idle.pb", by=0.0)

    nets = [blobnet.Net.load(f"{version}.pb") for version in range(3)]
    assert [net.Proto().op[0].op_version for net in nets] == [0, 1, 2]
    assert list(map(result, nets)) == [14, 24, 28]
    assert not PassVersionChecker.IsCompatible("drop_idle_grow")
    with pytest.warns(UserWarning, match="Skipping pass 'drop_idle_grow': Grow is at version 2"):
        assert result(optimize(blobnet.Net.load("idle.pb").Proto(), chosen=[old_pass])[0]) == 20


def test_a_behaviour_that_cannot_be_kept_and_a_newer_operator_are_refused():
    declare("Swell", 1)
    saved("Swell", "1.pb", times=0.0)
    declare("Swell", 2)
    with pytest.raises(blobnet.Error, match=r"cannot be kept past version 2 \(Shift before"):
        result(blobnet.Net.load("1.pb"))
    declare("Swell", 0)
    with pytest.raises(blobnet.Error, match="saved at version 1, and this program has version 0"):
        result(blobnet.Net.load("1.pb"))


def test_a_changed_default_and_a_bare_bugfix():
    schema = blobnet.operator("Drift")(lambda x, *, by=5.0: x + by)
    saved("Drift", "0.pb")
    schema.changed("A larger step.", versions.changed_default("by", "It was 1.", old_default=1.0))
    assert result(blobnet.Net.load("0.pb")) == 11
    schema.changed("Right at last.", versions.bugfix("It was wrong."))
    with pytest.raises(blobnet.Error, match="Right at last"):
        result(blobnet.Net.load("0.pb"))


def test_the_registry_reads_as_paddles_does():
    declare("Rise", 2).changed(
        "More blobs.", versions.new_input("i", "In."), versions.new_output("o", "Out.")
    )
    assert "Relu" not in versions.get_op_version_map()
    history = versions.get_op_version_map()["Rise"]
    first, second, third = (step.version_desc().infos() for step in history.checkpoints())
    assert (history.version_id(), history.checkpoints()[0].note()) == (3, "Scale as well.")
    assert [update.type() for update in first + second + third] == [
        OpUpdateType.kNewAttr,
        OpUpdateType.kBugfixWithBehaviorChanged,
        OpUpdateType.kNewInput,
        OpUpdateType.kNewOutput,
    ]
    info = first[0].info()
    assert (info.name(), info.remark(), info.default_value()) == ("times", "The factor.", 1.0)
    assert isinstance(third[0].info(), versions.OpInputOutputInfo)


@pytest.mark.parametrize(
    ("combinations", "compatible"),
    [
        ([], True),
        ([{"Climb": LE(1), "Relu": EQ(0)}], True),
        ([{"Climb": GE(1), "Relu": NE(0)}], False),
        ([{"Climb": EQ(0)}, {"Climb": NE(0), "Unheard": EQ(0)}], True),
    ],
)
def test_a_pass_is_compatible_if_any_combination_holds(request, combinations, compatible):
    declare("Climb", 1)
    Pass(request.node.name, [lambda node: None], *combinations)
    assert PassVersionChecker.IsCompatible(request.node.name) is compatible
    with pytest.raises(blobnet.Error, match="already a pass"):
        Pass(request.node.name, [])


def test_our_passes_are_compatible_and_an_unknown_one_is_not():
    names = ["drop_no_ops", "fold_constants", "fold_batch_norm", "fuse_bias_and_activation"]
    assert all(map(PassVersionChecker.IsCompatible, names))
    assert not PassVersionChecker.IsCompatible("no_such_pass")


def test_rules_that_never_settle_are_stopped():
    endless = Pass("endless", [lambda node: Node(node.type, node.inputs)])
    net = blobnet.Net()
    net.Relu("x", "y")
    with pytest.raises(blobnet.Error, match="keep rewriting"):
        optimize(net.Proto(), chosen=[endless])
