"""One training step, as a Caffe2 script: `train_with_caffe2.py blobnet|caffe2 PROBLEM`."""

import itertools
import sys

import numpy as np
import problems
from serving import serve


def classifier(model, problem):
    from caffe2.python import brew, optimizer

    x = model.StopGradient("data", "data")
    if problem == "lenet":
        for name, channels, filters in [("conv1", 1, 20), ("conv2", 20, 50)]:
            x = brew.conv(model, x, name, channels, filters, kernel=5)
            x = brew.max_pool(model, x, name + "_pooled", kernel=2, stride=2)
    sizes = [800, 500, 10] if problem == "lenet" else problems.MLPS[problem][0]
    for n in range(1, len(sizes)):
        x = brew.fc(model, brew.relu(model, x, x) if n > 1 else x, f"fc{n}", sizes[n - 1], sizes[n])
    model.SoftmaxWithLoss([x, "label"], ["probabilities", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_adam(model, problems.RATE)
    return [dict(zip(("data", "label"), problems.batch(problem)))]  # noqa: B905


def embeddings(model):
    from caffe2.python import optimizer
    from caffe2.python.modeling.initializers import Initializer

    table = model.create_param("table", [1_000_000, 64], Initializer("ConstantFill", value=0.01))
    bags = model.SparseLengthsSum([table, "ids", "lengths"], "bags")
    model.AveragedLoss(model.SquaredL2Distance([bags, model.StopGradient("goal", "goal")]), "loss")
    model.AddGradientOperators(["loss"])
    optimizer.build_adagrad(model, 0.001)
    rng = np.random.RandomState(0)
    rest = {
        "lengths": np.full(2048, 40, "i4"),
        "goal": rng.standard_normal((2048, 64)).astype("f4"),
    }
    # Other rows each time, or they would all be in the cache.
    return [{"ids": rng.randint(0, 1_000_000, 2048 * 40), **rest} for _ in range(16)]


def prepare(problem):
    """Give the model, created in the workspace, and a function that feeds and runs one step."""
    from caffe2.python import model_helper, workspace

    model = model_helper.ModelHelper(problem)
    batches = embeddings(model) if problem == "sparse" else classifier(model, problem)
    workspace.RunNetOnce(model.param_init_net)
    for name in model.weights:
        workspace.FeedBlob(name, problems.weights(workspace.FetchBlob(name).shape))
    for name, value in batches[0].items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(model.net)
    name, later = model.net.Name(), itertools.cycle(batches)

    def step():
        if len(batches) > 1:
            workspace.FeedBlob("ids", next(later)["ids"])
        workspace.RunNet(name)
        return workspace.FetchBlob("loss")

    return model, step


if __name__ == "__main__":
    if sys.argv[1] == "blobnet":
        import blobnet

        blobnet.alias_caffe2()
    _, one_step = prepare(sys.argv[2])
    serve(one_step, lambda: [one_step() for _ in range(5)])
