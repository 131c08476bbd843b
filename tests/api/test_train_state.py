"""What `train` takes from the script, and what from the checkpoint."""

import contextlib
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import brew, model_helper, optimizer
from support.models import write_dataset
from support.scripts import first_example

OLD_RUNS = Path(__file__).parents[1] / "data" / "first_release_run"
EDITS = [{"rate": -0.5}, {"decay": 0.9}, {"shuffled": True}, {"decay": 0.9, "shuffled": True}]


def falling(step):
    return -0.3 / step


# Made-up names, and edits


def test_a_script_that_is_run_again_in_one_process_resumes(db_type):
    for until in (3, 3, 5, 9):
        with blobnet.Checkpointer("run", db_type=db_type) as run:
            resumed = first_example(run, until)
    assert resumed == first_example(None, 9)


def test_a_script_may_be_run_again_in_one_workspace():
    ws = blobnet.Workspace(seed=0)
    for until in (3, 5, 9):
        resumed = first_example("run", until, workspace=ws)
    assert resumed == first_example(None, 9)


def after_edit(edit):
    """Give step 6 of the first example, worked out by hand from its unedited steps 5 and 6."""
    before, after = (np.float32(first_example(None, until)) for until in (5, 6))
    gradient = (after - before) / -0.1
    return pytest.approx(before * edit.get("decay", 1) + edit.get("rate", -0.1) * gradient, 1e-4)


@pytest.mark.parametrize("edit", EDITS, ids=str)
def test_an_edit_takes_effect_and_disturbs_nothing_else(edit):
    first_example("run", 5)
    assert first_example("run", 6, **edit) == after_edit(edit)


def test_a_constant_may_be_removed():
    first_example("run", 5, decay=1.0)
    assert first_example("run", 9) == first_example(None, 9)


def test_an_edited_constant_is_logged(caplog):
    first_example("run", 5)
    first_example("run", 6)
    assert not caplog.text
    first_example("run", 7, rate=-0.5)
    assert "The script's value of 'init" in caplog.text


@pytest.mark.parametrize("edit", [{}, {"decay": 1.0}, {"shuffled": True, "rate": -9.0}], ids=str)
def test_a_constant_that_a_view_has_changed_comes_from_the_checkpoint(edit):
    first_example("run", 5, schedule=falling)
    assert first_example("run", 9, schedule=falling, **edit) == first_example(
        None, 9, schedule=falling
    )


def branches(until, checkpoint=None, *, swap_fills=False, swap_uses=False, between=False):
    """Two unnamed weights of one shape, which only their targets tell apart."""
    init, net = blobnet.Net(), blobnet.Net()
    targets = [1.0, 5.0]
    made = {t: init.Const([0.0]) for t in (targets[::-1] if swap_fills else targets)}
    for target in targets[::-1] if swap_uses else targets:
        if between:
            net.Relu(init.Const([2.0]))
        pull = net.Scale(net.Sub([init.Const([target]), made[target]]), scale=0.25)
        net.Add([made[target], pull], made[target])
    ws = blobnet.train(net, init, until=until, checkpoint=checkpoint)
    return [ws[made[target]].item() for target in targets]


@pytest.mark.parametrize("edit", ["swap_fills", "swap_uses", "between"])
def test_unnamed_weights_of_one_shape_are_not_mixed_up(edit):
    branches(3, "run")
    assert branches(5, "run", **{edit: True}) == branches(5)


def test_unnamed_weights_that_an_edit_leaves_alike_are_warned_of():
    def run(until, op_type):
        init, net = blobnet.Net(), blobnet.Net()
        for w in [init.GaussianFill([], shape=[1]) for _ in range(2)]:
            net.add(op_type, w, w)
        blobnet.train(net, init, until=until, checkpoint="run")

    run(1, "Tanh")
    with pytest.warns(UserWarning, match="cannot be told apart"):
        run(2, "Sigmoid")


