import os
import random
import signal
import time

import numpy as np
import pytest

import blobnet
from support.models import model, train, write_pictures
from support.processes import started


@pytest.fixture(autouse=True)
def _dataset(_in_an_empty_folder):
    write_pictures()


TRAINER = """
    import sys, blobnet
    from support.models import model, train
    db_type, until = sys.argv[1], int(sys.argv[2])
    with blobnet.Checkpointer("run", every=int(sys.argv[3]), keep=2, db_type=db_type) as run:
        made = model(db="rows", db_type=db_type)
        print("done", train(made, until, run, after_step=lambda step: print(step, flush=True)))
"""


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_the_same_bits(db_type):
    write_pictures("rows", db_type)
    unbroken, chance = train(model(db="rows", db_type=db_type), 600), random.Random(0)
    for _ in range(4):
        with started(TRAINER, db_type, 600, 3) as trainer:
            for _ in range(chance.randrange(7, 30)):
                trainer.stdout.readline()
            time.sleep(chance.uniform(0, 0.01))
    with started(TRAINER, db_type, 600, 50) as trainer:
        first, *_, last = trainer.stdout.read().splitlines()
    assert 1 < int(first) < 600
    assert last == f"done {unbroken}"
    assert len(os.listdir("run")) == 2


def test_sigterm_saves_the_step_under_way_and_stops():
    write_pictures("rows")
    with started(TRAINER, "minidb", 10**9, 10**9) as trainer:
        trainer.stdout.readline()
        trainer.send_signal(signal.SIGTERM)
        bits = trainer.stdout.read().split()[-1]
        assert trainer.wait() == 0
    (step,) = blobnet.Checkpointer("run").steps()
    assert bits == train(model(db="rows"), step)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        ("build_sgd", {}),
        ("build_sgd", {"momentum": 0.9}),
        ("build_adam", {"max_gradient_norm": 0.1}),
        ("build_adagrad", {}),
        ("build_rms_prop", {"momentum": 0.5}),
    ],
)
def test_any_optimizer_resumes_bit_for_bit(build, options):
    train(model(build, **options), 7, "run")
    steps, elsewhere = [], blobnet.Workspace(seed=1)
    resumed = train(
        model(build, **options), 12, "run", after_step=steps.append, workspace=elsewhere
    )
    assert steps == [8, 9, 10, 11, 12]
    assert resumed == train(model(build, **options), 12)


def test_only_state_is_saved_and_the_last_step_always_is():
    with blobnet.Checkpointer("run", every=4) as run:
        train(model("build_sgd"), 6, run)
    assert run.steps() == [4, 6]
    parameters = {"conv_w", "conv_b", "norm_s", "norm_b", "norm_rm", "norm_riv", "fc_w", "fc_b"}
    others = {"dbreader_data", "optimizer_iteration", "iteration_mutex", "ONE_0_0"}
    assert run.restore().state.keys() == parameters | others


def test_a_finished_run_is_only_restored():
    finished = train(model(), 3, "run")
    assert train(model(), 3, "run", after_step=pytest.fail) == finished


def test_a_checkpoint_of_another_net_is_refused_with_the_differences():
    train(model(), 2, "run")
    with pytest.raises(blobnet.Error) as raised:
        train(model("build_adagrad", width=3), 4, "run")
    for words in (
        "missing: 'fc_w_squared_sum'",
        "extra: 'fc_w_first_moment'",
        "'conv_b' is float32[3], but float32[2]",
    ):
        assert words in str(raised.value)


def counting_nets():
    init, net = blobnet.Net(), blobnet.Net()
    init.ConstantFill([], "iter", shape=[1], value=0)
    init.ConstantFill([], "total", shape=[1])
    init.ConstantFill([], "scale", shape=[1], value=2.0)
    net.Iter("iter", "iter")
    return init, net


def test_a_batch_fed_between_steps_is_state_and_a_returned_float_is_the_score():
    def run_until(until):
        init, net = counting_nets()
        net.Add(["total", "batch"], "total")
        ws = blobnet.Workspace({"batch": np.float32([0])})

        def after_step(step):
            ws["batch"] = np.float32([step])
            return -abs(step - 2.0)

        return blobnet.train(
            net, init, until=until, checkpoint="run", workspace=ws, after_step=after_step
        )

    run_until(3)
    assert run_until(5)["total"] == 1 + 2 + 3 + 4
    assert blobnet.Checkpointer("run").best == 2


def test_a_moved_dataset_is_read_on_from_the_same_record():
    def run_until(until, db):
        init, net = blobnet.Net(), blobnet.Net()
        net.TensorProtosDBInput(init.CreateDB([], "reader", db=db, db_type="minidb"), ["x", "y"])
        return blobnet.train(net, init, until=until, checkpoint=f"run_{until > 8}")["x"]

    run_until(3, "data")
    os.rename("data", "moved")
    expected = np.random.default_rng(0).normal(size=(23, 1, 3, 3)).astype("f4")[4]
    np.testing.assert_array_equal(run_until(5, "moved"), expected)


@pytest.mark.parametrize("checkpoint", [None, "at_%03d"])
def test_a_checkpoint_operators_series_is_resumed(checkpoint):
    def run_until(until):
        init, net = counting_nets()
        net.Add(["total", net.Mul([net.GaussianFill([], shape=[1]), "scale"])], "total")
        net.Checkpoint(
            ["iter", "total"],
            db="at_%03d",
            db_type="minidb",
            every=4,
            blob_name_overrides=["i", "t"],
        )
        run = checkpoint and blobnet.Checkpointer(checkpoint, every=100)
        ws = blobnet.train(
            net, init, until=until, checkpoint=run, workspace=blobnet.Workspace(seed=0)
        )
        run and run.close()
        return ws["total"]

    unbroken = run_until(12)
    os.remove("at_012")
    assert run_until(12) == unbroken
    assert sorted(os.listdir()) == ["at_004", "at_008", "at_012", "data"]


def test_a_checkpoint_operator_that_leaves_state_out_is_warned_of():
    init, net = counting_nets()
    net.Add(["total", "scale"], "total")
    net.Checkpoint(["iter"], db="at_%d", db_type="minidb")
    for until in (1, 2):
        with pytest.warns(UserWarning, match=r"test_train\.py:\d+ leaves out 'total', so"):
            blobnet.train(net, init, until=until)


def test_a_checkpoint_operator_that_runs_too_early_is_warned_of():
    init, net = counting_nets()
    net.Checkpoint(["iter", "total"], db="at_%d", db_type="minidb")
    net.Add(["total", "scale"], "total")
    with pytest.warns(UserWarning, match="runs before the update of 'total'"):
        blobnet.train(net, init, until=1)


@pytest.mark.parametrize("checkpoint", [None, "at_%d"])
def test_an_operators_counter_need_not_start_from_zero(checkpoint):
    init, net = counting_nets()
    init.ConstantFill([], "iter", shape=[1], value=100)
    net.Add(["total", "scale"], "total")
    net.Checkpoint(["iter", "total"], db="at_%d", db_type="minidb", every=2)
    for until in (4, 8):
        assert blobnet.train(net, init, until=until, checkpoint=checkpoint)["total"] == 2 * until
    assert blobnet.Checkpointer("at_%d").steps()[-1] == 108


def test_sigterm_waits_for_an_operators_save_in_the_background(db_type):
    init, net = counting_nets()
    net.Checkpoint(["iter"], db="at_%d", db_type=db_type, keep=1, background=True)
    blobnet.train(net, init, until=9, after_step=lambda _: signal.raise_signal(signal.SIGTERM))
    assert blobnet.Checkpointer("at_%d").restore().step == 1
