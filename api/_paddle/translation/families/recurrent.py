"""Stacks of recurrent layers."""

from typing import Any, Literal

import numpy as np

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import translates
from blobnet.base.errors import Error

# Our operator, where each of its gates lies among Paddle's, and its arguments.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": True}),
    "RNN_TANH": ("RNN", [0], {}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu", "Relu"]}),
}


@translates("rnn", slots="Input PreState* WeightList* SequenceLength?", output="Out State*")
def rnn(
    net: Builder,
    x: str,
    states: list[str],
    weights: list[str],
    lengths: str | None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "LSTM",
    num_layers: int = 1,
    is_bidirec: bool = False,
) -> list[str]:
    """`weights` has two matrices for each layer and direction, and then two biases for each."""
    (op_type, gates, how), ways = _CELLS[mode], 1 + is_bidirec
    if not 0 < len(weights) == 4 * ways * num_layers or len(states) != 1 + (mode == "LSTM"):
        raise Error("its weights or its first states are not those of its layers")

    def stacked(parts: list[str]) -> str:
        by_gate = (net.add_many("Split", len(gates), part, axis=0) for part in parts)
        ordered = (net.add("Concat", *(blocks[n] for n in gates), axis=0) for blocks in by_gate)
        return net.add("Concat", *ordered, axis=0, add_axis=True)

    direction, lasts = "bidirectional" if is_bidirec else "forward", []
    lengths = lengths or net.constant([], np.int32)
    for layer in range(num_layers):
        own, biases = (weights[2 * ways * n :][: 2 * ways] for n in (layer, num_layers + layer))
        w, r = stacked(own[::2]), stacked(own[1::2])
        b = net.add("Reshape", stacked(biases), shape=[ways, -1])
        rows = {"starts": [ways * layer], "ends": [ways * (layer + 1)]}
        inputs = x, w, r, b, lengths, *(net.add("SliceAxes", state, **rows) for state in states)
        y, *last = net.add_many(op_type, 1 + len(states), *inputs, direction=direction, **how)
        x = net.add("MergeAxes", net.add("Transpose", y, axes=[0, 2, 1, 3]), first=2, last=3)
        lasts.append(last)
    return [x, *(net.add("Concat", *each, axis=0) for each in zip(*lasts, strict=True))]
