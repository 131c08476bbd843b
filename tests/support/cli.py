"""The command, as a subprocess."""

import json
import subprocess
import sys


def blobnet_command(*arguments, status=0):
    """Run `blobnet`, check its exit status, and give the finished process."""
    command = [sys.executable, "-m", "blobnet", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def report(*arguments, status=0):
    return json.loads(blobnet_command(*arguments, "--json", status=status).stdout)
