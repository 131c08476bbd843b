"""A saving loop under a hail of real SIGINTs. As a script: a driver, and how many signals."""

import faulthandler
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np

import blobnet

_SENDER = """
import os, signal, sys, time
for delay in sys.stdin:
    time.sleep(float(delay))
    os.kill(os.getppid(), signal.SIGINT)
"""


def hail(folder, db_type, count, background):
    """Give how many steps were saved. Every one is checked, and a hang ends the process."""
    rng, saved, step = random.Random(0), set(), 0
    state = {"step": 0, "small": np.zeros(5), "large": np.zeros((3, 100_000))}
    pipe = {"stdin": subprocess.PIPE, "text": True, "bufsize": 1}
    options = {"db_type": db_type, "background": background, "keep": 8}
    with (
        subprocess.Popen([sys.executable, "-c", _SENDER], **pipe) as sender,
        blobnet.Checkpointer(folder, **options) as run,
    ):
        for _ in range(count):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                print(rng.random() ** 2 * 0.03, file=sender.stdin)
                for _ in range(4):
                    state["step"] = state["small"][:] = state["large"][:] = (step := step + 1)
                    run.save(step, state)
                while True:
                    time.sleep(0.001)
            except KeyboardInterrupt:
                # What is saved after this must not be what a save that was cut short goes on with.
                state["step"] = state["small"][:] = state["large"][:] = (step := step + 1)
            if rng.random() < 0.5:
                run.save(step, state)
                assert run.steps()[-1] == step
            for number in set(run.steps()) - saved:
                found = blobnet.Checkpointer(folder).restore(step=number).state
                assert list(found) == list(state), (number, found)
                assert all(np.all(value == number) for value in found.values()), (number, found)
                saved.add(number)
    faulthandler.cancel_dump_traceback_later()
    assert [name for name in os.listdir(folder) if not name.endswith(db_type)] == []
    return len(saved)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for in_background in (True, False):
        print(hail(f"run_{in_background}", sys.argv[1], int(sys.argv[2]) // 2, in_background))
