"""The forward nets of which `tools/record-caffe2.py` has Caffe2 make training nets, and those."""

import collections
import dataclasses
import functools
import itertools
from pathlib import Path

import numpy as np

import blobnet
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import operators
from support.examples import all_examples, below, example, normal, spaced, uniform

TABLE, IDS, LENGTHS = normal(6, 3), below(6, 5), np.int32([2, 0, 3])
BAGS = {"ids": IDS, "lengths": LENGTHS}
IMAGES = {"x": normal(2, 4, 3, 2), "gamma": normal(4), "beta": normal(4)}
TIED = {"a": np.float32([1, 2, 3]), "b": np.float32([1, 3, 2]), "c": np.float32([0, 3, 3])}

# Caffe2 lacks these arguments, and would pass over them in silence.
OUR_ARGUMENTS = {
    *("align_corners", "approximate", "ceil_mode", "largest", "noop_with_empty_axes", "share_ties"),
}

# Forms for which Caffe2 builds another backward pass than for any of the examples.
MORE_EXAMPLES = [
    example("SparseLengthsWeightedSum", {"table": TABLE, "weights": normal(5), **BAGS}),
    example("SparseToDense", {"ids": IDS, "x": normal(5, 3), "like": TABLE}),
    example("UnsortedSegmentSum", {"x": normal(5, 2, 3), "ids": IDS}),
    example("Gather", {"x": TABLE, "ids": IDS}, dense_gradient=True),
    example("Gather", {"x": normal(2, 3, 6), "ids": IDS}, axis=2),
    *[example(kind, TIED) for kind in ("Max", "Min")],
    *[example("Pow", {"a": uniform(2, 3)}, exponent=power) for power in (0.0, 1.0, 2.0, -0.5)],
    example("Pow", {"a": uniform(2, 3), "b": normal(2, 3)}),
    example("Pow", {"a": uniform(2, 3), "b": normal(3)}, broadcast=1),
    example("Pow", {"a": uniform(2, 3), "b": normal(1)}, broadcast=1),
    example("Pow", {"a": uniform(2, 3, 4), "b": normal(3)}, broadcast=1, axis=1),
    example("Pow", {"a": uniform(2, 3, 4, 2), "b": normal(3)}, broadcast=1, axis_str="C"),
    example("Slice", {"x": normal(3, 4)}, starts=[0, 1], ends=[-1, 3]),
    example("Slice", {"x": normal(3, 4)}, starts=[0, 0], ends=[-1, -1]),
    example("Tile", {"x": normal(2, 3), "tiles": np.int32([3])}, axis=1),
    example("LayerNorm", {"x": normal(1, 4)}, "y mean std", epsilon=0.1),
    example("GroupNorm", IMAGES, "y mean inverse_std", group=2),
    example("InstanceNorm", IMAGES, "y mean inverse_std", epsilon=0.1),
    example("Clip", {"x": spaced(3, 4)}, min=-0.2, max=0.3),
    example("HardSigmoid", {"x": normal(3, 4, scale=3)}, beta=0.3),
    example("LRN", {"x": normal(2, 2, 3, 6)}, size=3, alpha=0.5, beta=0.6, order="NHWC"),
    example("PRelu", {"x": spaced(2, 3, 2, 2), "slope": uniform(1)}),
    example("WeightedSum", {"a": normal(2, 3), "p": normal(1), "b": normal(2, 3), "q": normal(1)}),
    example("WeightedSum", {"a": normal(2, 3), "p": normal(1)}, grad_on_w=True),
    example("SoftmaxWithLoss", {"x": normal(5, 4), "n": below(4, 5)}, "p loss", only_loss=True),
    example("SoftmaxWithLoss", {"x": normal(1, 4), "n": below(4, 1)}, "p loss"),
]


def _table_read_twice():
    net, rng = blobnet.Net(), np.random.default_rng(0)
    bags = net.SparseLengthsSum(["table", "ids", "lengths"], "bags")
    net.Add([bags, net.Gather(["table", "more_ids"], "rows")], "y")
    ids = {"ids": IDS(rng), "more_ids": np.int32([1, 1, 4])}
    return net, {"table": TABLE(rng), "lengths": LENGTHS, **ids}


def _is_comparable(found):
    is_test = found.arguments.get("is_test")
    return not (
        OUR_ARGUMENTS & found.arguments.keys()
        or (found.type == "Dropout" and not is_test)
        # Caffe2's gradients of these are not those of its forward operators.
        or (found.type == "SpatialBN" and is_test)
        or (found.type == "Mul" and found.outputs == ["a"])
        or (found.type == "LRN" and found.arguments["size"] % 2 == 0)
    )


def _and_in_place(found):
    """Give an example, and then the same with its result written over each input that may be."""
    yield found
    inputs = list(found.inputs)
    if found.type == "Mul" and len({x.shape for x in found.build()[1].values()}) > 1:
        # To broadcast, Caffe2's MulGradient first clears its result, which in place is `dy`.
        return
    for name in inputs[:2] if found.outputs[0] not in inputs else ():
        if operators[found.type].allows_in_place(inputs, 0, name):
            yield dataclasses.replace(found, outputs=[name, *found.outputs[1:]])


def all_cases():
    """Give, by the name of each case, its net and its inputs."""
    cases = {"table_read_twice": _table_read_twice()}
    counts = collections.defaultdict(itertools.count)
    differentiated = [found for found in all_examples() if found.differentiate and not found.setup]
    for original in filter(_is_comparable, differentiated + MORE_EXAMPLES):
        for found in _and_in_place(original):
            net, workspace = found.build()
            inputs = {name: workspace[name] for name in found.inputs}
            cases[f"{found.type}_{next(counts[found.type])}"] = net, inputs
    return cases


@functools.cache
def recorded_cases():
    """Give, by name, each net that Caffe2 made, the blobs that it was given, and its gradients."""
    blobs, nets = collections.defaultdict(dict), {}
    with np.load(Path(__file__).parents[1] / "data/caffe2/training_nets.npz") as arrays:
        for key, array in arrays.items():
            case, part, *name = key.split("/")
            if name:
                blobs[case, part][name[0]] = array
            else:
                nets[case] = NetDef.FromString(array.tobytes())
    return {
        case: (net, blobs[case, "given"], blobs[case, "expected"]) for case, net in nets.items()
    }