def test_unnamed_layers_resume_with_their_moments_after_an_operator_is_put_between_them():
    def run(until, checkpoint, copy=False):
        model, x = model_helper.ModelHelper(), "x"
        for _ in range(3):
            x = brew.fc(model, model.Copy(x) if copy else x, None, 2, 2).Tanh()
        model.AddGradientOperators([x.Sqr().SumElements([], "loss")])
        optimizer.build_adam(model, 0.1)
        ws = blobnet.Workspace({"x": np.float32([[1, 2]])}, seed=0)
        options = {"until": until, "checkpoint": checkpoint, "workspace": ws}
        blobnet.train(model.net, model.param_init_net, **options)
        return [ws[name].tolist() for name in model.params]

    run(3, "run")
    run(4, "run")
    assert run(6, "run", copy=True) == run(6, None)


def summing():
    init, net = blobnet.Net(), blobnet.Net()
    net.Add([init.ConstantFill([], "sum", shape=[1]), "x"], "sum")
    return init, net


def test_an_input_that_was_fed_another_value_before_is_logged(caplog):
    for until, x in ((1, 1), (2, 1), (3, 5)):
        assert not caplog.text
        (init, net), ws = summing(), blobnet.Workspace({"x": np.float32([x])})
        blobnet.train(net, init, until=until, checkpoint="run", workspace=ws)
    assert ws["sum"] == 7
    assert "The script's value of 'x'" in caplog.text


@pytest.mark.parametrize("load_all", [False, True])
def test_what_the_init_net_loads_comes_from_the_checkpoint(load_all):
    for until, x in ((2, 1), (4, 100)):
        blobnet.save("x.minidb", {"x": np.float32([x])})
        init, net = summing()
        init.ConstantFill([], "x", shape=[1])
        init.Load([], [] if load_all else ["x"], db="x.minidb", db_type="minidb", load_all=load_all)
        ws = blobnet.train(net, init, until=until, checkpoint="run")
    assert ws["sum"] == 4


def test_a_constant_that_takes_its_shape_from_a_random_blob_comes_from_the_script():
    for until, x in ((2, 1.0), (4, 100.0)):
        init, net = summing()
        init.ConstantFill(init.GaussianFill([], "like", shape=[1]), "x", value=x)
        ws = blobnet.train(net, init, until=until, checkpoint="run")
    assert ws["sum"] == 202


def test_state_may_change_its_shape():
    for until in (2, 4):
        init, net = blobnet.Net(), blobnet.Net()
        longer, _ = net.Concat([init.Const([1.0], "history"), init.Const([2.0])], 2, axis=0)
        net.Copy(longer, "history")
        ws = blobnet.train(net, init, until=until, checkpoint="run")
    assert ws["history"].tolist() == [1, 2, 2, 2, 2]


def test_a_seeded_operator_in_a_branch_resumes_under_other_names():
    def run(until, checkpoint):
        (init, net), branch = summing(), blobnet.Net()
        branch.Copy(branch.GaussianFill([], shape=[1], random_seed=1), "x")
        init.ConstantFill([], "x", shape=[1])
        is_due = init.Const([True])
        net.If(net.Copy(net.Not(is_due), is_due), ["x"], then_net=branch.Proto())
        return blobnet.train(net, init, until=until, checkpoint=checkpoint)["sum"]

    for until in (2, 3, 5):
        run(until, "run")
    assert run(9, "run") == run(9, None)


def test_seeded_operators_that_an_edit_leaves_alike_are_warned_of():
    def run(until, count):
        init, net = blobnet.Net(), blobnet.Net()
        net.Iter([], "count")
        for _ in range(count):
            net.GaussianFill([], shape=[1], random_seed=1)
        blobnet.train(net, init, until=until, checkpoint="run")

    run(1, 2)
    with pytest.warns(UserWarning, match="cannot tell the random stream"):
        run(2, 3)


# Runs of the first release


@pytest.mark.parametrize(("name", "options"), [("plain", {}), ("scheduled", {"schedule": falling})])
def test_a_run_of_the_first_release_resumes(name, options):
    shutil.copytree(OLD_RUNS / name, "run")
    assert first_example("run", 9, **options) == pytest.approx(first_example(None, 9, **options))
    assert first_example("run", 12, **options) == pytest.approx(first_example(None, 12, **options))


@pytest.mark.parametrize("edit", EDITS, ids=str)
def test_a_run_of_the_first_release_resumes_after_an_edit(edit):
    shutil.copytree(OLD_RUNS / "plain", "run")
    told = pytest.warns(UserWarning, match="The script's value")
    with told if "rate" in edit else contextlib.nullcontext():
        assert first_example("run", 6, **edit) == after_edit(edit)


