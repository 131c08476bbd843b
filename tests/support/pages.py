"""Runs the examples of a page of the manual, in order, as a reader would.

A `python` block runs in the one interpreter that the page has, so it may go on from the last. One
with `title="name.py"` is saved under that name instead. An `sh` block runs in bash. Blocks of any
other language, such as `console` for what installs or needs a cluster, and `text`, are only shown.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

_BLOCK = re.compile(
    r'^( *)```(python|sh)(?: title="(.+?)")?\n(.*?)^\1```', re.DOTALL | re.MULTILINE
)
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "HYDRA_IFACE": "lo", "HYDRA_LAUNCHER": "fork"}
_ON_LOOPBACK |= {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}


def blocks_of(page):
    """Give each block's language, title and code, which starts at its own line of the page."""
    text = page.read_text()
    return [
        (x[2], x[3], "\n" * text.count("\n", 0, x.start(4)) + textwrap.dedent(x[4]))
        for x in _BLOCK.finditer(text)
    ]


def run(page):
    sys.argv[1:], path = [], f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {"PATH": path, **_ON_LOOPBACK}
    for language, title, code in blocks_of(page):
        if title:
            Path(title).write_text(code.lstrip("\n"))
        elif language == "python":
            exec(compile(code, page, "exec"), vars(sys.modules["__main__"]))
        else:
            sys.stdout.flush()
            subprocess.run(["bash", "-euc", code], check=True)
