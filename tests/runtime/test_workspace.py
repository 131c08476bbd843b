import concurrent.futures
import copy
import pickle
import threading

import numpy as np
import pytest

import blobnet
from blobnet import Workspace
from blobnet.runtime.execution.executor import BoundNet


def test_getting_and_setting_copy_and_a_view_does_not():
    mine = np.float32([1, 2])
    ws = Workspace({"x": mine})
    mine[0] = ws["x"][1] = 9
    assert ws["x"].tolist() == [1, 2]
    ws.view("x")[0] = 5
    assert ws["x"].tolist() == [5, 2]


def test_values_become_native_tensors_or_bytes():
    ws = Workspace(
        {
            "big": np.arange(3, dtype=">i4")[::-1],
            "text": "é",
            "words": np.array(["a", "bc"]),
            "n": 3,
        }
    )
    assert (ws["big"].dtype, ws["big"].tolist()) == (np.int32, [2, 1, 0])
    assert (ws["text"], ws["words"].tolist(), ws["n"].shape) == ("é".encode(), [b"a", b"bc"], ())
    with pytest.raises(blobnet.Error, match=r"'when'.*datetime64"):
        ws["when"] = np.zeros(1, "datetime64[s]")
    assert "when" not in ws


def test_a_missing_blob_is_a_key_error_with_a_suggestion():
    ws = Workspace({"weight": 1})
    assert ws.get("bias") is None
    with pytest.raises(blobnet.Error, match="Did you mean 'weight'"):
        ws["wieght"]


def test_a_child_writes_through_even_to_a_parent_that_was_empty():
    parent = Workspace(root="runs")
    child = Workspace({"local": 1}, parent)
    parent["shared"] = 2
    child["shared"] = 3
    assert (list(parent), list(child), parent["shared"]) == (["shared"], ["shared", "local"], 3)
    assert child.root == "runs"


def test_a_bound_net_follows_deletes_feeds_and_edits():
    ws, net = Workspace({"x": np.float32([1])}), blobnet.Net()
    net.Scale("x", "y", scale=2.0)
    ws.run(net)
    del ws["x"], ws["y"]
    with pytest.raises(blobnet.Error, match="'x' does not exist"):
        ws.run(net)
    ws["x"] = np.float32([[3, 4]])
    net.Proto().op[0].arg[0].f = 10
    ws.run(net)
    assert ws["y"].tolist() == [[30, 40]]


def test_a_childs_net_follows_a_name_that_moves_between_it_and_its_parent():
    parent, net = Workspace({"x": np.float32([1])}), blobnet.Net()
    child = Workspace(parent=parent)
    net.Negative("x", "y")
    child.run(net, 4)
    child.run(net)
    del parent["x"]
    child["x"], parent["x"] = np.float32([2]), np.float32([3])
    child.run(net, 4)
    assert child["y"] == -2
    del child["x"]
    child.run(net, 4)
    assert child["y"] == -3
    parent.clear()
    with pytest.raises(blobnet.Error, match="'x' does not exist"):
        child.run(net)
    child["x"] = np.float32([4])
    child.run(net)
    assert child["y"] == -4


def test_threads_that_first_run_a_net_at_once_share_its_binding(monkeypatch):
    ws, net, both = Workspace({"x": np.float32([1])}), blobnet.Net(), threading.Barrier(2, None, 60)
    net.Negative("x", "x")

    def bind_together(*args):
        both.wait()
        return BoundNet(*args)

    monkeypatch.setattr("blobnet.runtime.workspace.BoundNet", bind_together)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(ws._bind, [net, net])
    assert first is second


def test_an_input_that_is_replaced_during_planning_is_used_from_the_next_run():
    ws, net = Workspace({"x": np.float32([1])}), blobnet.Net()
    replacements = [{"x": np.float32([2])}]

    @blobnet.operator("CopyWhileLoading")
    def copy_while_loading(x, *, out):
        ws.restore(replacements.pop() if replacements else {})
        yield lambda: np.copyto(out, x)

    copy_while_loading.infer(lambda x: x)
    net.CopyWhileLoading("x", "y")
    ws.run(net, 4)
    assert ws["y"] == 2


