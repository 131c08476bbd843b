import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blobnet
from support.running import run

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def counting(*shape, dtype=np.float32):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return numbers.astype("S").astype(object) if dtype is bytes else numbers.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8, np.float16, bool, bytes])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_split_undoes_concat_for_every_type(dtype, axis):
    whole = counting(5, 5, 5, dtype=dtype)
    parts = dict(zip("abc", np.split(whole, [2, 2], axis), strict=True))
    joined, sizes = run("Concat", parts, "y sizes", axis=axis)
    same(joined, whole)
    same(sizes, np.int32([2, 0, 3]))
    found = run("Split", {"x": whole, "sizes": sizes}, "a b c", axis=axis)
    for actual, expected in zip(found, parts.values(), strict=True):
        same(actual, expected)


def test_concat_and_split_default_to_the_channels():
    pair = {"a": CUBE, "b": -CUBE}
    same(run("Concat", pair, "y _")[0], np.concatenate([CUBE, -CUBE], 1))
    same(run("Concat", pair, "y _", order="NHWC")[0], np.concatenate([CUBE, -CUBE], 2))
    same(run("Split", {"x": CUBE}, "a b c")[2], CUBE[:, 2:])


def test_add_axis_stacks_and_unstacks():
    scalars = {"a": np.float32(1), "b": np.float32(2)}
    same(run("Concat", scalars, "y _", axis=0, add_axis=True)[0], np.float32([1, 2]))
    same(run("Split", {"x": CUBE}, "a b c", axis=1, add_axis=True)[1], CUBE[:, 1])


@pytest.mark.parametrize("shape", [(2, 3, 1, 4), (20, 3, 33, 18), (4, 8, 16, 1200), (2, 0, 3, 1)])
def test_transpose_takes_every_order_of_axes(shape):
    x = counting(*shape)
    for axes in itertools.permutations(range(4)):
        same(run("Transpose", {"x": x}, axes=axes), x.transpose(axes))
    same(run("Transpose", {"x": x}), x.T)
    same(run("NCHW2NHWC", {"x": x}), x.transpose(0, 2, 3, 1))
    same(run("NHWC2NCHW", {"x": x}), x.transpose(0, 3, 1, 2))


def test_channel_shuffle_interleaves_the_groups():
    x, order = counting(2, 6, 6), [0, 3, 1, 4, 2, 5]
    same(run("ChannelShuffle", {"x": x}, group=2), x[:, order])
    same(run("ChannelShuffle", {"x": x}, group=2, order="NHWC"), x[..., order])


@pytest.mark.parametrize(
    ("op_type", "old", "arguments", "new"),
    [
        ("Reshape", (2, 3, 4), {"shape": [-1, 0, 2]}, (4, 3, 2)),
        ("Reshape", (1,), {"shape": []}, ()),
        ("Reshape", (3, 0), {"shape": [0, 3]}, (0, 3)),
        ("Reshape", (0, 6), {"shape": [-1, 3]}, (0, 3)),
        ("Flatten", (2, 3, 4), {}, (2, 12)),
        ("Flatten", (2, 3, 4), {"axis": 3}, (24, 1)),
        ("FlattenToVec", (2, 3, 4), {}, (24,)),
        ("Squeeze", (1, 3, 1, 1), {"dims": [2, 0, 0]}, (3, 1)),
        ("ExpandDims", (2, 3), {"dims": [3, 0]}, (1, 2, 3, 1)),
    ],
)
def test_reshaping_keeps_the_elements_in_order(op_type, old, arguments, new):
    if op_type == "Reshape":
        y, old_shape = run(op_type, {"x": counting(*old)}, "y old", **arguments)
        same(old_shape, np.int64(old))
    else:
        y = run(op_type, {"x": counting(*old)}, **arguments)
    same(y, counting(*new))


def test_reshape_in_place_repeats_without_copying():
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": CUBE})
    net.Reshape(net.Transpose("x", "y"), ["y", "old"], shape=[-1])
    workspace.run(net)
    first = workspace.view("y")
    workspace["x"] = -CUBE
    workspace.run(net)
    assert workspace.view("y") is first
    same(first, -CUBE.T.ravel())
    same(workspace["old"], np.int64([4, 3, 2]))


