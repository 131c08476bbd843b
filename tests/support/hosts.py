"""Network namespaces, which stand in for hosts: neither can reach the other's loopback."""

import contextlib
import os
import shutil
import subprocess
from typing import NamedTuple

import pytest


class Host(NamedTuple):
    address: str
    interface: str
    # What comes before a command that is to run there.
    entry: tuple[str, ...] = ()


LOOPBACK = Host("127.0.0.1", "lo")


def _ip(words, check=True):
    return subprocess.run(["ip", *words.split()], check=check, capture_output=True).returncode


@contextlib.contextmanager
def two_hosts():
    """They are joined by one wire, and to nothing else."""
    names = [f"blobnet-{os.getpid()}-{number}" for number in (1, 2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or _ip(f"netns add {name}", check=False):
                pytest.skip("network namespaces need iproute2, and the right to make them")
            stack.callback(_ip, f"netns delete {name}")
        _ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            _ip(f"-n {name} address add 10.0.0.{number}/24 dev wire")
            _ip(f"-n {name} link set wire up")
            _ip(f"-n {name} link set lo up")
        yield [
            Host(f"10.0.0.{number}", "wire", ("ip", "netns", "exec", name))
            for number, name in enumerate(names, 1)
        ]