def test_a_copy_of_a_workspace_runs_on_its_own_blobs():
    ws, net = Workspace({"x": np.float32([1])}), blobnet.Net()
    net.Scale("x", "x", scale=2.0)
    ws.run(net, 4)
    twin = copy.deepcopy(ws)
    twin.run(net, 4)
    assert (ws["x"], twin["x"]) == (16, 256)


def test_a_wrong_parent_or_number_of_iterations_is_named():
    with pytest.raises(blobnet.Error, match="parent must be a Workspace"):
        Workspace(parent={"x": 1})
    for run in (Workspace().run, Workspace().profile):
        with pytest.raises(blobnet.Error, match="must be an int"):
            run(blobnet.Net(), 1e3)


def test_a_steady_step_keeps_its_buffers():
    ws, net = Workspace({"x": np.ones((2, 2), np.float32)}), blobnet.Net()
    net.Tanh("x", "y").Reshape([], ["y", "old"], shape=[4])
    ws.run(net)
    buffer = ws.view("y")
    ws["x"] = np.zeros((2, 2), np.float32)
    ws.run(net, 2)
    assert ws.view("y") is buffer
    assert not buffer.any()


def test_a_seed_repeats_a_workspaces_draws():
    net = blobnet.Net()
    net.GaussianFill([], "x", shape=[3])
    first, second, unseeded = Workspace(seed=1), Workspace(seed=1), Workspace()
    for ws in (first, second, unseeded):
        ws.run(net)
    assert first["x"].tolist() == second["x"].tolist() != unseeded["x"].tolist()


def test_a_workspace_that_has_run_a_net_can_be_pickled():
    ws, net = Workspace({"x": np.float32([1])}), blobnet.Net()
    net.Scale("x", "x", scale=2.0)
    ws.run(net, 3)
    other = pickle.loads(pickle.dumps(ws))
    other.run(net)
    assert (ws["x"], other["x"]) == (8, 16)


@pytest.mark.parametrize(
    "array",
    [
        np.float32([[1, 3], [-2, 4]]).T,
        np.array([[1, -2], [3, 4]], ">f4"),
        np.broadcast_to(np.float32([[1, -2], [3, 4]]), (2, 2)),
    ],
    ids=["transposed", "big-endian", "read-only"],
)
def test_operators_can_work_on_whatever_array_is_restored(array):
    ws, net = Workspace(), blobnet.Net()
    ws.restore({"x": array})
    net.Relu("x", "x")
    ws.run(net)
    assert ws["x"].tolist() == [[1, 0], [3, 4]]


@pytest.mark.parametrize("how", ["operator", "into", "run"])
def test_a_view_follows_a_load_of_the_same_shape(how):
    with blobnet.Checkpointer("run") as run:
        run.save(1, {"w": np.float32([1, 2])})
    path, ws = "run/step_00000001.minidb", blobnet.Workspace({"w": np.float32([0, 0])})
    view = ws.view("w")
    if how == "operator":
        net = blobnet.Net()
        net.Load([], ["w"], db=path, db_type="minidb")
        ws.run(net)
    elif how == "into":
        blobnet.load(path, into=ws)
    else:
        run.restore(ws)
    assert view.tolist() == [1, 2]
    view[0] = 7
    assert ws["w"].tolist() == [7, 2]


def test_a_restore_may_swap_blobs_that_are_viewed():
    ws = blobnet.Workspace({"a": [1], "b": [2]})
    a, b = ws.view("a"), ws.view("b")
    ws.restore({"a": b, "b": a})
    assert (a, b) == (ws["a"], ws["b"]) == (2, 1)
