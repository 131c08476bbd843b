"""GPT-2 with Adam's moments under FSDP2 on two ranks, beside torch.distributed.checkpoint."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.racing import Row


def fsdp(folder: Path) -> Iterator[Row]:
    """The races run inside one job, since starting one takes longer than any of them."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.check_call(
        [*launcher, "-m", "benchmarks.programs.checkpoint_under_fsdp", folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
    )
    yield from (Row(**row) for row in json.loads((folder / "rows.json").read_text()))
