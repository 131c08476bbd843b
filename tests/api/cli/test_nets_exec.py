import subprocess
import sys
from pathlib import Path

from support.cli import blobnet_command


def test_a_script_sees_and_shows_what_it_would_under_python():
    Path("old").mkdir()
    Path("old/helper.py").write_text("import warnings; warnings.warn('old')")
    Path("old/script.py").write_text(
        "import sys, helper\n"
        "print(__name__, __file__, sys.argv, sys.path[0], input())\n"
        "raise KeyError('its own')\n"
    )
    arguments = ["old/script.py", "--help", "--", "-h", "two words"]
    ours, pythons = (
        subprocess.run([sys.executable, *start, *arguments], capture_output=True, input=b"typed")
        for start in (["-m", "blobnet", "exec"], [])
    )
    assert b"KeyError" in ours.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, pythons.stdout, pythons.stderr)


def test_a_script_and_its_children_import_caffe2_and_its_status_is_kept():
    Path("script.py").write_text(
        "import multiprocessing, numpy, sys\n"
        "from caffe2.python import workspace\n"
        "def echo(value):\n"
        "    workspace.FeedBlob('x', numpy.array(value))\n"
        "    return workspace.FetchBlob('x')\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.apply(echo, [[1, 2]]))\n"
        "    sys.exit(7)\n"
    )
    assert blobnet_command("exec", "script.py", status=7).stdout == "[1 2]\n"


def test_a_missing_script_is_a_mistake():
    assert "absent.py" in blobnet_command("exec", "absent.py", status=2).stderr
    assert "no such script" in blobnet_command("exec", ".", status=2).stderr
