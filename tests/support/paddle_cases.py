"""One-operator programs, whose answers `tools/record-paddle.py` records from Paddle itself."""

from typing import NamedTuple

import numpy as np

from support.paddle import op, program

_random = np.random.default_rng(0)


class Case(NamedTuple):
    operator: object
    inputs: dict
    outputs: str

    def program(self):
        """Paddle refuses sizes that it cannot check, so the inputs declare theirs."""
        made = program([self.operator], self.inputs, outputs=self.outputs)
        for variable in made.blocks[0].vars:
            if variable.name in self.inputs:
                variable.type.lod_tensor.tensor.dims[:] = self.inputs[variable.name].shape
        return made.SerializeToString()


def case(op_type, slots, outputs="Out", **attributes):
    """A slot holds an array or a list, and a lone array is X. `outputs` may map slots to counts."""
    slots = slots if isinstance(slots, dict) else {"X": slots}
    lists = {slot: x if isinstance(x, list) else [x] for slot, x in slots.items()}
    named = {slot: {f"{slot}{n}": x for n, x in enumerate(xs)} for slot, xs in lists.items()}
    counts = dict.fromkeys(outputs.split(), 1) if isinstance(outputs, str) else outputs
    results = {
        slot: " ".join(f"{slot}_{n}" for n in range(count)) for slot, count in counts.items()
    }
    fetched = " ".join(names for slot, names in results.items() if slot not in _SIDE_OUTPUTS)
    operator = op(
        op_type, {slot: " ".join(xs) for slot, xs in named.items()}, results, **attributes
    )
    return Case(operator, {name: x for xs in named.values() for name, x in xs.items()}, fetched)


