"""Data-parallel training, under real MPI ranks."""

import os
import textwrap
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import core
from support import models
from support.parallel import MAKERS, by_hand, fed_nets, parallel, parameters, write_rows
from support.ranks import on_ranks

pytestmark = pytest.mark.slow

PRELUDE = """
import signal
from support import models
from support.parallel import *

def warnings_of(call, *args, **kwargs):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        return call(*args, **kwargs), [str(warning.message) for warning in warned]

def convnet():
    made = models.model()
    blobnet.data_parallel(made.net, made.param_init_net)
    return made

def feeding(nets, until, checkpoint, then=lambda step: None):
    ws = blobnet.Workspace({"batch": np.float32([[rank]])}, seed=rank)
    def after_step(step):
        ws["batch"] = np.float32([[step * (rank + 1)]])
        then(step)
    blobnet.train(*nets, until=until, checkpoint=checkpoint, workspace=ws, after_step=after_step)
    return [ws[name].item() for name in ("w", "total", "iter")]
"""


def ranks(count, script, *arguments, **options):
    return on_ranks(count, PRELUDE + textwrap.dedent(script), *arguments, **options)


@pytest.fixture(autouse=True)
def _datasets(_in_an_empty_folder):
    write_rows()
    models.write_pictures()


def trained(nets, until=12, **options):
    return blobnet.train(*nets, until=until, workspace=blobnet.Workspace(seed=0), **options)


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_match_one_process_on_the_same_global_batch(count):
    alone = {name: trained(make(6)) for name, make in MAKERS.items()}
    script = """
        for make in MAKERS.values():
            nets = parallel(*make(6 // size))
            ws = blobnet.train(*nets, until=12, workspace=blobnet.Workspace(seed=rank))
            tell([parameters(ws), ws["x"].tolist(), ws["x_grad"].tolist()])
    """
    for (name, ws), *told in zip(alone.items(), *ranks(count, script), strict=True):
        weights, batches, own_gradients = zip(*told, strict=True)
        assert weights == (weights[0],) * count, name
        np.testing.assert_allclose(weights[0], parameters(ws), atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(np.concatenate(batches), ws["x"])
        np.testing.assert_allclose(np.concatenate(own_gradients) / count, ws["x_grad"], atol=1e-5)


def test_in_one_process_the_nets_compute_the_same_bits():
    for make in MAKERS.values():
        nets = make(6)
        with core.NameScope("elsewhere"):
            parallel(*nets)
        assert parameters(trained(nets)) == parameters(trained(make(6)))


def test_a_gradient_that_only_perturbs_the_input_is_not_averaged():
    def backward(x):
        start = len(net.Proto().op)
        loss = net.AveragedLoss(net.SquaredL2Distance(["w", x]))
        net.Add(["total", loss], "total")
        return net.AddGradientOperators([loss], skip=start)

    net = blobnet.Net()
    gradient = backward(net.Add(["x", backward("x")["x"]]))["w"]
    net.WeightedSum(["w", "one", gradient, "rate"], "w")
    blobnet.data_parallel(net, blobnet.Net())
    assert [op.input for op in net.Proto().op if op.type == "Allreduce"] == [[gradient]]


def test_ranks_resume_bit_for_bit_after_a_kill():
    script = """
        def after_step(step):
            steps.append(step)
            if (rank, step) == (1, int(sys.argv[1])):
                os.kill(os.getpid(), signal.SIGKILL)

        steps = []
        with blobnet.Checkpointer("run", every=3, keep=2) as run:
            resumed = models.train(convnet(), 30, run, after_step=after_step)
        tell([steps[0], resumed, models.train(convnet(), 30)])
    """
    for killed_at in (7, 19):
        assert ranks(2, script, killed_at, check=False)[1].returncode
    [first], [second] = ranks(2, script, 0)
    assert first == second
    assert first[0] in (16, 19)
    assert first[1] == first[2]
    assert sorted(os.listdir("run")) == ["step_00000027.shards", "step_00000030.shards"]


def test_ranks_seeded_alike_draw_their_own_masks_even_from_one_process_state():
    made = models.model()
    trained(parallel(made.net, made.param_init_net), 2, checkpoint="run")
    script = """
        for checkpoint in (None, "run"):
            made, ws = convnet(), blobnet.Workspace(seed=0)
            models.train(made, 3, checkpoint, workspace=ws)
            masks = [op.output[1] for op in made.net.Proto().op if op.type == "Dropout"]
            tell([ws[name].tolist() for name in masks])
    """
    for first, second in zip(*ranks(2, script), strict=True):
        assert [a != b for a, b in zip(first, second, strict=True)] == [True, True]


def test_what_differs_by_rank_is_resumed_by_rank():
    script = """
        for name, nets in [("together", parallel(*fed_nets())), ("apart", fed_nets())]:
            for until in (3, 6):
                with blobnet.Checkpointer(name, db_type="shards") as run:
                    resumed = feeding(nets, until, run)
            tell([resumed, feeding(nets, 6, None)])
    """
    (together_0, apart_0), (together_1, apart_1) = told = ranks(2, script)
    assert all(resumed == unbroken for by_rank in told for resumed, unbroken in by_rank)
    assert np.equal(together_0[0], together_1[0]).tolist() == [True, False, True]
    assert np.equal(apart_0[0], apart_1[0]).tolist() == [False, False, True]


def test_another_number_of_ranks_resumes_with_one_warning():
    script = """
        until = int(sys.argv[1])
        tell(warnings_of(feeding, parallel(*fed_nets()), until - 1, "fed"))
        tell(warnings_of(feeding, parallel(*fed_nets()), until, "fed"))
        tell(warnings_of(models.train, convnet(), until, "read")[1])
    """
    [(_, (before, _), _)] = ranks(1, script, 2)
    for count, until in [(2, 3), (3, 4), (1, 5)]:
        told = ranks(count, script, until)
        for (found, [warning]), _, reading in told:
            assert found == [before[0], 0, until - 1]
            assert "state['total'], state['batch']" in warning
            # The ranks stand in one place in the db, which holds for any number of them.
            assert not any("dbreader_data" in text for text in reading)
        before = told[0][1][0]


def test_a_readers_position_is_not_applied_under_another_sharding():
    def first_read(until, **sharding):
        net, init = blobnet.Net(), blobnet.Net()
        reader = init.CreateDB([], "reader", db="rows", db_type="minidb", **sharding)
        net.TensorProtosDBInput(reader, ["x", "ids", "label"])
        return blobnet.train(net, init, until=until, checkpoint="run" if until > 1 else None)["x"]

    first_read(2)
    with pytest.warns(UserWarning, match="shard 0 of 1, and now it reads shard 1 of 2"):
        resumed = first_read(3, num_shards=2, shard_id=1)
    np.testing.assert_array_equal(resumed, first_read(1, num_shards=2, shard_id=1))


def test_a_reader_with_a_sharding_of_its_own_keeps_it():
    net, init = by_hand(2)
    init.CreateDB([], "reader", db="rows", db_type="minidb", num_shards=1)
    assert "by_rank" not in str(parallel(net, init)[0].Proto())
    assert "by_rank" in str(parallel(*by_hand(2))[0].Proto())


def test_a_checkpoint_operator_writes_shards_and_is_resumed():
    script = """
        def run_until(until, db):
            net, init = by_hand(2)
            init.ConstantFill([], "iter", shape=[1], value=0)
            state = [net.Iter("iter", "iter"), "out_w", "out_b", "frozen", "reader"]
            net.Checkpoint(state, db=db, db_type="shards", every=2, keep=2, background=True)
            ws, steps = blobnet.Workspace(seed=0), []
            blobnet.train(*parallel(net, init), until=until, workspace=ws, after_step=steps.append)
            return steps[0], parameters(ws)

        run_until(5, "at_%d")
        tell([run_until(9, "at_%d"), run_until(9, "unbroken_%d")])
    """
    for [((first_step, resumed), (_, unbroken))] in ranks(2, script):
        assert (first_step, resumed) == (5, unbroken)


def test_sigterm_or_a_failure_on_one_rank_reaches_all():
    script = """
        def at_step_3(action):
            return lambda step: (rank, step) == (1, 3) and action()

        def failure(*arguments):
            try:
                feeding(*arguments)
            except Exception as error:
                return repr(error)

        for name, nets in [("together", parallel(*fed_nets())), ("apart", fed_nets())]:
            with blobnet.Checkpointer(name, every=100, db_type="shards") as run:
                feeding(nets, 9, run, at_step_3(lambda: signal.raise_signal(signal.SIGTERM)))
                assert (run.should_stop, run.steps()) == (True, [3])

        nets = parallel(*fed_nets())
        for checkpoint in (None, "run"):
            tell(failure(nets, 9, checkpoint, at_step_3(lambda: 1 / 0)))
        for position in (0, 1):
            broken = parallel(*fed_nets())
            broken[position].Reshape("w", ["r", "s"], shape=[1 + rank])
            tell(failure(broken, 9, f"broken_{position}"))
        ws = blobnet.Workspace({"batch": np.ones((1, 1 + rank), "f4")})
        tell(failure_of(blobnet.train, *nets, until=1, workspace=ws))
        tell(failure(nets, 9, blobnet.Checkpointer("plain", db_type="minidb")))
        drifting = parallel(*fed_nets())
        drifting[0].Add(["w", "batch"], "w")
        tell(failure(drifting, 9, "drifting"))
    """
    first, second = ranks(2, script)
    assert all("On rank 1: " in text for text in first[:5])
    for told in (first, second):
        causes = ["ZeroDivisionError"] * 2 + ["Reshape"] * 2 + ["SquaredL2Distance"]
        causes += ["db_type=", "the ranks disagree about"]
        assert [cause for cause, text in zip(causes, told, strict=True) if cause not in text] == []
    assert not os.path.exists("plain")


def test_a_rank_that_exits_before_training_is_not_waited_for():
    script = """
        nets = parallel(*fed_nets())
        if rank == 0:
            tell(failure_of(feeding, nets, 1, "run"))
    """
    [[failure], []] = ranks(2, script)
    assert "Rank 1 has exited" in failure


def test_ranks_whose_nets_differ_in_order_are_refused_before_they_mix_parameters_up():
    script = """
        net, init = fed_nets()
        for name in "ba" if rank else "ab":
            init.GaussianFill([], name, shape=[2])
        before = str(net.Proto())
        tell([failure_of(blobnet.data_parallel, net, init), str(net.Proto()) == before])
    """
    for [(failure, is_unchanged)] in ranks(2, script):
        assert "have 'a', rank 1's have 'b'" in failure
        assert is_unchanged


def test_ranks_that_would_stop_at_different_steps_do_not_start():
    script = "tell(failure_of(feeding, parallel(*fed_nets()), 2 + rank, 'run'))"
    for [failure] in ranks(2, script):
        assert "until step 2, but rank 1 is starting to train until step 3" in failure


def test_parameters_that_one_operator_updates_are_broadcast_in_its_order():
    names = [f"w{n}" for n in range(12)]
    net, init = blobnet.Net(), blobnet.Net()
    gradients = net.AddGradientOperators([net.AveragedLoss(net.Sum(names))])
    updates = blobnet.Net()
    for name in names:
        updates.Sub([name, gradients[name]], name)
    net.If(["go"], names, then_net=updates.Proto())
    blobnet.data_parallel(net, init)
    assert [list(op.input) for op in init.Proto().op] == [names]


def test_wrong_calls_are_refused_and_change_nothing():
    net, init = by_hand(2)
    no_update = blobnet.Net()
    no_update.AddGradientOperators([no_update.Relu("x")])
    before = str(net.Proto()), str(init.Proto())
    for nets in [(init, net), (no_update, init)]:
        with pytest.raises(blobnet.Error, match="no gradients for data_parallel to average"):
            blobnet.data_parallel(*nets)
    assert (str(net.Proto()), str(init.Proto())) == before
    assert blobnet.data_parallel(net, init) is None
    with pytest.raises(blobnet.Error, match="data-parallel already"):
        blobnet.data_parallel(net, init)
    net.WeightedSum(["frozen", "one", "frozen_grad", "rate"], "frozen")
    with pytest.raises(blobnet.Error, match="'frozen_grad', which the ranks do not average"):
        blobnet.train(net, init, until=1)


def test_an_input_that_was_fed_once_survives_two_resumes():
    for until in (1, 2, 3):
        ws = blobnet.Workspace({"batch": np.float32([[0]])})

        def after_step(step, ws=ws):
            if step == 1:
                ws["batch"] = np.float32([[7]])

        blobnet.train(*fed_nets(), until=until, checkpoint="a", workspace=ws, after_step=after_step)
    assert ws["batch"] == 7


def test_the_example_learns():
    script = """
        import contextlib, io, runpy
        sys.path.insert(0, examples := sys.argv[1])
        sys.argv[1:] = ["digits", "150"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(f"{examples}/data_parallel.py")
        tell(printed.getvalue())
    """
    [printed], _ = on_ranks(2, script, Path(__file__).resolve().parents[2] / "examples")
    assert float(printed.split()[-1].rstrip("%")) >= 85


def test_ranks_resume_what_each_one_changes_between_steps_and_take_an_edit():
    script = """
        def run(folder, until, rate):
            init, net = blobnet.Net(), blobnet.Net()
            total, offset = init.Const([0.0]), init.Const([0.0])
            moved = net.Mul([net.Sum(["x", offset]), init.Const([rate])])
            net.Add([total, net.Allreduce(moved, moved)], total)
            ws = blobnet.Workspace({"x": np.float32([0])})
            own = ws["own"] = blobnet.batches(50, 1, seed=rank)
            common = ws["common"] = blobnet.batches(50, 1, seed=9)
            def after_step(step):
                ws.view("x")[:] = next(own) + next(common)
                if rank == 1:
                    ws.view(offset)[:] += 1
            options = {"checkpoint": folder, "workspace": ws, "after_step": after_step}
            return blobnet.train(net, init, until=until, **options)[total].item()

        run("parts", 3, 1.0)
        tell([run("parts", 6, 1.0), run("whole", 6, 1.0), run("parts", 8, 0.0)])
    """
    for ((resumed, unbroken, edited),) in ranks(2, script):
        assert resumed == unbroken == edited > 0
