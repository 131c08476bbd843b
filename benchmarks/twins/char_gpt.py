"""The GPT of examples/char_gpt.py, in PyTorch.

Usage: python char_gpt.py TEXT CHECKPOINT STEPS
"""

import math
import os
import sys

import numpy as np
import torch
from torch import nn

BATCH, LENGTH, WIDTH, HEADS, LAYERS, HELD_OUT = 16, 64, 64, 4, 2, 10_000


class Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norm, self.drop = nn.LayerNorm(WIDTH), nn.Dropout(dropout)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, dropout, batch_first=True)
        wide, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), wide, nn.GELU(), narrow)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y, mask = self.norm(x), nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        x = x + self.drop(self.attention(y, y, y, None, False, mask, is_causal=True)[0])
        return x + self.drop(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, letters: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(letters, WIDTH), nn.Embedding(LENGTH, WIDTH)
        blocks = [Block(dropout) for _ in range(LAYERS)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, letters))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.letters(ids[:, :-1]) + self.places.weight[: ids.shape[1] - 1]
        return nn.functional.cross_entropy(self.body(x).flatten(0, 1), ids[:, 1:].ravel())


def batch(text: np.ndarray, step: int) -> torch.Tensor:
    starts = np.random.default_rng(step).integers(len(text) - LENGTH, size=(BATCH, 1))
    return torch.from_numpy(text[starts + np.arange(LENGTH + 1)])


def train(model: GPT, text: np.ndarray, path: str, steps: int, every: int = 50) -> None:
    groups = [{"params": [x], "weight_decay": 0.1 * (x.ndim > 1)} for x in model.parameters()]
    optimizer, done = torch.optim.AdamW(groups), 0
    if os.path.exists(path):
        done, weights, moments, random = torch.load(path)
        model.load_state_dict(weights), optimizer.load_state_dict(moments)
        torch.set_rng_state(random)
    for step in range(done + 1, steps + 1):
        cosine = 3e-4 + 2.7e-3 * (1 + math.cos(math.pi * (step - 21) / (steps - 20))) / 2
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * step / 20 if step <= 20 else cosine
        optimizer.zero_grad()
        (loss := model.train()(batch(text[:-HELD_OUT], step))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        if step % every == 0:
            held_out = model.eval()(batch(text[-HELD_OUT:], 0))
            print(f"step {step}  loss {loss:.6f}  held out {held_out:.6f}", flush=True)
            state = model.state_dict(), optimizer.state_dict(), torch.get_rng_state()
            torch.save((step, *state), path)


if __name__ == "__main__":
    letters, text = np.unique(np.fromfile(sys.argv[1], np.uint8), return_inverse=True)
    train(GPT(len(letters)), text, sys.argv[2], int(sys.argv[3]))