def test_a_bound_net_follows_sizes_that_change():
    net = blobnet.Net()
    net.Slice(["x", "starts", "ends"], "y")
    workspace = blobnet.Workspace({"x": counting(6)})
    for start, end in [(0, 2), (3, 5), (1, 6)]:
        workspace.update(starts=np.int32([start]), ends=np.int32([end]))
        workspace.run(net)
        same(workspace["y"], counting(6)[start:end])


def test_inference_sees_through_shape():
    net = blobnet.Net()
    net.Reshape(["flat", net.Shape("x")], ["y", "old"])
    assert net.infer(blobnet.Workspace({"x": CUBE, "flat": CUBE.ravel()}))["y"].shape == CUBE.shape
    same(run("Shape", {"x": CUBE}, axes=[2, 0]), np.int64([4, 2]))


@pytest.mark.parametrize(
    ("starts", "ends", "box"),
    [
        ([1, 1, 1], [-1, 2, -2], np.s_[1:, 1:2, 1:3]),
        ([0, -3], [9, -1], np.s_[:, 1:]),
        ([5], [9], np.s_[2:]),
        ([], [], np.s_[:]),
    ],
)
def test_slice_cuts_any_axes_and_counts_from_past_the_end(starts, ends, box):
    same(run("Slice", {"x": CUBE}, starts=starts, ends=ends), CUBE[box])


@pytest.mark.parametrize("tiles", [0, 1, 3])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_tile_repeats_the_whole_axis(tiles, axis):
    repeats = [1, 1, 1]
    repeats[axis] = tiles
    same(run("Tile", {"x": CUBE}, tiles=tiles, axis=axis), np.tile(CUBE, repeats))


def test_one_hot_marks_each_id():
    found = run("OneHot", {"ids": np.int64([2, 0]), "size": np.int64(3)})
    same(found, np.float32([[0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "arguments", "cause"),
    [
        ("Concat", [CUBE, CUBE[:1]], "y s", {}, "differ in more than axis 1"),
        ("Concat", [CUBE, CUBE.astype(int)], "y s", {}, "same type"),
        ("Split", [CUBE], "a b", {}, "does not divide into 2"),
        ("Split", [CUBE], "a b", {"split": [-1, 4]}, "add up to 3"),
        ("Split", [CUBE], "a b", {"axis": 1, "add_axis": 1}, "needs 3 outputs"),
        ("Reshape", [CUBE], "y s", {"shape": [5, -1]}, "do not fit"),
        ("Reshape", [CUBE], "y s", {"shape": [-1, -1]}, "one -1"),
        ("Reshape", [CUBE], "y s", {}, "needs 'shape'"),
        ("Reshape", [CUBE, np.int64([24])], "y s", {"shape": [24]}, "both"),
        ("Squeeze", [CUBE], "y", {"dims": [0]}, "has size 2"),
        ("ExpandDims", [CUBE], "y", {"dims": [4]}, "out of range"),
        ("Transpose", [CUBE], "y", {"axes": [0, 1, 1]}, "once"),
        ("ChannelShuffle", [CUBE], "y", {"group": 2}, "3 channels"),
        ("Slice", [CUBE], "y", {"starts": [2], "ends": [1]}, "cannot be cut"),
        ("Slice", [CUBE], "y", {"starts": [-9], "ends": [1]}, "cannot be cut"),
        ("Tile", [CUBE], "y", {"tiles": -1, "axis": 0}, "-1 copies"),
        ("OneHot", [np.int64([3]), np.int64(3)], "y", {}, "id 3"),
        ("OneHot", [np.int64([-1]), np.int64(3)], "y", {}, "id -1"),
        ("OneHot", [np.int32([1]), np.int64(3)], "y", {}, "int64"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(op_type, inputs, outputs, arguments, cause):
    with pytest.raises(blobnet.Error, match=cause):
        run(op_type, {f"x{n}": x for n, x in enumerate(inputs)}, outputs, **arguments)
