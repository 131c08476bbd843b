import importlib.util
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

import blobnet
from support.ranks import free_port

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(name, *arguments, status=0):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout


def accuracy_in(output):
    return float(re.search(r"held-out digits: ([\d.]+)%", output)[1])


def test_the_demo_is_killed_resumes_and_learns():
    output = run("digits.py")
    assert "Resuming from step" in output
    assert "The weights equal" in output
    assert accuracy_in(output) >= 95


@pytest.mark.parametrize(
    ("name", "needs"), [("pytorch_loop.py", "torch"), ("jax_loop.py", "optax")]
)
def test_a_loop_killed_in_mid_epoch_ends_with_the_same_bits(name, needs):
    pytest.importorskip(needs)
    run(name, "killed", "140", status=-signal.SIGKILL)
    resumed, unbroken = run(name, "killed").splitlines(), run(name, "unbroken").splitlines()
    assert resumed[0] in ("Resuming from step 100.", "Resuming from step 125.")
    assert resumed[1] == unbroken[1]


def test_the_caffe2_script_predicts_from_its_export():
    output = run("caffe2_convnet.py")
    assert "step_0600.minidb" in output
    assert accuracy_in(output) >= 94


def test_a_trained_net_predicts_from_its_pack():
    assert accuracy_in(run("pack_and_predict.py")) >= 94


def test_fsdp_killed_under_torchrun_resumes_and_one_rank_learns_the_same(tmp_path):
    pytest.importorskip("torch")

    def torchrun(count, *arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        return subprocess.run(
            [*launcher, EXAMPLES / "fsdp.py", *arguments],
            capture_output=True,
            text=True,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )

    killed = torchrun(2, tmp_path / "killed", "25")
    assert "SIGKILL" in killed.stderr
    outputs = [torchrun(2, tmp_path / "killed"), torchrun(1, tmp_path / "unbroken")]
    assert [done.returncode for done in outputs] == [0, 0], [done.stderr for done in outputs]
    assert re.match(r"Resuming from step [12]0\.", outputs[0].stdout)
    resumed, unbroken = (float(done.stdout.split()[-1]) for done in outputs)
    assert resumed == pytest.approx(unbroken, rel=1e-4)
    assert resumed < 1


def test_the_recommender_learns_and_writes_a_small_share_of_what_full_steps_would():
    output = run("recommender.py")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < 0.8 * first
    assert int(re.search(r"(\d+) times as much", output)[1]) >= 20


def module_at(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def text():
    Path("text").write_text("".join(topics.values())[:100_000], "utf-8")
    return "text"


@pytest.mark.parametrize(
    ("name", "make"),
    [("char_gpt.py", lambda x: x.GPT(256, dropout=0)), ("char_lstm.py", lambda x: x.Reader(256))],
)
def test_a_character_model_follows_its_pytorch_twin_in_fewer_lines(name, make, text, capsys):
    pytest.importorskip("torch").manual_seed(0)
    paths = EXAMPLES / name, EXAMPLES.parent / "benchmarks/twins" / name
    ours, theirs = (len(path.read_text().splitlines()) for path in paths)
    assert ours <= theirs
    modules, losses = list(map(module_at, paths)), []
    model, twin = map(make, modules)
    for module, each in zip(modules, [model.load(twin.state_dict()), twin], strict=True):
        module.train(each, np.fromfile(text, np.uint8).astype(int), f"run{len(losses)}", 100, 5)
        losses.append(list(map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out))))
    assert len(losses[0]) >= 20
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.parametrize("name", ["char_gpt.py", "char_lstm.py"])
def test_a_character_model_that_is_killed_ends_with_the_same_bits(name, text):
    command = [sys.executable, EXAMPLES / name, text, "killed", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step 100"))
        process.kill()
    assert re.match("step 1[05]0", run(name, text, "killed", "200"))
    run(name, text, "unbroken", "200")
    np.testing.assert_equal(*(blobnet.load(path) for path in ("killed", "unbroken")))
