import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import brew, core, model_helper, optimizer
from blobnet.runtime import messages
from support.cli import blobnet_command, report, run

COUNT = "run", "net.pb", "--init", "init.json"


@pytest.fixture(autouse=True)
def _a_net_that_adds_step_to_total():
    init, net = blobnet.Net(), blobnet.Net()
    init.Const([0.0], "total")
    init.Const([1.0], "step")
    net.Add(["total", "step"], "total").Negative([], "y")
    init.save("init.json")
    net.save("net.pb")
    np.save("ten.npy", np.float32([10]))
    plan = core.Plan(core.execution_step("start", init))
    plan.AddStep(core.execution_step("count", net, num_iter=4))
    messages.write(plan.Proto(), "plan.pbtxt")


def test_the_outputs_are_printed_and_a_feed_wins_over_the_init_net():
    done = blobnet_command(*COUNT, "-n", 3, "--feed", "step=ten.npy")
    assert (done.stdout, done.stderr) == ("Ran 3 iterations.\ny: float32[1]\n[-30.]\n", "")


def test_a_feed_wins_over_a_db_that_the_init_net_loads():
    blobnet.save("start", {"total": np.float32([5]), "step": np.float32([1])})
    init = blobnet.Net()
    init.Load([], [], db="start", db_type="minidb", load_all=1)
    init.save("init.json")
    np.savez("feeds.npz", step=np.float32([2]))
    run(*COUNT, "--feed", "feeds.npz", "-o", "all.npz")
    assert {k: v.item() for k, v in np.load("all.npz").items()} == {"total": 7, "step": 2, "y": -7}


def test_a_run_resumes_and_a_new_feed_wins_over_the_checkpoint():
    saving = *COUNT, "--checkpoint", "run", "--every", 2, "--keep", 2, "--fetch", "total"
    assert report(*saving, "-n", 5)["resumed_from"] is None
    assert blobnet.Checkpointer("run").steps() == [4, 5]
    assert report(*saving, "-n", 7, "--feed", "step=ten.npy") == {
        "iterations": 7,
        "ran": 2,
        "resumed_from": 5,
        "output": None,
        "blobs": [
            {
                "name": "total",
                "type": "float32",
                "shape": [1],
                "bytes": 4,
                "values": [25],
                "truncated": False,
            }
        ],
    }
    assert "already at iteration 7" in run(*saving, "-n", 7).stdout
    for step in Path("run").iterdir():
        os.truncate(step, 20)
    assert "No step" in blobnet_command(*saving, "-n", 9, status=1).stderr


def test_a_terminal_gets_a_bar_and_sigterm_saves_the_step():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "blobnet", *COUNT, "-n", "1000000000", "--checkpoint", "run"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, "--every", "1000"], stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while b"Running" not in shown or not list(Path().glob("run/step*")):
                shown += os.read(ours, 4096)
        finally:
            process.terminate()
    os.close(ours)
    assert process.returncode == 128 + signal.SIGTERM
    found = blobnet.Checkpointer("run").restore()
    assert found.state["total"].tolist() == [found.step]


def test_a_plan_runs_with_a_mark_and_windows_line_ends():
    plan = Path("plan.pbtxt")
    plan.write_bytes(b"\xef\xbb\xbf" + plan.read_bytes().replace(b"\n", b"\r\n"))
    run("run", plan, "-o", "y.npy")
    assert np.load("y.npy").tolist() == [-4]


def test_a_plan_resumes_between_its_runs():
    plan = core.Plan(core.execution_step("count", blobnet.Net.load("net.pb"), num_iter=4))
    messages.write(plan.Proto(), "plan.pb")
    saving = "run", "plan.pb", "--init", "init.json", "--checkpoint", "run", "--fetch", "total"
    assert "only between whole runs" in run(*saving, "-n", 2).stderr
    found = report(*saving, "-n", 3)
    assert (found["resumed_from"], found["ran"], found["blobs"][0]["values"]) == (2, 1, [12])


def test_a_training_net_shows_its_loss_and_its_run_serves_as_parameters():
    model = model_helper.ModelHelper()
    brew.fc(model, "x", "y", 1, 1)
    model.net.save("forward.pb")
    model.AddGradientOperators([model.net.AveragedLoss("y", "loss")])
    optimizer.build_sgd(model, 0.1)
    model.net.save("net.pb")
    model.param_init_net.save("init.json")
    np.save("x.npy", np.float32([[0]]))
    done = run(*COUNT, "--checkpoint", "run", "--feed", "x=x.npy", "--feed", "z=x.npy")
    assert done.stdout == "Ran 1 iteration.\nloss: float32[]\n0.\n"
    assert "--feed z=x.npy has no effect" in done.stderr
    served = report("predict", "forward.pb", "x.npy", "--params", "run")
    assert served["blobs"][0]["values"] == pytest.approx([-0.1])


def test_names_stay_text_and_json_stays_strict():
    net = blobnet.Net()
    net.Const([np.nan, -np.inf], "[red]\x1b[2J")
    net.save("net.pb")
    assert "[red]\\x1b[2J" in run("run", "net.pb").stdout
    assert report("run", "net.pb")["blobs"][0]["values"] == ["NaN", "-Infinity"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "net.pb"], "'total', 'step', which nothing gives"),
        (["run", "net.pb", "--init", "pipe"], "not a regular file"),
        (["run", "net.pb", "--feed", "net.pb"], "without parameters"),
        ([*COUNT, "--feed", "ten.npy"], "NAME=ten.npy"),
        ([*COUNT, "-o", "y.txt"], "as its suffix."),
        ([*COUNT, "--checkpoint", "run", "--fetch", "totl"], "Did you mean 'total'"),
        ([*COUNT, "--checkpoint", "run", "-o", "ten.npy"], "--force"),
        ([*COUNT, "--checkpoint", "run", "-o", "absent/y.npy"], "folder"),
    ],
)
def test_a_mistake_is_told_before_anything_runs(arguments, advice):
    os.mkfifo("pipe")
    assert advice in run(*arguments, status=2).stderr
    assert not os.path.exists("run")
