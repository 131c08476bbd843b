import numpy as np

from support.examples import below, example, normal, spaced

TABLE, ROWS, ONE = normal(6, 3), normal(5, 3), normal(1)
IDS, NESTED, LENGTHS = below(6, 5), below(6, 2, 4, dtype=np.int64), np.int32([2, 0, 3])
BAGS = {"ids": IDS, "lengths": LENGTHS}
PAIRS = np.int64([[1, -1], [0, 2], [1, 2]])
# Offset, so that no update ties with an element of the table.
UPDATES = np.float32([[0.02, -0.51], [0.33, 0.71], [-0.28, 0.12]])

EXAMPLES = [
    example("Gather", {"x": TABLE, "ids": NESTED}, grad="x"),
    example("Gather", {"x": TABLE, "ids": np.int32([-1, 5, 0])}, grad="x", dense_gradient=True),
    example("Gather", {"x": normal(2, 6, 3), "ids": NESTED}, grad="x", axis=1),
    example("Gather", {"x": normal(2, 6, 3), "ids": NESTED}, grad="x", axis=1, match_outer=True),
    example("BatchGather", {"x": normal(2, 6), "ids": IDS}, grad="x"),
    example("BatchGather", {"x": normal(2, 6, 3), "ids": NESTED}, grad="x", match_outer=True),
    example("SparseLengthsSum", {"table": TABLE, **BAGS}, grad="table"),
    example("SparseLengthsMean", {"table": TABLE, **BAGS}, grad="table"),
    example(
        "SparseLengthsWeightedSum",
        {"table": TABLE, "weights": normal(5), **BAGS},
        grad="table weights",
        grad_on_weights=True,
    ),
    example("LengthsSum", {"x": ROWS, "lengths": LENGTHS}, grad="x"),
    example("LengthsMean", {"x": ROWS, "lengths": LENGTHS}, grad="x"),
    example("LengthsMax", {"x": spaced(5, 3), "lengths": LENGTHS}, grad="x"),
    *[
        example("LengthsPool", {"x": spaced(5, 3), "lengths": LENGTHS}, grad="x", mode=mode)
        for mode in ("sum", "mean", "sqrt", "max", "first", "last")
    ],
    example("Embedding", {"table": TABLE, "ids": NESTED}, grad="table"),
    example("Embedding", {"table": TABLE, "ids": np.int32([1, 0, 1])}, grad="table", padding_id=1),
    example("LengthsToSegmentIds", {"lengths": LENGTHS}, inferred=False),
    example("LengthsToRanges", {"lengths": LENGTHS}),
    example("Unique", {"ids": IDS}, "distinct places", inferred=False),
    example("UnsortedSegmentSum", {"x": ROWS, "ids": IDS}, grad="x", num_segments=7),
    example("UnsortedSegmentSum", {"x": ROWS, "ids": IDS}, inferred=False),
    example("SparseToDense", {"ids": NESTED, "x": normal(2, 4, 3), "like": TABLE}, grad="x"),
    example("SparseToDense", {"ids": IDS, "x": ROWS}, inferred=False),
    example("JoinSlices", {"i": IDS, "a": ROWS, "j": NESTED, "b": normal(2, 4, 3)}, "ids values"),
    example("CoalesceSlices", {"ids": NESTED, "x": normal(2, 4, 3)}, "i rows", inferred=False),
    example("ScatterAssign", {"x": TABLE, "ids": IDS, "rows": ROWS}, "x", grad="x rows"),
    example("ScatterWeightedSum", {"x": TABLE, "a": ONE, "ids": IDS, "rows": ROWS, "b": ONE}, "x"),
    example("Unique", {"x": PAIRS}, "y places firsts counts", inferred=False, axis=0, sorted=False),
    example("GatherElements", {"x": TABLE, "ids": PAIRS}, grad="x"),
    example("GatherND", {"x": normal(2, 3, 4), "ids": PAIRS}, grad="x"),
    example("GatherND", {"x": normal(3, 2, 3, 2), "ids": PAIRS}, grad="x", batch_dims=1),
    *[
        example(kind, {"x": x, "ids": PAIRS, "updates": UPDATES}, grad="x updates", reduction=how)
        for kind, x in [("ScatterElements", spaced(6, 3)), ("ScatterND", spaced(2, 3, 2))]
        for how in ("none", "add", "mul", "max", "min", "mean")
    ],
]
