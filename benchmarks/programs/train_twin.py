"""A step of an example, or of its twin: `train_twin.py blobnet|torch char_gpt|char_lstm`."""

import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
from serving import serve

ROOT, LETTERS, RATE = Path(__file__).parents[2], 65, 3e-3
system, name = sys.argv[1:]
is_gpt = name == "char_gpt"
example = runpy.run_path(
    f"{ROOT}/{'benchmarks/twins' if system == 'torch' else 'examples'}/{name}.py"
)
model = example["GPT" if is_gpt else "Reader"](LETTERS)
# Each letter is one to three places after the last, so the loss can fall to log(3).
text = np.random.default_rng(0).integers(1, 4, 100_000).cumsum() % LETTERS
batches = itertools.cycle([example["batch"](text, number) for number in range(64)])


def with_blobnet():
    import blobnet
    from blobnet import nn

    optimizer = nn.AdamW(RATE, weight_decay=0.1 * is_gpt, clip=1 if is_gpt else None)
    net, init = nn.build(model, optimizer, loss=model(nn.Input("ids", ("batch", "length"), int)))
    ws = blobnet.Workspace(seed=0)
    ws.run(init)

    def step():
        ws["ids"] = next(batches)
        ws.run(net)
        return float(ws["loss"])

    return step


def with_torch():
    import torch

    groups = [
        {"params": [x for x in model.parameters() if (x.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in [(True, 0.1 * is_gpt), (False, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, RATE, fused=True)

    def step():
        optimizer.zero_grad()
        (loss := model(next(batches))).backward()
        if is_gpt:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return loss.item()

    return step


one_step = globals()["with_" + system]()
serve(one_step, lambda: [one_step() for _ in range(150)])
