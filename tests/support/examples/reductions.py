import numpy as np

from support.examples import example, spaced

CUBE = {"x": spaced(2, 3, 4)}
RAGGED = {"x": spaced(3, 3), "lengths": np.int32([2, 0, 3])}
OVER_AXES = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]
OVER_AXES += ["ReduceProd", "ReduceL2", "ReduceLogSumExp"]
OVER_ENDS = ["ReduceFrontSum", "ReduceFrontMean", "ReduceBackSum", "ReduceBackMean"]
SCANS = ["CumSum", "CumProd"]

EXAMPLES = [
    example("SumElements", CUBE, grad="x"),
    example("SumElements", CUBE, grad="x", average=True),
    example("SumSqrElements", CUBE, grad="x"),
    example("SumSqrElements", CUBE, grad="x", average=True),
    *(example(name, CUBE, grad="x") for name in OVER_AXES),
    *(example(name, CUBE, grad="x", axes=[-1, 0], keepdims=False) for name in OVER_AXES),
    *(example(name, {**CUBE, "axes": np.int64([1])}, grad="x") for name in OVER_AXES),
    *(example(name, CUBE, grad="x", noop_with_empty_axes=True) for name in OVER_AXES),
    example("ReduceMax", CUBE, grad="x", axes=[1], share_ties=True),
    *(example(name, {**CUBE, "axis": np.int64(-1)}, grad="x") for name in SCANS),
    *(example(name, CUBE, grad="x", axis=1, exclusive=True, reverse=True) for name in SCANS),
    *(example(name, CUBE, grad="x", num_reduce_dim=2) for name in OVER_ENDS),
    *(example(name, RAGGED, grad="x") for name in OVER_ENDS),
    example("ArgMax", CUBE),
    example("ArgMin", CUBE, axis=1, keepdims=False, select_last_index=True),
    example("TopK", CUBE, "values indices", grad="x", k=2),
    example("TopK", CUBE, "values indices flat", grad="x", k=5, axis=1),
    example("TopK", CUBE, "values indices", grad="x", k=2, axis=0, largest=False, pad=False),
    example("TopK", {**CUBE, "k": np.int64([3])}, "values indices", grad="x"),
]
