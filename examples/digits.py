"""Trains a net on handwritten digits, gets killed halfway, resumes, and loses nothing."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import blobnet
from blobnet import nn

STEPS, EVERY, KILLED_AT = 2000, 250, 1111

model = nn.Sequential(nn.Linear(64, 64), nn.relu, nn.Dropout(0.1), nn.Linear(64, 10))
x, label = nn.Input("x", ("batch", 64)), nn.Input("label", ("batch",), int)
scores = model(x / 16)
net, init = nn.build(model, nn.AdamW(3e-3), loss=nn.cross_entropy(scores, label))
test, _ = nn.build(model, accuracy=(scores.argmax(1) == label).mean())


def dataset() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Give four fifths of the digits to train on, and the rest."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    is_held_out = np.arange(len(labels)) % 5 == 0
    return tuple({"x": pixels[rows], "label": labels[rows]} for rows in (~is_held_out, is_held_out))


def train(path: Path, killed_at: int | None = None) -> blobnet.Workspace:
    """Start or resume: it is the same call."""
    ws = blobnet.Workspace(seed=0)

    def after_step(step: int) -> None:
        if step % EVERY == 0:
            print(f"  step {step:4}  loss {ws['loss']:.4f}  checkpoint", flush=True)
        if step == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)

    with blobnet.Checkpointer(path, every=EVERY, keep=3) as run:
        saved = run.steps()
        print(f"Resuming from step {saved[-1]}." if saved else "Starting afresh.", flush=True)
        return blobnet.train(
            net,
            init,
            until=STEPS,
            data=dataset()[0],
            batch_size=32,
            checkpoint=run,
            workspace=ws,
            after_step=after_step,
            # A bar that is killed would leave the terminal's cursor hidden.
            progress=killed_at is None,
        )


def main(folder: Path) -> None:
    subprocess.run([sys.executable, __file__, folder / "run"], check=False)
    print(f"Killed at step {KILLED_AT}, leaving", *sorted(p.name for p in folder.glob("run/step*")))
    resumed, unbroken = train(folder / "run"), blobnet.Workspace(seed=0)
    data, held_out = dataset()
    blobnet.train(net, init, until=STEPS, data=data, batch_size=32, workspace=unbroken)

    same = all(np.array_equal(resumed[name], unbroken[name]) for name in model.parameters())
    print(f"The weights {'equal' if same else 'DIFFER from'} those of a run that was never killed.")
    score = resumed.evaluate(test, **held_out)["accuracy"]
    print(f"Accuracy on held-out digits: {score:.1%}")
    sys.exit(0 if same and score >= 0.95 else 1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]), KILLED_AT)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
