"""Trains a net on handwritten digits, gets killed halfway, resumes, and loses nothing."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rich.progress import Progress

import blobnet
from blobnet import caffe2_pb2, core, utils

STEPS, EVERY, KILLED_AT = 2000, 250, 1111
LAYERS = {"hidden": (64, 64), "scores": (10, 64)}


def write_dataset(folder: Path) -> None:
    """Put four fifths of the digits in a db, and hold out the rest."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    pixels, labels = (pixels[order] / 16).astype(np.float32), labels[order].astype(np.int32)
    held_out = len(labels) // 5
    blobnet.save(folder / "held_out.minidb", {"x": pixels[:held_out], "label": labels[:held_out]})

    db = core.C.create_db("minidb", folder / "digits.minidb", core.C.Mode.new)
    transaction = db.new_transaction()
    for number in range(held_out, len(labels)):
        tensors = map(utils.NumpyArrayToCaffe2Tensor, (pixels[number], labels[number, ...]))
        transaction.put(str(number), caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())
    transaction.commit()


def add_model(net: blobnet.Net) -> None:
    hidden = net.FC(["x", "hidden_w", "hidden_b"], "hidden").Relu([], "hidden")
    scores = net.FC([hidden, "scores_w", "scores_b"], "scores")
    net.SoftmaxWithLoss([scores, "label"], ["probabilities", "loss"])


def training_nets(dataset: Path) -> tuple[blobnet.Net, blobnet.Net]:
    init, net = blobnet.Net("init"), blobnet.Net("train")
    reader = init.CreateDB([], "reader", db=dataset, db_type="minidb")
    net.TensorProtosDBInput(reader, ["x", "label"], batch_size=32)
    add_model(net)
    gradients = net.AddGradientOperators(["loss"])

    step = init.ConstantFill([], "step", shape=[1], value=0)
    rate = net.LearningRate(net.Iter(step, step), "rate", base_lr=-0.003, policy="fixed")
    for layer, shape in LAYERS.items():
        w = init.XavierFill([], f"{layer}_w", shape=shape)
        b = init.ConstantFill([], f"{layer}_b", shape=shape[:1])
        for parameter in (w, b):
            moments = [init.ConstantFill(parameter, parameter + end) for end in ("_m", "_v")]
            state = [parameter, *moments]
            net.Adam([*state, gradients[parameter], rate, step], state)
    return net, init


def train(folder: Path, killed_at: int | None = None) -> blobnet.Workspace:
    """Start or resume: it is the same call."""
    ws = blobnet.Workspace(seed=0)
    with blobnet.Checkpointer(folder / "run", every=EVERY, keep=3) as run, Progress() as progress:
        saved = run.steps()
        print(f"Resuming from step {saved[-1]}." if saved else "Starting afresh.", flush=True)
        bar = progress.add_task("Training", total=STEPS)

        def after_step(step: int) -> None:
            progress.update(bar, completed=step)
            if step % EVERY == 0:
                print(f"  step {step:4}  loss {ws['loss']:.4f}  checkpoint", flush=True)
            if step == killed_at:
                progress.stop()
                os.kill(os.getpid(), signal.SIGKILL)

        net, init = training_nets(folder / "digits.minidb")
        return blobnet.train(
            net, init, until=STEPS, checkpoint=run, workspace=ws, after_step=after_step
        )


def accuracy(trained: blobnet.Workspace, held_out: Path) -> float:
    net = blobnet.Net("test")
    add_model(net)
    net.Accuracy(["probabilities", "label"], "accuracy")
    blobnet.load(held_out, into=trained)
    trained.run(net)
    return float(trained["accuracy"])


def main(folder: Path) -> None:
    write_dataset(folder)
    subprocess.run([sys.executable, __file__, folder], check=False)
    print(f"Killed at step {KILLED_AT}, leaving", *sorted(p.name for p in folder.glob("run/step*")))
    resumed = train(folder)

    unbroken = blobnet.Workspace(seed=0)
    blobnet.train(*training_nets(folder / "digits.minidb"), until=STEPS, workspace=unbroken)
    same = all(np.array_equal(resumed[f"{n}_w"], unbroken[f"{n}_w"]) for n in LAYERS)
    print(f"The weights {'equal' if same else 'DIFFER from'} those of a run that was never killed.")
    score = accuracy(resumed, folder / "held_out.minidb")
    print(f"Accuracy on held-out digits: {score:.1%}")
    sys.exit(0 if same and score >= 0.95 else 1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]), KILLED_AT)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
