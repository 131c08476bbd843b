"""A PyTorch loop that can be killed at any moment. Run it again, and it ends with the same bits.

python pytorch_loop.py RUN_FOLDER [STEP_AT_WHICH_TO_DIE]
"""

import hashlib
import os
import signal
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import blobnet

STEPS = 300


def train(folder: str, dies_at: int | None) -> nn.Module:
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    batches = blobnet.batches(len(x), 32, seed=0)
    state = {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "batches": batches,
        "dropout": torch.default_generator,
    }

    with blobnet.Checkpointer(folder, every=25, keep=2, preemptible=True) as run:
        found = run.restore(state)
        print(f"Resuming from step {found.step}." if found else "Starting afresh.", flush=True)
        for step in range(found.step + 1 if found else 1, STEPS + 1):
            rows = next(batches)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
            run.save(step, state, epoch=batches.epoch)
            if run.should_stop:
                sys.exit(f"Preempted at step {step}, which is saved.")
            if step == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
    return model


if __name__ == "__main__":
    trained = train(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else None)
    weights = nn.utils.parameters_to_vector(trained.parameters()).detach().numpy()
    print("Weights:", hashlib.sha256(weights).hexdigest())
