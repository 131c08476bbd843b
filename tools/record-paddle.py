"""Usage: python tools/record-paddle.py PYTHON_WITH_PADDLE

Records what Paddle 2.6.2 gives for the cases of tests/support/paddle_cases.py.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1] / "tests"
# Paddle needs an older Python than blobnet does, so it runs apart, on files.
RUNNER = """
import pathlib, sys, numpy as np, paddle
paddle.enable_static()
answers = {}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    inputs = dict(np.load(path))
    program = paddle.static.Program.parse_from_string(inputs.pop("program").tobytes())
    fetched = [op.input("X")[0] for op in program.global_block().ops if op.type == "fetch"]
    try:
        run = paddle.static.Executor(paddle.CPUPlace()).run
        results = run(program, inputs, fetched, return_numpy=False)
    except Exception as error:
        print(path.stem, "fails:", str(error)[-400:])
        continue
    for n, result in enumerate(results):
        answers[f"{path.stem}/{n}"] = np.array(result)
        if result.lod():
            answers[f"{path.stem}/{n}/lod"] = np.array(result.lod())
np.savez_compressed(sys.argv[2], **answers)
"""


def main(python: str) -> int:
    sys.path.insert(0, str(TESTS))
    from support.paddle_cases import CASES

    with tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            program = np.frombuffer(case.program(), np.uint8)
            np.savez(Path(folder, name), program=program, **case.inputs)
        return subprocess.call([python, "-c", RUNNER, folder, TESTS / "data/paddle/operators.npz"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
