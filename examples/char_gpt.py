"""A small GPT that learns a text by the character. Run it again, and it goes on.

Usage: python char_gpt.py TEXT RUN STEPS
"""

import sys

import numpy as np

import blobnet
from blobnet import nn

BATCH, LENGTH, WIDTH, HEADS, LAYERS, HELD_OUT = 16, 64, 64, 4, 2, 10_000


class Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        self.norm, self.drop = nn.LayerNorm(WIDTH), nn.Dropout(dropout)
        self.attention = nn.Attention(WIDTH, HEADS, causal=True, dropout=dropout)
        wide, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), wide, nn.gelu, narrow)

    def forward(self, x: nn.Value) -> nn.Value:
        x = x + self.drop(self.attention(self.norm(x)))
        return x + self.drop(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, letters: int, dropout: float = 0.1) -> None:
        self.letters, self.places = nn.Embedding(letters, WIDTH), nn.Embedding(LENGTH, WIDTH)
        blocks = [Block(dropout) for _ in range(LAYERS)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, letters))

    def forward(self, ids: nn.Value) -> nn.Value:
        x = self.letters(ids[:, :-1]) + self.places.weight[: ids.shape[1] - 1]
        return nn.cross_entropy(self.body(x), ids[:, 1:])


def batch(text: np.ndarray, step: int) -> np.ndarray:
    starts = np.random.default_rng(step).integers(len(text) - LENGTH, size=(BATCH, 1))
    return text[starts + np.arange(LENGTH + 1)]


def train(model: GPT, text: np.ndarray, path: str, steps: int, every: int = 50) -> None:
    loss = model(nn.Input("ids", ("batch", "length"), int))
    optimizer = nn.AdamW(nn.cosine(3e-3, steps, warmup=20, final=3e-4), weight_decay=0.1, clip=1)
    net, init = nn.build(model, optimizer, loss=loss)
    test, ws = nn.build(model, loss=loss)[0], blobnet.Workspace(seed=0)

    def report(step: int) -> None:
        if step % every == 0:
            held_out = ws.evaluate(test, ids=batch(text[-HELD_OUT:], 0))["loss"]
            print(f"step {step}  loss {ws['loss']:.6f}  held out {held_out:.6f}", flush=True)

    with blobnet.Checkpointer(path, every=every, keep=2) as run:
        how = {"data": lambda step: batch(text[:-HELD_OUT], step), "after_step": report}
        blobnet.train(net, init, until=steps, checkpoint=run, workspace=ws, **how)


if __name__ == "__main__":
    letters, text = np.unique(np.fromfile(sys.argv[1], np.uint8), return_inverse=True)
    train(GPT(len(letters)), text, sys.argv[2], int(sys.argv[3]))
