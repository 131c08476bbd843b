"""Caffe2 saves the arrays of an npz file, and then loads them: `load_with_caffe2.py NPZ DB`."""

import sys

import numpy as np
from caffe2.python import core, workspace
from serving import serve

arrays, where = (
    dict(np.load(sys.argv[1])),
    {"db": sys.argv[2], "db_type": "minidb", "absolute_path": 1},
)
for name, array in arrays.items():
    workspace.FeedBlob(name, array)
workspace.RunOperatorOnce(core.CreateOperator("Save", list(arrays), [], **where))


def load():
    workspace.ResetWorkspace()
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], list(arrays), **where))


def loads_the_same():
    load()
    return all(np.array_equal(workspace.FetchBlob(name), arrays[name]) for name in arrays)


serve(load, loads_the_same)
