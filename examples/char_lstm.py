"""An LSTM that learns a text by the character. Run it again, and it goes on.

Usage: python char_lstm.py TEXT RUN STEPS
"""

import sys

import numpy as np

import blobnet
from blobnet import nn

BATCH, LENGTH, WIDTH, HIDDEN = 16, 64, 32, 128


class Reader(nn.Module):
    def __init__(self, letters: int) -> None:
        self.letters, self.lstm = nn.Embedding(letters, WIDTH), nn.LSTM(WIDTH, HIDDEN)
        self.head = nn.Linear(HIDDEN, letters)

    def forward(self, ids: nn.Value) -> nn.Value:
        scores = self.head(self.lstm(self.letters(ids[:, :-1]))[0])
        return nn.cross_entropy(scores, ids[:, 1:])


def batch(text: np.ndarray, step: int) -> np.ndarray:
    starts = np.random.default_rng(step).integers(len(text) - LENGTH, size=(BATCH, 1))
    return text[starts + np.arange(LENGTH + 1)]


def train(model: Reader, text: np.ndarray, path: str, steps: int, every: int = 50) -> None:
    loss, ws = model(nn.Input("ids", ("batch", "length"), int)), blobnet.Workspace(seed=0)
    net, init = nn.build(model, nn.AdamW(3e-3, weight_decay=0), loss=loss)

    def report(step: int) -> None:
        if step % every == 0:
            print(f"step {step}  loss {ws['loss']:.6f}", flush=True)

    with blobnet.Checkpointer(path, every=every, keep=2) as run:
        how = {"data": lambda step: batch(text, step), "after_step": report}
        blobnet.train(net, init, until=steps, checkpoint=run, workspace=ws, **how)


if __name__ == "__main__":
    letters, text = np.unique(np.fromfile(sys.argv[1], np.uint8), return_inverse=True)
    train(Reader(len(letters)), text, sys.argv[2], int(sys.argv[3]))
