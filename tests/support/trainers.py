"""Real jobs of a Trainer on a tiny GPT-2. Each is forked from one process that has the imports."""

import contextlib
import gc
import json
import os
import re
import signal
import sys
import tempfile
import traceback
import types
import warnings
from pathlib import Path

from support import processes
from support.ranks import free_port


@contextlib.contextmanager
def launcher():
    """Give `job(folder, **options)`, which gives what rank 0 saw, with all of them as `ranks`."""
    with processes.started("from support import trainers; trainers.serve()") as server:

        def job(folder, *, fails=False, **options):
            print(json.dumps([os.getcwd(), str(folder), options]), file=server.stdin, flush=True)
            ranks = [types.SimpleNamespace(**told) for told in json.loads(server.stdout.readline())]
            ranks[0].ranks = ranks
            was_killed = any(rank.status == -signal.SIGKILL for rank in ranks)
            assert was_killed == any(name.startswith("kill") for name in options), ranks[0].error
            assert was_killed or all(bool(rank.error) == fails for rank in ranks), ranks[0].error
            return ranks[0]

        yield job


def serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # A forked child has no threads but its own.
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    from support import trainer_job

    trainer_job.warm_up()
    # Or each job's first collection would copy all of the memory.
    gc.freeze()
    for line in sys.stdin:
        here, folder, options = json.loads(line)
        os.chdir(here)
        size, port = options.pop("ranks", 1), free_port()
        with tempfile.TemporaryDirectory() as told:
            children = []
            for rank in range(size):
                if not (child := os.fork()):
                    try:
                        _join(rank, size, port)
                        report = _report_of(trainer_job.run, folder, options)
                        Path(told, str(rank)).write_text(json.dumps(report))
                    finally:
                        os._exit(0)
                children.append(child)
            reports = [_wait_for(x, Path(told, str(rank))) for rank, x in enumerate(children)]
        print(json.dumps(reports), file=replies, flush=True)


def _join(rank, size, port):
    signal.alarm(200)
    if size > 1:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
        job |= {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "RANK": rank, "LOCAL_RANK": rank}
        os.environ.update({name: str(value) for name, value in job.items()})


def _report_of(run, folder, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            report = {"error": None, **run(folder, **options)}
        except Exception:
            report = {"error": traceback.format_exc()}
    # blobnet's are given at the line that called it, which may be one of transformers'.
    given = [w for w in caught if w.category is UserWarning]
    ours = [str(w.message) for w in given if not re.search("/(peft|torch)/", w.filename)]
    return report | {"warnings": "\n".join(ours)}


def _wait_for(child, told):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    report = json.loads(told.read_text()) if told.exists() else {"error": f"status {status}"}
    return report | {"status": status}
