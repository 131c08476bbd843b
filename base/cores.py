"""How many threads this process computes on: what the user asks for, or its share of the cores."""

import math
import numbers
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from blobnet.base.errors import Error

_MOST_THREADS = 1024

_count: int | None = None


def set_num_threads(n: int | None) -> None:
    """Set how many threads this process uses to run nets, and to save and load.

    It applies to all threads of the program, to nets that have run already, and to background
    saves. No result depends on it.

    Args:
        n: From 1 to 1024, the caller's thread included. None brings back the default:
            `BLOBNET_NUM_THREADS` if it is set, and otherwise this process's share of the cores,
            up to `OMP_NUM_THREADS`.

    Raises:
        Error: `n` is no such number.
    """
    global _count
    is_whole = isinstance(n, numbers.Integral) and not isinstance(n, bool)
    if n is not None and not (is_whole and 1 <= n <= _MOST_THREADS):
        raise Error(
            f"Cannot use {n!r:.80} threads. Pass an int from 1 to {_MOST_THREADS}, "
            "or None for the default."
        )
    _count = None if n is None else int(n)


def num_threads() -> int:
    global _count
    if _count is None:
        _count = min(_asked_for() or _share(), _MOST_THREADS)
    return _count


def _asked_for() -> int | None:
    text = os.environ.get("BLOBNET_NUM_THREADS", "")
    count = _positive(text)
    if text and count is None:
        warnings.warn(
            f"BLOBNET_NUM_THREADS={text!r:.80} is ignored. Set it to a whole number above 0.",
            stacklevel=1,
        )
    return count


def _share() -> int:
    present = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else present
    mpi_ranks = _variable("MPI_LOCALNRANKS") or _variable("OMPI_COMM_WORLD_LOCAL_SIZE") or 1
    torchrun_ranks = _variable("LOCAL_WORLD_SIZE") or 1
    ranks = max(mpi_ranks, torchrun_ranks)
    # MPI's launchers often pin a rank to cores of its own. torchrun's ranks share the allowed ones.
    share = min(allowed // torchrun_ranks, min([present, *quotas()]) // ranks)
    return max(1, min(share, _variable("OMP_NUM_THREADS") or share))


def _variable(name: str) -> int | None:
    """Read another program's variable. OpenMP's lists a count for each level, outermost first."""
    return _positive(os.environ.get(name, "").partition(",")[0])


def _positive(text: str) -> int | None:
    try:
        return max(int(text), 0) or None
    except ValueError:
        return None


def memory(process: Path = Path("/proc/self")) -> int:
    """Give the bytes of memory that this process could have: the machine's, or its cgroup's."""
    limits = (_positive(_text(folder / "memory.max")) for folder in _cgroups(process))
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *filter(None, limits)])


def quotas(process: Path = Path("/proc/self")) -> Iterator[int]:
    """Give the CPU quota, in whole cores, of each cgroup that holds a process and has one."""
    for folder in _cgroups(process):
        # Version 2 has both numbers in one file. No quota is "max" there, and -1 in version 1.
        files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [_positive(word) for name in files for word in _text(folder / name).split()]:
            case [int(quota), int(period)]:
                yield math.ceil(quota / period)


def _cgroups(process: Path) -> Iterator[Path]:
    """Give the folders of a process's cgroups and of their parents, whose quotas bind it too."""
    paths = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _text(process / "cgroup"))
        if not controllers or "cpu" in controllers.split(",")
    }
    mounts = re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text(process / "mountinfo")
    )
    for root, mounted_at, kind, options in mounts:
        if kind in paths and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container may have only its own branch mounted, under another name.
            path, root = paths[kind], _unescaped(root)
            branch = path.relative_to(root) if path.is_relative_to(root) else Path()
            yield from (_unescaped(mounted_at) / part for part in (branch, *branch.parents))


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field))


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
