import _thread
import threading

import numpy as np
import pytest

import blobnet
from blobnet import Error, Net, Workspace
from blobnet.ops.control import nested
from support.examples.control import multiply, multiply_gradient, net_of


def once(workspace, op_type, inputs, outputs, **arguments):
    workspace.run(net_of(op_type, inputs, outputs, **arguments))


def with_counter(count):
    workspace = Workspace()
    once(workspace, "CreateCounter", [], "counter", init_count=count)
    return workspace


def ask(workspace, op_type, **arguments):
    once(workspace, op_type, "counter", "answer", **arguments)
    return workspace["answer"].item()


# Counters and mutexes


def test_count_down_is_done_once_the_count_was_already_zero():
    workspace = with_counter(2)
    assert not ask(workspace, "CheckCounterDone")
    assert [ask(workspace, "CountDown") for _ in range(4)] == [False, False, True, True]
    assert ask(workspace, "CheckCounterDone")
    assert ask(workspace, "RetrieveCount") == -2


def test_count_up_and_reset_give_the_count_before():
    workspace = with_counter(5)
    assert ask(workspace, "CountUp") == 5
    assert ask(workspace, "ResetCounter", init_count=3) == 6
    once(workspace, "ResetCounter", "counter", [])
    assert ask(workspace, "RetrieveCount") == 0


def test_a_counter_cannot_start_below_zero():
    with pytest.raises(Error, match="init_count must be 0 or more"):
        with_counter(-1)