def normal(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


_SIDE_OUTPUTS = ("XShape", "Mean", "Variance", "MidOut", "Reserve", "DropoutState")
X, IMAGE, WHOLE = 2 * normal(2, 3, 4), normal(2, 4, 5, 7), ints(7, -7, 6, -6, 0, 1)
POSITIVE, SIGNS = abs(X) + 0.1, np.int32([[2], [-3]])
SHAPED, NORMED = "Out XShape", "Y Mean Variance"


def _elementwise():
    for name in ("exp", "erf", "abs", "floor", "sin", "cos", "square", "silu", "swish", "mish"):
        yield case(name, X)
    for name in ("log", "sqrt", "rsqrt"):
        yield case(name, POSITIVE)
    yield case("swish", X, beta=2.0)
    yield case("gelu", X)
    yield case("gelu", X, approximate=True)
    yield case("pow", POSITIVE, factor=1.5)
    yield case("clip", X, min=-1.0, max=0.5)
    yield case("clip", {"X": WHOLE, "Min": ints(-2)}, min=0.0, max=3.0)
    yield case("prelu", {"X": IMAGE, "Alpha": normal(4)}, mode="channel")
    yield case("prelu", {"X": IMAGE, "Alpha": normal(1)}, mode="all")
    yield case("scale", WHOLE, scale=2.0, bias=1.0)
    yield case("scale", WHOLE.astype(np.int64), scale=2.5, bias=1.5, bias_after_scale=False)
    for name in ("sub", "div", "pow", "max", "min", "mod"):
        yield case(f"elementwise_{name}", {"X": POSITIVE, "Y": normal(4)})
        yield case(f"elementwise_{name}", {"X": POSITIVE, "Y": normal(3)}, axis=1)
        yield case(f"elementwise_{name}", {"X": abs(normal(2, 3)), "Y": X}, axis=0)
    for name in ("sub", "div", "max", "mod", "floordiv"):
        yield case(f"elementwise_{name}", {"X": np.tile(WHOLE, (2, 1)), "Y": SIGNS})
    yield case("elementwise_floordiv", {"X": X, "Y": normal(4)})
    for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
        yield case(name, {"X": WHOLE, "Y": ints(1)})
    for name in ("logical_and", "logical_or"):
        yield case(name, {"X": X > 0, "Y": X < 1})
    yield case("logical_not", X > 0)
    yield case("sum", {"X": [X, POSITIVE, X]})
    yield case("where", {"Condition": X > 1, "X": X, "Y": POSITIVE})


def _values():
    yield case("assign", X)
    for code in (0, 2, 3, 6):
        yield case("cast", X, in_dtype=5, out_dtype=code)
    yield case("fill_constant", {}, shape=[2, 3], dtype=5, value=1.5)
    yield case("fill_constant", {}, shape=[], dtype=3, str_value=str(2**40 + 1))
    yield case("fill_constant", {}, shape=[1], dtype=5, str_value="-inf")
    yield case("fill_constant", {}, shape=[1], dtype=2, str_value="3.0")
    yield case("fill_constant", {}, shape=[2], dtype=0, value=1.0)
    yield case("fill_constant", {"ShapeTensor": ints(2, 1)}, dtype=6, str_value="0.1")
    yield case("fill_constant", {"ShapeTensorList": [ints(3), ints(2)]}, shape=[-1, 2], dtype=5)
    yield case("fill_constant", {"ValueTensor": normal(1)}, shape=[2, 2], dtype=5)
    batch = {"shape": [5, -1], "input_dim_idx": 1, "output_dim_idx": 1}
    yield case("fill_constant_batch_size_like", {"Input": X}, dtype=5, value=2.0, **batch)
    yield case("fill_any_like", WHOLE, value=2.0)
    yield case("fill_any_like", WHOLE, value=2.5, dtype=5)
    yield case("fill_zeros_like", X)
    yield case("assign_value", {}, shape=[2, 1], dtype=5, fp32_values=[1.5, 2.0])
    yield case("assign_value", {}, shape=[2], dtype=2, int32_values=[1, 2])
    yield case("range", {"Start": ints(7), "End": ints(-1), "Step": ints(-3)})


def _reductions():
    for name in ("sum", "mean", "prod", "max", "min", "any", "all"):
        x = X > 0 if name in ("any", "all") else X
        yield case(f"reduce_{name}", x, dim=[0, -1])
        yield case(f"reduce_{name}", x, dim=[1], keep_dim=True)
        yield case(f"reduce_{name}", x, dim=[0], reduce_all=True)
    yield case("reduce_sum", WHOLE, dim=[])
    yield case("reduce_sum", X > 0, dim=[1])
    yield case("reduce_sum", WHOLE, dim=[0], in_dtype=2, out_dtype=5)
    yield case("mean", X)
    for name in ("arg_max", "arg_min"):
        yield case(name, X.round(), axis=-1)
        yield case(name, X, axis=1, keepdims=True, dtype=2)
        yield case(name, X, axis=0, flatten=True)
        yield case(name, X, axis=0, flatten=True, keepdims=True)
    yield case("top_k_v2", X, "Out Indices", k=2, axis=1, largest=False)
    yield case("top_k", {"X": X, "K": ints(3)}, "Out Indices")


def _shapes():
    thin = normal(2, 1, 3, 1)
    yield case("reshape", X, shape=[0, -1])
    yield case("reshape2", {"X": X, "Shape": ints(4, -1)}, SHAPED, shape=[6, 4])
    yield case("transpose", X, axis=[2, 0, 1])
    yield case("flatten2", X, SHAPED, axis=2)
    for axes in ([1], [-1, 1], [0, 1], [2]):
        yield case("squeeze2", thin, SHAPED, axes=axes)
    for axes in ([0], [-1], [2, 0], [1, 1], [-1, -3]):
        yield case("unsqueeze2", X, SHAPED, axes=axes)
    yield case("unsqueeze2", {"X": X, "AxesTensor": ints(2, 0)}, SHAPED)
    yield case("unsqueeze2", {"X": X, "AxesTensorList": [ints(-1), ints(1)]}, SHAPED)
    yield case("stack", {"X": [X, POSITIVE]}, "Y", axis=-1)
    yield case("split", X, {"Out": 2}, axis=2, num=2)
    yield case("split", X, {"Out": 2}, axis=1, sections=[1, 2])
    yield case("split", X, {"Out": 3}, axis=2, sections=[1, -1, 1], num=0)
    sections = {"X": X, "SectionsTensorList": [ints(-1), ints(1)]}
    yield case("split", sections, {"Out": 2}, axis=2, sections=[-1, -1])
    yield case("expand_v2", thin, shape=[2, -1, 2, -1, 3])
    yield case("gather", {"X": X, "Index": ints(2, 0)}, axis=1)
    yield case("shuffle_channel", IMAGE, group=2)
    bounds = {"Input": X, "StartsTensor": ints(1, -3), "EndsTensorList": [ints(9), ints(-1)]}
    yield case("slice", bounds, axes=[1, 2], starts=[-1, -1], ends=[-1, -1], infer_flags=[-1, -1])
    last = {"Input": X, "StartsTensorList": [ints(-1)], "EndsTensorList": [ints(0)]}
    yield case("slice", last, axes=[1], starts=[-1], ends=[-1], infer_flags=[-1], decrease_axis=[1])


def _norms():
    yield case("layer_norm", {"X": X, "Scale": normal(12), "Bias": normal(12)}, NORMED)
    yield case("layer_norm", {"X": X, "Scale": normal(4)}, NORMED, begin_norm_axis=2, epsilon=1e-3)
    yield case("layer_norm", {"X": X, "Bias": normal(4)}, NORMED, begin_norm_axis=2)
    yield case("layer_norm", X, NORMED)
    yield case("group_norm", {"X": IMAGE, "Scale": normal(4), "Bias": normal(4)}, NORMED, groups=2)
    yield case("lrn", IMAGE, "Out MidOut", n=3, alpha=0.1)


def _recurrences():
    for mode, gates, layers, ways in (
        ("LSTM", 4, 2, 2),
        ("GRU", 3, 2, 1),
        ("RNN_TANH", 1, 1, 2),
        ("RNN_RELU", 1, 1, 1),
    ):
        widths = [4] * ways + [2 * ways] * ways * (layers - 1)
        weights = [normal(2 * gates, n) for width in widths for n in (width, 2)]
        weights += [normal(2 * gates) for _ in weights]
        states = [normal(layers * ways, 3, 2) for _ in range(1 + (mode == "LSTM"))]
        slots = {"Input": X, "PreState": states, "WeightList": weights}
        outputs = {"Out": 1, "State": len(states), "Reserve": 1, "DropoutState": 1}
        how = {"num_layers": layers, "is_bidirec": ways == 2, "input_size": 4, "hidden_size": 2}
        for lengths in ([], [ints(2, 1, 2)]):
            given = slots | {"SequenceLength": lengths}
            yield case("rnn", given, outputs, mode=mode, is_test=True, **how)


def _resizings():
    small = IMAGE[:1, :1]
    for method in ("nearest", "bilinear"):
        for corners, mode in ((True, 1), (False, 0), (False, 1)):
            how = {"interp_method": method, "align_corners": corners, "align_mode": mode}
            old, new = f"{method}_interp", f"{method}_interp_v2"
            yield case(old, small, scale=1.5, **how)
            yield case(old, {"X": small, "OutSize": ints(3, 9)}, out_h=4, out_w=4, **how)
            yield case(new, small, scale=[1.5, 0.6], **how)
            yield case(new, small, scale=[1.1, 2.0], **how)
            yield case(new, small, out_h=1, out_w=10, **how)
            yield case(new, {"X": small, "Scale": np.float32([1.7])}, **how)
            yield case(new, {"X": small, "SizeTensor": [ints(8), ints(4)]}, **how)


def _detectors():
    sizes, head = np.int32([[90, 120], [64, 50]]), {"anchors": [10, 13, 16, 30], "class_num": 3}
    for channels, how in (
        (16, {}),
        (16, {"clip_bbox": False, "scale_x_y": 1.2, "downsample_ratio": 8}),
        (18, {"iou_aware": True, "iou_aware_factor": 0.4}),
    ):
        slots = {"X": normal(2, channels, 3, 4), "ImgSize": sizes}
        yield case("yolo_box", slots, "Boxes Scores", conf_thresh=0.4, **head, **how)
    near = 4 * abs(normal(3, 30, 2))
    boxes = np.concatenate([near, near + 3 * normal(3, 30, 2) + 3], axis=2)
    scores = abs(normal(3, 4, 30)).round(1) * np.float32([[[1]], [[0]], [[1]]])
    usual = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    for how in (
        {},
        {"nms_top_k": 8, "keep_top_k": 5, "background_label": 1},
        {"nms_top_k": 99, "keep_top_k": 999, "normalized": False},
        {"nms_threshold": 0.7, "nms_eta": 0.8},
        {"score_threshold": 9.0},
    ):
        slots = {"BBoxes": boxes, "Scores": scores}
        yield case("multiclass_nms", slots, **usual | how)
        yield case("multiclass_nms3", slots, "Out Index NmsRoisNum", **usual | how)
    yield case("multiclass_nms2", slots, "Out Index", **usual)
    yield case("multiclass_nms", slots | {"BBoxes": 50 * boxes}, normalized=False, **usual)


_FAMILIES = (
    _elementwise,
    _values,
    _reductions,
    _shapes,
    _norms,
    _resizings,
    _detectors,
    _recurrences,
)
CASES = {
    f"{family.__name__[1:]}-{n}-{each.operator.type}": each
    for family in _FAMILIES
    for n, each in enumerate(family())
}
