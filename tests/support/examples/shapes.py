import numpy as np

from support.examples import example, normal

CUBE = {"x": normal(2, 3, 4)}
PAIR = {"a": normal(2, 3), "b": normal(2, 3)}
BOUNDS = {"starts": [-1, 0], "ends": [0, 9], "axes": [2, 1], "steps": [-2, 2]}
PADDED = {**CUBE, "pads": np.int64([0, 2, -1, 1, 4, 2])}

EXAMPLES = [
    example("Concat", {"a": normal(2, 1, 2), "b": normal(2, 3, 2)}, "y sizes", grad="a b"),
    example("Concat", PAIR, "y sizes", grad="a b", axis=-1, add_axis=True),
    example("Concat", {"a": normal(2, 3)}, "y sizes", grad="a", order="NHWC"),
    example("Split", CUBE, "a b c", grad="x"),
    example("Split", CUBE, "a _b", grad="x", axis=2, split=[1, 3]),
    example("Split", CUBE, "a b", grad="x", axis=0, add_axis=True),
    example("Split", {**CUBE, "sizes": np.int32([2, 1])}, "a b", grad="x"),
    example("Reshape", CUBE, "y old", grad="x", shape=[0, -1]),
    example("Reshape", CUBE, "x old", grad="x", shape=[6, 4]),
    example("Reshape", {"x": normal()}, "y old", grad="x", shape=[1, 1]),
    example("Reshape", {**CUBE, "dims": np.int64([3, -1])}, "y old", grad="x"),
    example("ResizeLike", {**CUBE, "like": normal(4, 6)}, grad="x"),
    example("Flatten", CUBE, grad="x", axis=2),
    example("FlattenToVec", CUBE, grad="x"),
    example("Squeeze", {"x": normal(1, 3, 1)}, grad="x", dims=[0, -1]),
    example("ExpandDims", CUBE, "x", grad="x", dims=[0, 3]),
    example("Shape", CUBE),
    example("Transpose", CUBE, grad="x"),
    example("Transpose", CUBE, grad="x", axes=[1, -1, 0]),
    example("NCHW2NHWC", {"x": normal(2, 3, 4, 5)}, grad="x"),
    example("NHWC2NCHW", CUBE, grad="x"),
    example("ChannelShuffle", {"x": normal(2, 6, 2, 2)}, grad="x", group=2),
    example("ChannelShuffle", {"x": normal(2, 2, 2, 6)}, grad="x", group=3, order="NHWC"),
    example("Slice", CUBE, grad="x", starts=[0, 1, 1], ends=[-1, 3, -2]),
    example("Slice", {**CUBE, "starts": np.int32([1]), "ends": np.int32([2])}, grad="x"),
    example("Tile", CUBE, grad="x", tiles=3, axis=1),
    example("Tile", {**CUBE, "tiles": np.int32([2]), "axis": np.int32([-1])}, grad="x"),
    example("OneHot", {"ids": np.int64([2, 0]), "size": np.int64([4])}),
    example("OneHot", {"ids": np.int64([[-2, 7]]), "size": np.int64(4)}, axis=1, strict=False),
    example("Size", CUBE),
    example("MergeAxes", {"x": normal(2, 3, 4, 5)}, grad="x", first=1, last=-2),
    example("Squeeze", {"x": normal(1, 3, 1)}, grad="x"),
    example("Squeeze", {"x": normal(1, 3, 1), "dims": np.int64([-1])}, grad="x"),
    example("ExpandDims", {**CUBE, "dims": np.int64([-1, 1])}, grad="x"),
    example("Split", CUBE, "a b", grad="x", uneven=True),
    example("SliceAxes", CUBE, grad="x", **BOUNDS),
    example("SliceAxes", CUBE | {name: np.int64(x) for name, x in BOUNDS.items()}, grad="x"),
    example("Expand", {"x": normal(3, 1)}, grad="x", shape=[2, 1, 4]),
    example("Expand", {**CUBE, "shape": np.int64([1])}, grad="x"),
    example("Tile", {**CUBE, "tiles": np.int64([2, 1, 3])}, grad="x"),
    example("Pad", {**PADDED, "value": normal()}, grad="x value"),
    *[example("Pad", PADDED, grad="x", mode=mode) for mode in ("reflect", "edge", "wrap")],
    example("Trilu", {**CUBE, "diagonal": np.int64(1)}, grad="x", upper=False),
    example("Range", {"start": np.int64(7), "limit": np.int64(0), "step": np.int64(-2)}),
    example("NonZero", CUBE, inferred=False),
    example("DepthToSpace", {"x": normal(2, 8, 2, 3)}, grad="x", blocksize=2),
    example("SpaceToDepth", {"x": normal(2, 2, 4, 6)}, grad="x", blocksize=2, mode="CRD"),
    example("ReverseSequence", {**CUBE, "lengths": np.int64([2, 0, 1])}, grad="x"),
]