def test_an_edit_that_after_step_might_have_made_in_the_first_release_is_warned_of():
    shutil.copytree(OLD_RUNS / "plain", "run")
    with pytest.warns(UserWarning, match="does not tell whether after_step changed it"):
        first_example("run", 6, rate=-0.5, after_step=lambda step: None)


# What after_step changes. Each of these sets up a workspace, and gives an after_step.


def through_a_view(init, ws):
    x = ws.view("x")
    return lambda step: np.add(x, 1, out=x)


def by_a_net_with_a_counter(init, ws):
    other = blobnet.Net()
    other.Add(["x", other.Cast(other.CountUp(init.CreateCounter([])))], "x")
    return lambda step: ws.run(other)


def by_a_net_that_counts_in_its_output(init, ws):
    other = blobnet.Net()
    other.Cast(other.Iter([]), "x")
    return lambda step: ws.run(other)


def by_a_net_with_a_reader(init, ws):
    write_dataset("rows", [np.arange(20, dtype="f4").reshape(20, 1)])
    other = blobnet.Net()
    other.TensorProtosDBInput(init.CreateDB([], db="rows", db_type="minidb"), "x")
    return lambda step: ws.run(other)


def by_a_seeded_net(init, ws):
    other = blobnet.Net()
    other.Copy(other.GaussianFill([], shape=[1], random_seed=1), "x")
    return lambda step: step % 2 and ws.run(other)


def by_a_seeded_net_that_is_bound_anew(init, ws):
    other = blobnet.Net()
    other.GaussianFill([], "x", shape=[1], random_seed=1)
    return lambda step: ws.run(other.Proto())


def from_what_was_drawn_for_it(init, ws):
    drawn = init.GaussianFill([], shape=[1])
    init.Sqr(drawn)
    return lambda step: ws.update(x=ws[drawn])


def from_a_blob_of_its_own(init, ws):
    def after_step(step):
        ws["total"] = ws.get("total", 0) + step
        ws["x"] = np.float32([ws["total"]])

    return after_step


def from_a_blob_that_starts_as_none(init, ws):
    ws["last"] = None

    def after_step(step):
        ws["x"], ws["last"] = np.float32([ws["last"] or 0]), step

    return after_step


def until_it_deletes_a_flag(init, ws):
    ws["first"] = 10
    return lambda step: ws.update(x=np.float32([ws.pop("first", 1)]))


def from_batches(init, ws):
    batches = ws["batches"] = blobnet.batches(5, 1, seed=0)
    return lambda step: ws.update(x=next(batches).astype("f4"))


def from_generators(init, ws):
    ours, theirs = ws["numpy"], ws["python"] = np.random.default_rng(0), random.Random(0)
    return lambda step: ws.update(x=np.float32([ours.random() + theirs.random()]))


@pytest.mark.parametrize("saver", ["checkpointer", "operator"])
@pytest.mark.parametrize(
    "set_up",
    [
        through_a_view,
        by_a_net_with_a_counter,
        by_a_net_that_counts_in_its_output,
        by_a_net_with_a_reader,
        by_a_seeded_net,
        by_a_seeded_net_that_is_bound_anew,
        from_what_was_drawn_for_it,
        from_a_blob_of_its_own,
        from_a_blob_that_starts_as_none,
        until_it_deletes_a_flag,
        from_batches,
        from_generators,
    ],
)
def test_what_after_step_changes_is_resumed(set_up, saver):
    def run(folder, until, seed):
        (init, net), ws = summing(), blobnet.Workspace({"x": np.float32([1])}, seed=seed)
        if saver == "operator":
            count = net.Iter(*[init.Const([0])] * 2)
            net.Checkpoint([count, "sum"], db=f"{folder}_%d", db_type="minidb")
        options = {"workspace": ws, "after_step": set_up(init, ws)}
        checkpoint = folder if saver == "checkpointer" else None
        return blobnet.train(net, init, until=until, checkpoint=checkpoint, **options)["sum"]

    run("parts", 3, seed=0)
    run("parts", 4, seed=1)
    assert run("parts", 9, seed=2) == run("whole", 9, seed=0)


