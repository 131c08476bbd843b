"""Lets `benchmarks.remote` time a program in its own process. Must also run on Python 3.9."""

import os
import sys
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))


def serve(run, result):
    """Save `result()` to check by, then answer each count with the seconds that one `run` takes."""
    np.save(os.environ["RESULT_FILE"], result())
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            run()
        print("seconds", (time.perf_counter() - start) / int(line), flush=True)
