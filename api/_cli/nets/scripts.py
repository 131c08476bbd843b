"""`exec`: becomes Python itself, so that nothing of ours stands between a script and its user."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from blobnet.base.errors import Error


def become(script: str, arguments: Sequence[str]) -> None:
    if not os.path.exists(os.path.join(script, "__main__.py") if os.path.isdir(script) else script):
        raise Error(f"Cannot run {script}: there is no such script. Check the path.")
    # Through the environment, so that every Python process which the script starts has it too.
    folders = [str(Path(__file__).with_name("script_path")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execv(sys.executable, [sys.executable, "--", script, *arguments])
