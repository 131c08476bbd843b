"""Ctrl-C and SIGTERM, at any moment."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import blobnet
from blobnet import Checkpointer
from blobnet.db.drivers import filesystem
from support import processes
from support.processes import python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "leveldb", "shards"])
def test_real_interrupts_leave_each_step_whole_or_absent(db_type):
    script = "import runpy; runpy.run_module('support.interrupted', run_name='__main__')"
    assert min(map(int, python(script, db_type, 60).stdout.split())) > 10


@pytest.mark.parametrize("background", [True, False])
def test_an_interrupt_at_each_line_of_a_save_costs_no_other_step(background):
    def interrupting(line):
        lines = itertools.count()

        def trace(frame, event, argument):
            if not frame.f_globals["__name__"].startswith(("blobnet.base.", "blobnet.db.")):
                return None
            if event == "line" and next(lines) == line:
                signal.raise_signal(signal.SIGINT)
            return trace

        return trace

    state, tracer = {"w": np.zeros(4)}, sys.gettrace()
    with Checkpointer("run", keep=2, background=background) as run:
        for line in itertools.count(step=1 if background else 5):
            state["w"][:] = step = 2 * line
            try:
                sys.settrace(interrupting(line))
                run.save(step, state)
                break
            except KeyboardInterrupt:
                state["w"][:] = step + 1
            finally:
                sys.settrace(tracer)
            run.save(step + 1, state)
            assert run.steps()[-1] == step + 1
            for number in run.steps():
                assert blobnet.load(f"run/step_{number:08d}.minidb")["w"].tolist() == [number] * 4
    assert line > 100
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(os.listdir("run")) == 2


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_save_whose_thread_never_starts_is_made_by_whoever_waits(monkeypatch, failure):
    def refuse(thread):
        raise failure

    with Checkpointer("run") as run:
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(threading.Thread, "start", refuse)
            run.save(1, state := {"w": np.ones(4)})
        state["w"][:] = 2
        assert run.restore().state["w"].tolist() == [1] * 4


def test_ctrl_c_stops_a_long_save_and_leaves_the_old_db(monkeypatch):
    blobnet.save("db", {"step": 1})
    monkeypatch.setattr(filesystem, "reserve", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        blobnet.save("db", {"w": np.ones(1 << 22)})
    assert (os.listdir(), blobnet.load("db")) == (["db"], {"step": 1})


def test_a_handler_may_save_while_a_save_is_under_way(monkeypatch):
    def save_and_stop(*_):
        run.save(2, {"step": 2})
        sys.exit()

    monkeypatch.setattr(filesystem, "reserve", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, save_and_stop)
    with pytest.raises(SystemExit), Checkpointer("run", background=False) as run:
        run.save(1, {"w": np.ones(1 << 20)})
    signal.signal(signal.SIGUSR1, before)
    assert run.steps() == [1, 2]


def test_a_forked_child_can_be_terminated_even_at_once():
    script = """
        import multiprocessing, time, blobnet
        with blobnet.Checkpointer("a", preemptible=True) as run, \\
                blobnet.Checkpointer("b", preemptible=True):
            for _ in range(20):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,))
                child.start()
                child.terminate()
                child.join(20)
                assert child.exitcode == -15
            run.save(1, {})
        assert not run.should_stop
    """
    python(script)


def test_checkpointers_may_close_in_any_order_and_each_hears():
    first, second = (Checkpointer(name, every=99, preemptible=True) for name in "ab")
    first.close()
    signal.raise_signal(signal.SIGTERM)
    second.close()
    assert (first.should_stop, second.should_stop) == (False, True)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


LOOP = """
    import multiprocessing, os, signal, subprocess, sys, time, blobnet, torch
    start, whom, when = sys.argv[1:]

    def preempt():
        everyone = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        targets = [-os.getpid()] if whom == "group" else everyone
        code = f"import os; [os.kill(pid, 15) for pid in {targets}]"
        subprocess.run([sys.executable, "-c", code], start_new_session=True, check=True)
        time.sleep(0.5)

    options = {"multiprocessing_context": start, "persistent_workers": True}
    batches = loader = torch.utils.data.DataLoader(range(1000), num_workers=1, **options)
    if when == "already":
        batches = iter(loader)
    with blobnet.Checkpointer("run", every=10_000, preemptible=True) as run:
        for step, batch in enumerate(batches, 1):
            run.save(step, {"batch": batch})
            if run.should_stop:
                break
            # The loop still needs a batch before it can save.
            if step == 5:
                preempt()
"""


@pytest.mark.parametrize(
    "case",
    [
        ("fork", "group", ""),
        ("fork", "each", ""),
        ("fork", "group", "already"),
        ("spawn", "group", ""),
    ],
    ids=" ".join,
)
def test_sigterm_to_a_whole_job_saves_a_step_despite_its_data_loaders(case):
    pytest.importorskip("torch")
    subprocess.run(processes.command(LOOP, case), start_new_session=True, check=True, timeout=200)
    found = Checkpointer("run").restore()
    assert (found.step, found.state["batch"].tolist()) == (6, [5])
