"""Jobs on gloo whose ranks are forked from one process, since FSDP takes seconds to import."""

import contextlib
import json
import os
import signal
import sys
import tempfile
import textwrap
from pathlib import Path

from support import processes, ranks

_LONGEST = 400
_SERVER = """
import os
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
import torch._dynamo, support.forks, support.schemes
support.forks.serve()
"""


@contextlib.contextmanager
def launcher():
    """Give a function like `on_torch`. Each rank must end with `status`."""
    with processes.started(_SERVER) as server:

        def launch(count, script, *arguments, status=0):
            with tempfile.TemporaryDirectory() as folder:
                source = ranks._PRELUDE + ranks._TORCH + textwrap.dedent(script)
                job = [count, source, list(map(str, arguments)), folder, ranks.free_port()]
                print(json.dumps(job), file=server.stdin, flush=True)
                statuses = json.loads(server.stdout.readline())
                assert statuses == [status] * count, Path(folder, "output").read_text()
                return [ranks._told(Path(folder, str(rank))) for rank in range(count)]

        yield launch


def serve():
    for line in sys.stdin:
        count, *job = json.loads(line)
        children = [os.fork() or _be_rank(rank, count, *job) for rank in range(count)]
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        print(json.dumps(statuses), flush=True)


def _be_rank(rank, count, source, arguments, folder, port):
    signal.alarm(_LONGEST)
    output = os.open(f"{folder}/output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), MASTER_PORT=str(port), TOLD=folder)
    sys.argv[1:] = arguments
    exec(source, {"__name__": "__main__"})
    # Together, since rank 0 holds the store; and at once, since tearing down takes a second.
    with contextlib.suppress(RuntimeError):
        sys.modules["torch.distributed"].barrier()
    sys.stdout.flush()
    os._exit(0)
