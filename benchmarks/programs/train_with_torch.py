"""A compiled training step, and fused Adam: `train_with_torch.py PROBLEM`."""

import itertools
import sys

import problems
import torch
from serving import serve
from torch import nn

problem, layers = sys.argv[1], []
if problem == "lenet":
    layers = [
        nn.Conv2d(1, 20, 5),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.Flatten(),
    ]
for sizes in itertools.pairwise(
    [800, 500, 10] if problem == "lenet" else problems.MLPS[problem][0]
):
    layers += nn.Linear(*sizes), nn.ReLU(inplace=True)
model = nn.Sequential(*layers[:-1])
for parameter in model.parameters():
    is_bias = parameter.ndim == 1
    parameter.data[...] = 0 if is_bias else torch.from_numpy(problems.weights(parameter.shape))
optimizer = torch.optim.Adam(model.parameters(), problems.RATE, fused=True)
x, labels = map(torch.from_numpy, problems.batch(problem))
labels = labels.long()


@torch.compile
def loss_of(x, labels):
    return nn.functional.cross_entropy(model(x), labels)


def step():
    optimizer.zero_grad()
    loss = loss_of(x, labels)
    loss.backward()
    optimizer.step()
    return loss.item()


serve(step, lambda: [step() for _ in range(5)])
