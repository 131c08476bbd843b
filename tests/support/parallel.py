"""Nets for data-parallel tests. Each maker takes the size of a batch, and gives net and init."""

import functools

import numpy as np

import blobnet
from blobnet import brew, model_helper, optimizer
from blobnet._caffe2.initializers import Initializer
from support.models import write_dataset


def write_rows():
    """There are 23, so batches wrap round, and no number of ranks divides them."""
    rng = np.random.default_rng(0)
    x, ids = rng.normal(size=(23, 3)).astype("f4"), rng.integers(0, 9, (23, 2))
    write_dataset("rows", [x, ids, rng.integers(0, 2, 23, "i4")])


def classifier(batch, build, *, sparse=False, decay=0, **options):
    made = model_helper.ModelHelper()
    x, ids, label = brew.db_input(made, ["x", "ids", "label"], batch, "rows", "minidb")
    hidden = brew.fc(made, x, "hidden", 3, 4)
    if sparse:
        table = made.create_param("table", [9, 4], Initializer("GaussianFill"))
        hidden = made.Add([hidden, made.ReduceSum(made.Gather([table, ids]), axes=[1], keepdims=0)])
    made.SoftmaxWithLoss([brew.fc(made, made.Tanh(hidden), "out", 4, 2), label], ["p", "loss"])
    made.AddGradientOperators(["loss"])
    if decay:
        optimizer.add_weight_decay(made, decay)
    getattr(optimizer, build)(made, 0.1, **options)
    return made.net, made.param_init_net


def by_hand(batch):
    """It has a frozen random layer, a gradient of its input, and noise in its update."""
    net, init = blobnet.Net(), blobnet.Net()
    frozen = init.Scale(init.GaussianFill([], shape=[3, 3]), "frozen", scale=0.5)
    init.GaussianFill([], "out_w", shape=[2, 3])
    init.Const(np.random.default_rng(0).normal(size=2), "out_b")
    one, rate = init.Const([1.0], "one"), init.Const([-0.1], "rate")
    reader = init.CreateDB([], "reader", db="rows", db_type="minidb")
    x, _, label = net.TensorProtosDBInput(reader, ["x", "ids", "label"], batch_size=batch)
    scores = net.FC([net.MatMul([x, frozen]), "out_w", "out_b"])
    net.SoftmaxWithLoss([scores, label], ["p", "loss"])
    gradients = net.AddGradientOperators(["loss"])
    net.Abs(gradients["x"], "saliency")
    noise = net.GaussianFill([], "noise", shape=[2], std=0.1)
    net.WeightedSum(["out_w", one, gradients["out_w"], rate], "out_w")
    net.WeightedSum(["out_b", one, gradients["out_b"], rate, noise, rate], "out_b")
    return net, init


MAKERS = {
    "by hand": by_hand,
    **{
        f"{build} {options}": functools.partial(classifier, build=build, **options)
        for build, options in [
            ("build_sgd", {"momentum": 0.9, "decay": 0.1, "max_gradient_norm": 0.1}),
            ("build_adam", {}),
            ("build_sgd", {"sparse": True, "max_gradient_norm": 0.1}),
            ("build_sgd", {"sparse": True, "momentum": 0.9}),
            ("build_adam", {"sparse": True}),
            ("build_adagrad", {"sparse": True}),
            ("build_adagrad", {"sparse": True, "rowWise": True}),
        ]
    },
}


def fed_nets():
    """Fits `w` to what is fed as "batch", and adds its losses up in "total"."""
    net, init = blobnet.Net(), blobnet.Net()
    init.GaussianFill([], "w", shape=[1, 1])
    init.ConstantFill([], "total", shape=[])
    init.ConstantFill([], "iter", shape=[1], value=0)
    net.Iter("iter", "iter")
    net.AveragedLoss(net.SquaredL2Distance(["w", "batch"]), "loss")
    net.Add(["total", "loss"], "total")
    gradient = net.AddGradientOperators(["loss"])["w"]
    net.WeightedSum(["w", init.Const([1.0], "one"), gradient, init.Const([-0.1], "rate")], "w")
    return net, init


def parallel(net, init):
    blobnet.data_parallel(net, init)
    return net, init


def parameters(workspace):
    names = [name for name in ("hidden_w", "table", "out_w", "out_b") if name in workspace]
    return np.concatenate([workspace[name].ravel() for name in names]).tolist()
