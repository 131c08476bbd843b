"""A script as Caffe2's users wrote them: trains a convolutional net, exports it, and predicts."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import blobnet

blobnet.alias_caffe2()

from caffe2.python import brew, model_helper, optimizer, workspace  # noqa: E402
from caffe2.python.predictor import mobile_exporter  # noqa: E402


def build(is_test: bool) -> model_helper.ModelHelper:
    model = model_helper.ModelHelper("digits", init_params=not is_test)
    x = brew.conv(model, "data", "conv1", dim_in=1, dim_out=16, kernel=3, pad=1)
    x = brew.spatial_bn(model, x, "norm1", 16, is_test=is_test)
    x = brew.max_pool(model, brew.relu(model, x, x), "pool1", kernel=2, stride=2)
    x = brew.conv(model, x, "conv2", dim_in=16, dim_out=32, kernel=3)
    x = brew.dropout(model, brew.relu(model, x, x), "dropped", ratio=0.2, is_test=is_test)
    brew.softmax(model, brew.fc(model, x, "scores", dim_in=32 * 2 * 2, dim_out=10), "softmax")
    return model


def main(folder: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    pictures = (pixels[order] / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    labels, held_out = labels[order].astype(np.int32), 360

    model = build(is_test=False)
    loss = model.AveragedLoss(model.LabelCrossEntropy(["softmax", "label"], "entropy"), "loss")
    model.AddGradientOperators([loss])
    adam = optimizer.build_adam(model, base_learning_rate=0.005)
    state = ["optimizer_iteration", *model.GetAllParams(), *adam.get_auxiliary_parameters().local]
    model.Checkpoint(state, [], db="step_%04d.minidb", db_type="minidb", every=200)

    workspace.ResetWorkspace(folder)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=["data", "label"])
    batches = blobnet.batches(len(labels) - held_out, 64, drop_last=True)
    for _ in range(600):
        rows = held_out + next(batches)
        workspace.FeedBlob("data", pictures[rows])
        workspace.FeedBlob("label", labels[rows])
        workspace.RunNet(model.net)
    print("Checkpoints:", *sorted(path.name for path in folder.iterdir()))

    deployed = build(is_test=True)
    init_net, predict_net = mobile_exporter.Export(workspace, deployed.net, deployed.GetAllParams())
    (folder / "init_net.pb").write_bytes(init_net.SerializeToString())
    (folder / "predict_net.pb").write_bytes(predict_net.SerializeToString())

    exported = [(folder / name).read_bytes() for name in ("init_net.pb", "predict_net.pb")]
    softmax = workspace.Predictor(*exported).run([pictures[:held_out]])[-1]
    print(f"Accuracy on held-out digits: {np.mean(softmax.argmax(1) == labels[:held_out]):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
