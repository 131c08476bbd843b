"""Tables whose rows change, and runs that store only those."""

from pathlib import Path

import numpy as np

import blobnet


def reusing(location="run", **options):
    return blobnet.Checkpointer(location, reuse_unchanged=True, **{"background": False} | options)


def save_steps(states, location="run", **options):
    with reusing(location, **options) as run:
        for step, state in enumerate(states, max(run.steps(), default=0) + 1):
            run.save(step, state)
    return run


def table_at(step, rows=2000, width=8):
    """Each step changes another hundredth of the rows."""
    table = np.arange(rows * width, dtype=np.float32).reshape(rows, width)
    for earlier in range(1, step + 1):
        table[earlier % 100 :: 100] = -earlier
    return table


def files_in(folder):
    """Give by inode the size of each file of a run's steps."""
    return {(s := file.stat()).st_ino: s.st_size for file in Path(folder).glob("step*/*")}


def space_of(folder):
    return sum(files_in(folder).values())


def added_by(step):
    """Give the size of the files that no other step shares."""
    return sum(s.st_size for file in Path(step).iterdir() if (s := file.stat()).st_nlink == 1)
