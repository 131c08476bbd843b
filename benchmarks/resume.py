"""Filling a live model's tensors: the time beside each peer's, and the memory that it takes.

As a script, it also resumes 4 GiB under a cap of 5 GiB, and counts the bytes that ten rows of a
table of 4 GiB take from S3.
"""

import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks import states
from benchmarks.racing import Contestant, Race, Row, report

_CAPPED = """
import re, resource, sys, numpy as np, blobnet

def mebibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

resource.setrlimit(resource.RLIMIT_AS, (5 << 30, 5 << 30))
state = {str(n): np.full((8192, 8192), n, np.float32) for n in range(16)}
state["0"] = state["0"].T
with blobnet.Checkpointer(sys.argv[1], db_type=sys.argv[2], background=False) as run:
    if sys.argv[3] == "save":
        sys.exit(not run.save(1, state))
    for array in state.values():
        array.fill(-1)
    open("/proc/self/clear_refs", "w").write("5")
    before = mebibytes("VmRSS")
    run.restore(state)
    print(mebibytes("VmHWM") - before)
    assert all(array.min() == array.max() == int(name) for name, array in state.items())
"""


def live_tensors(folder: Path) -> Iterator[Row]:
    import safetensors.torch
    import torch
    from torch.distributed import checkpoint

    state = states.gpt2()
    live = {name: torch.from_numpy(array).clone() for name, array in state.items()}
    blobnet.save(folder / "ours", live)
    safetensors.torch.save_file(live, folder / "safetensors")
    torch.save(live, folder / "torch.load, mapped")
    checkpoint.save(live, checkpoint_id=folder / "torch.distributed.checkpoint", no_dist=True)
    os.sync()

    def copy_in(loaded: dict[str, torch.Tensor]) -> None:
        for name, tensor in loaded.items():
            live[name].copy_(tensor)

    fills: dict[str, Callable[[Path], object]] = {
        "ours": lambda path: blobnet.load(path, into=live),
        "safetensors": lambda path: copy_in(safetensors.torch.load_file(path)),
        "torch.load, mapped": lambda path: copy_in(torch.load(path, mmap=True)),
        "torch.distributed.checkpoint": lambda path: checkpoint.load(
            live, checkpoint_id=path, no_dist=True
        ),
    }

    def prepare(path: Path, is_cold: bool) -> None:
        for tensor in live.values():
            tensor.numpy().fill(0)
        for file in filter(Path.is_file, [path, *path.rglob("*")] * is_cold):
            states.evict(file)

    for cache, rounds, target in (("cold", 5, 0.8), ("warm", 15, 1.6)):
        contestants = {
            name: Contestant(
                functools.partial(fill, folder / name),
                functools.partial(prepare, folder / name, cache == "cold"),
                lambda _: states.check_equal(live, state),
            )
            for name, fill in fills.items()
        }
        race, work = Race(contestants, rounds), f"Fill GPT-2's live tensors from a {cache} cache"
        for peer in list(fills)[1:]:
            yield race.row(work, "ours", peer, target if peer == "safetensors" else None)


def memory(folder: Path) -> Iterator[Row]:
    """The rise of the peak resident size, in a process whose address space is capped."""
    for db_type in ("minidb", "shards"):
        command = [sys.executable, "-c", _CAPPED, folder / "run", db_type]
        subprocess.check_call([*command, "save"])
        extra = float(subprocess.check_output([*command, "restore"]))
        states.remove(folder / "run")
        work = f"Extra memory to resume 4 GiB on {db_type}"
        yield Row(work, "the limit", extra, 128, extra / 128, 1.0, "MiB")


def ten_rows(bucket: str) -> Iterator[Row]:
    """Counts all that crosses the loopback interface meanwhile, the server's own traffic too."""

    def received() -> int:
        return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())

    table = np.broadcast_to(np.arange(1 << 22, dtype=np.float32)[:, None], (1 << 22, 256))
    for db_type in ("minidb", "shards"):
        blobnet.save(url := f"{bucket}/table", {"table": table}, db_type)
        before = received()
        with blobnet.open(url) as stored:
            rows = stored["table"][3_000_000:3_000_010]
        taken = (received() - before) / (1 << 20)
        assert np.array_equal(rows, table[3_000_000:3_000_010])
        blobnet.save(url, {}, db_type)
        work = f"Traffic for ten rows of 4 GiB in S3, on {db_type}"
        yield Row(work, "the limit", taken, 20, taken / 20, 1.0, "MiB")


def main() -> int:
    bucket = os.environ.get("BLOBNET_BUCKET")
    with states.scratch() as folder:
        return report([*memory(folder), *(ten_rows(bucket) if bucket else ())])


if __name__ == "__main__":
    sys.exit(main())