def test_threads_lose_no_count():
    workspace = with_counter(0)
    workspace.update(n=np.array([0]))
    once(workspace, "CreateMutex", [], "mutex")
    nets = [Net() for _ in range(4)]
    for net in nets:
        net.AtomicIter(["mutex", "n"], "n")
        net.CountUp("counter")
    threads = [threading.Thread(target=workspace.run, args=(net, 500)) for net in nets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert workspace["n"].item() == ask(workspace, "RetrieveCount") == 2000


def test_counters_mutexes_and_scopes_survive_a_save():
    workspace, loaded = with_counter(0), Workspace()
    ask(workspace, "CountDown")
    workspace.update(n=np.array([4]))
    once(workspace, "CreateMutex", [], "mutex")
    once(workspace, "CreateScope", [], "scope")
    blobnet.save("state.minidb", workspace)
    blobnet.load("state.minidb", into=loaded)
    once(loaded, "AtomicIter", ["mutex", "n"], "n")
    assert (ask(loaded, "RetrieveCount"), loaded["n"].item()) == (-1, 5)


# Nested nets


@pytest.mark.parametrize(("go", "expected"), [(True, 9), (False, -3)])
def test_if_runs_one_branch(go, expected):
    workspace = Workspace({"go": np.array([go]), "x": np.float32(3)})
    branches = {"then_net": net_of("Sqr", "x", "x"), "else_net": net_of("Negative", "x", "x")}
    once(workspace, "If", ["go", "x"], "x", **branches)
    assert workspace["x"] == expected


@pytest.mark.parametrize("go", [np.array([1]), np.array([True, True]), b"yes"])
def test_a_condition_must_be_one_bool(go):
    with pytest.raises(Error, match="must be one bool"):
        once(Workspace({"go": go}), "If", "go", [], then_net=Net())


def test_a_mistake_in_the_other_branch_shows_at_once():
    workspace = Workspace({"go": np.array(True)})
    with pytest.raises(Error, match="'absent' does not exist"):
        once(workspace, "If", "go", [], then_net=Net(), else_net=net_of("Copy", "absent", "y"))


def test_while_tests_before_each_round_and_binds_its_nets_once(monkeypatch):
    bound, bind = [], nested._bind
    monkeypatch.setattr(nested, "_bind", lambda *args: bound.append(args) or bind(*args))
    net, workspace = Net(), Workspace({"go": np.array(True), "limit": np.float32(20)})
    body, test = net_of("Scale", "x", "x", scale=2.0), net_of("LT", ["x", "limit"], "go")
    net.While("go", [], loop_net=body, cond_net=test)
    for start, end in [(1, 32), (21, 21)]:
        workspace["x"] = np.float32(start)
        workspace.run(net)
        assert workspace["x"] == end
    assert len(bound) == 2


def test_ctrl_c_stops_an_endless_while():
    body = Net()
    body.Python(lambda inputs, outputs: _thread.interrupt_main())([], [])
    with pytest.raises(KeyboardInterrupt):
        once(Workspace({"go": np.array(True)}), "While", "go", [], loop_net=body)


def do(workspace, net, inputs, outputs, inner, **arguments):
    if "scope" not in workspace:
        once(workspace, "CreateScope", [], "scope")
    arguments = {"inner_blobs": inner, "outer_blobs_idx": range(len(inner)), **arguments}
    once(workspace, "Do", [*inputs, "scope"], [*outputs, "scope"], net=net, **arguments)


def test_do_shares_only_the_listed_blobs_under_their_inner_names():
    workspace, net = Workspace({"x": np.float32(3), "local": np.float32(7)}), Net()
    net.Sqr("a", "local").Negative([], "b")
    do(workspace, net, ["x"], ["y"], ["b", "a"], outer_blobs_idx=[1, 0])
    assert (workspace["y"], workspace["local"]) == (-9, 7)
    assert sorted(workspace) == ["local", "scope", "x", "y"]
    with pytest.raises(Error, match="'x' does not exist"):
        do(workspace, net_of("Copy", "x", "z"), [], [], [])


def test_do_can_reuse_the_last_workspace_of_its_scope():
    workspace = Workspace({"x": np.float32(3)})
    do(workspace, net_of("Sqr", "x", "local"), ["x"], [], ["x"])
    do(workspace, net_of("Copy", "local", "y"), [], ["y"], ["y"], reuse_workspace=True)
    assert workspace["y"] == 9


def test_do_shares_the_root_folder_and_the_random_stream(tmp_path):
    (tmp_path / "root").mkdir()
    outside, inside, net = Workspace(seed=1), Workspace(seed=1, root=tmp_path / "root"), Net()
    net.GaussianFill([], "y", shape=[4])
    outside.run(net)
    net.Save("y", [], db="y.minidb", db_type="minidb")
    do(inside, net, [], [], [])
    assert blobnet.load(tmp_path / "root/y.minidb")["y"].tolist() == outside["y"].tolist()


@pytest.mark.parametrize(
    ("inner", "positions"), [("ab", [0, 2]), ("ab", [0, 0]), ("a", [0]), ("aa", [0, 1])]
)
def test_do_refuses_names_that_do_not_pair_up(inner, positions):
    workspace = Workspace({"x": np.float32(3)})
    with pytest.raises(Error, match=r"outer_blobs_idx is|inner_blobs is"):
        do(workspace, Net(), ["x"], ["y"], list(inner), outer_blobs_idx=positions)


# Python operators


def test_a_python_function_may_use_the_workspace():
    def peek(inputs, outputs, ws):
        outputs[0].feed(ws.blobs["x"].fetch() + 1)
        ws.create_blob("note").feed("seen")

    net, workspace = Net(), Workspace({"x": np.array([1])})
    net.Python(peek, pass_workspace=True)([], "y")
    workspace.run(net)
    assert (workspace["y"].item(), workspace["note"]) == (2, b"seen")


def test_a_factory_makes_one_function_for_each_bound_operator():
    def counting_from(start):
        numbers = iter(range(start, 99))
        return lambda inputs, outputs: outputs[0].feed(next(numbers))

    net = Net()
    net.Python((counting_from, [5], {}))([], "y")
    for workspace in (Workspace(), Workspace()):
        workspace.run(net, 3)
        assert workspace["y"] == 7


def test_a_python_gradient_gets_the_input_that_was_overwritten_in_place():
    net, workspace = Net(), Workspace({"a": np.float32([2]), "b": np.float32([5])})
    net.Python(multiply, multiply_gradient)(["a", "b"], "a")
    gradients = net.AddGradientOperators(["a"])
    workspace.run(net)
    assert workspace[gradients["b"]] == 2


def test_indices_choose_the_gradients_that_a_python_function_gets_and_gives():
    def swap(inputs, outputs):
        for x, y in zip(inputs, reversed(outputs), strict=True):
            y.feed(x.data)

    def backward(inputs, outputs):
        (below,), (_, _, _, _, above) = outputs, inputs
        below.feed(above.data)

    net, workspace = Net(), Workspace({"a": np.float32([2]), "b": np.float32([5])})
    net.Python(swap, backward, grad_output_indices=[0], grad_input_indices=[1])(
        ["a", "b"], ["c", "d"]
    )
    gradients = net.AddGradientOperators([net.Scale("c", scale=3.0)])
    workspace.run(net)
    assert "a" not in gradients
    assert workspace[gradients["b"]] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Pass `grad_f`"),
        ({"grad_f": multiply_gradient}, "no gradient reaches its output 'z'"),
        ({"grad_f": multiply_gradient, "grad_input_indices": [2]}, "numbers below 2"),
    ],
)
def test_a_python_gradient_that_cannot_run_is_refused_while_building(arguments, message):
    net = Net()
    net.Python(multiply, **arguments)(["a", "b"], ["y", "z"])
    with pytest.raises(Error, match=message):
        net.AddGradientOperators(["y"])


def test_the_exception_of_a_python_function_is_the_cause_of_the_error():
    body = Net()
    body.Python(lambda inputs, outputs: 1 / 0)([], [])
    with pytest.raises(Error, match="ZeroDivisionError") as caught:
        once(Workspace({"go": np.array(True)}), "If", "go", [], then_net=body)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_token_from_another_process_is_refused():
    Net().Python(multiply)
    with pytest.raises(Error, match="knows no function by the token 'multiply'"):
        once(Workspace(), "Python", [], "y", token="multiply")


def test_python_wants_its_function_before_its_blobs():
    with pytest.raises(Error, match=r"net\.Python\(f\)\(inputs, outputs\)"):
        Net().Python(["x"], ["y"])