def test_neither_unchanged_data_nor_another_nets_inner_values_are_saved():
    (init, net), other = summing(), blobnet.Net()
    other.SumElements(other.Sqr("data", "squares"), "metric")
    ws = blobnet.Workspace({"x": np.float32([1]), "data": np.ones(9, "f4")})
    after_step = lambda step: ws.run(other)  # noqa: E731
    blobnet.train(net, init, until=2, checkpoint="run", workspace=ws, after_step=after_step)
    assert blobnet.Checkpointer("run").restore().state.keys() == {"sum", "metric"}


def test_what_cannot_be_saved_is_warned_of():
    init, net = summing()
    ws = blobnet.Workspace({"x": np.float32([1]), "rows": iter(range(9))})
    with pytest.warns(UserWarning, match="'rows' holds a range_iterator"):
        blobnet.train(net, init, until=2, checkpoint="run", workspace=ws)


def test_state_in_a_child_workspace_is_warned_of():
    (init, net), other = summing(), blobnet.Net()
    other.Add(["average", "sum"], "average")
    ws = blobnet.Workspace({"x": np.float32([1])})
    child = blobnet.Workspace({"average": np.float32([0])}, ws)
    after_step = lambda step: child.run(other)  # noqa: E731
    with pytest.warns(UserWarning, match="'average' in a child workspace"):
        blobnet.train(net, init, until=2, checkpoint="run", workspace=ws, after_step=after_step)


def test_an_object_that_the_workspace_no_longer_has_is_asked_for():
    init, net = summing()
    ws = blobnet.Workspace({"x": np.float32([1]), "batches": blobnet.batches(5, 1)})
    blobnet.train(net, init, until=2, checkpoint="run", workspace=ws)
    del ws["batches"]
    with pytest.raises(blobnet.Error, match=r"state of 'batches'.*before calling train"):
        blobnet.train(net, init, until=4, checkpoint="run", workspace=ws)


@pytest.mark.parametrize("how", ["save", "run"])
def test_objects_in_a_workspace_are_restored_in_place(how):
    batches = blobnet.batches(50, 1)
    ws = blobnet.Workspace({"batches": batches, "w": [1]})
    with blobnet.Checkpointer("run") as run:
        run.save(1, ws) if how == "run" else blobnet.save("db", ws)
        first = next(batches)
        run.restore(ws) if how == "run" else blobnet.load("db", into=ws)
    assert ws["batches"] is batches
    assert next(batches) == first


def test_a_step_that_holds_objects_serves_without_the_script():
    init, net = summing()
    ws = blobnet.Workspace({"x": np.float32([1]), "batches": blobnet.batches(5, 1)})
    blobnet.train(net, init, until=2, checkpoint="run", workspace=ws)
    serving, path = blobnet.Net(), "run/step_00000002.minidb"
    serving.Mul(["data", "sum"], "y")
    assert blobnet.load(path)["sum"] == 2
    assert blobnet.Predictor.load(serving, path).predict(np.float32([3]))[0] == 6


# The Checkpoint operator


@pytest.mark.parametrize("after_step", [None, lambda step: None])
@pytest.mark.parametrize("stored", [None, ["i", "t", "s", "r"]])
def test_an_operators_series_resumes_with_made_up_names_and_edited_constants(stored, after_step):
    def run(until, rate, padding=0):
        init, net = blobnet.Net(), blobnet.Net()
        for _ in range(padding):
            init.Const([7.0])
        count, total, step = net.Iter([]), init.Const([0.0]), init.Const([rate])
        listed = [count, total, step, net.Add([total, step], total).Relu()]
        net.Checkpoint(listed, db="at_%d", db_type="minidb", every=2, blob_name_overrides=stored)
        return blobnet.train(net, init, until=until, after_step=after_step)[total]

    run(2, 1.0)
    assert run(4, 10.0) == 22
    assert run(6, 10.0, padding=1) == 42


def test_an_operator_that_must_save_before_after_step_is_warned_of():
    (init, net), ws = summing(), blobnet.Workspace({"x": np.float32([1])})
    count = net.Iter(*[init.Const([0])] * 2)
    net.Checkpoint([count, "sum"], db="at_%d", db_type="minidb", chunk_size=8)
    with pytest.warns(UserWarning, match="saves before after_step changes 'x'"):
        blobnet.train(net, init, until=2, workspace=ws, after_step=through_a_view(init, ws))
