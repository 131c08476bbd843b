"""The LSTM of examples/char_lstm.py, in PyTorch.

Usage: python char_lstm.py TEXT CHECKPOINT STEPS
"""

import os
import sys

import numpy as np
import torch
from torch import nn

BATCH, LENGTH, WIDTH, HIDDEN = 16, 64, 32, 128


class Reader(nn.Module):
    def __init__(self, letters: int) -> None:
        super().__init__()
        self.letters = nn.Embedding(letters, WIDTH)
        self.lstm, self.head = nn.LSTM(WIDTH, HIDDEN, batch_first=True), nn.Linear(HIDDEN, letters)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        scores = self.head(self.lstm(self.letters(ids[:, :-1]))[0])
        return nn.functional.cross_entropy(scores.flatten(0, 1), ids[:, 1:].ravel())


def batch(text: np.ndarray, step: int) -> torch.Tensor:
    starts = np.random.default_rng(step).integers(len(text) - LENGTH, size=(BATCH, 1))
    return torch.from_numpy(text[starts + np.arange(LENGTH + 1)])


def train(model: Reader, text: np.ndarray, path: str, steps: int, every: int = 50) -> None:
    optimizer, done = torch.optim.Adam(model.parameters(), 3e-3), 0
    if os.path.exists(path):
        done, weights, moments = torch.load(path)
        model.load_state_dict(weights), optimizer.load_state_dict(moments)
    for step in range(done + 1, steps + 1):
        optimizer.zero_grad()
        (loss := model(batch(text, step))).backward()
        optimizer.step()
        if step % every == 0:
            print(f"step {step}  loss {loss:.6f}", flush=True)
            torch.save((step, model.state_dict(), optimizer.state_dict()), path)


if __name__ == "__main__":
    letters, text = np.unique(np.fromfile(sys.argv[1], np.uint8), return_inverse=True)
    train(Reader(len(letters)), text, sys.argv[2], int(sys.argv[3]))
