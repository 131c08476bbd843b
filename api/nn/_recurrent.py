"""LSTM and GRU. Each layer is one operator, whatever the length of its sequences."""

from typing import Any, ClassVar

import numpy as np

from blobnet.nn._functions import dropout
from blobnet.nn._leaves import weight
from blobnet.nn._modules import Module
from blobnet.nn._nodes import Training, refusal
from blobnet.nn._numpy.shapes import concatenate, stack
from blobnet.nn._values import Value, as_value, call_many


class _Recurrent(Module):
    _op_type: ClassVar[str]
    # Where each of the operator's gates lies among PyTorch's.
    _gates: ClassVar[list[int]]
    _arguments: ClassVar[dict[str, bool]] = {}

    def __init__(
        self,
        inputs: int,
        hidden: int,
        layers: int = 1,
        *,
        bidirectional: bool = False,
        dropout: float = 0.0,
    ) -> None:
        self._hidden, self._layers, self._rate = hidden, layers, dropout
        self._ways = ["", "_reverse"][: 1 + bidirectional]
        for layer in range(layers):
            width = hidden * len(self._ways) if layer else inputs
            shapes = {"weight_ih": [width], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
            for way in self._ways:
                for name, rest in shapes.items():
                    made = weight(len(self._gates) * hidden, *rest, fan_in=hidden)
                    setattr(self, f"{name}_l{layer}{way}", made)

    def _run(self, x: Value, firsts: list[Value], lengths: Value | None) -> list[Value]:
        width, ways = vars(self)["weight_ih_l0"].shape[1], len(self._ways)
        if x.ndim != 3 or x.shape[2] != width:
            raise refusal(self._op_type, f"it needs the axes (batch, steps, {width})", x)
        if any(each.shape != (self._layers * ways, x.shape[0], self._hidden) for each in firsts):
            reason = f"a state has the axes ({self._layers * ways}, batch, {self._hidden})"
            raise refusal(self._op_type, reason, x, *firsts)
        how: dict[str, Any] = {"hidden_size": self._hidden, **self._arguments}
        how["direction"] = "bidirectional" if ways == 2 else "forward"
        counts = as_value([] if lengths is None else lengths, np.int32)
        x, lasts = x.swapaxes(0, 1), []
        for layer in range(self._layers):
            w, r, *biases = (self._stacked(f"{kind}_{side}_l{layer}") for kind, side in _WEIGHTS)
            own = (each[layer * ways : (layer + 1) * ways] for each in firsts)
            inputs = (
                dropout(x, self._rate * bool(layer)),
                w,
                r,
                concatenate(biases, 1),
                counts,
                *own,
            )
            y, *last = call_many(self._op_type, 2 + (self._op_type == "LSTM"), *inputs, **how)
            # The further output is the trace, from which the gradient starts.
            y._node.training = Training(self._op_type, how, len(last) + 2)
            x = y.squeeze(1) if ways == 1 else y.swapaxes(1, 2).flatten(2)
            lasts.append(last)
        return [x.swapaxes(0, 1), *map(concatenate, zip(*lasts, strict=True))]

    def _stacked(self, name: str) -> Value:
        rows = np.arange(len(self._gates) * self._hidden).reshape(-1, self._hidden)[self._gates]
        return stack([getattr(self, name + way)[rows.ravel()] for way in self._ways])


_WEIGHTS = [(kind, side) for kind in ("weight", "bias") for side in ("ih", "hh")]


class LSTM(_Recurrent):
    """A long short-term memory network, like PyTorch's `LSTM` with `batch_first=True`.

    Its parameters have PyTorch's names, such as `weight_ih_l0`.

    Args:
        inputs: The number of input features.
        hidden: The number of features in the hidden state.
        layers: The number of stacked layers.
        bidirectional: Also run backward in time, and concatenate the two directions' outputs.
        dropout: The dropout rate between layers, in training.
    """

    _op_type, _gates = "LSTM", [0, 3, 1, 2]

    def forward(
        self, x: Value, state: tuple[Value, Value] | None = None, lengths: Value | None = None
    ) -> tuple[Value, tuple[Value, Value]]:
        """Run over a batch of sequences.

        Args:
            x: A value of shape `(batch, steps, inputs)`.
            state: The initial `(hidden, cell)`, each of shape
                `(layers * directions, batch, hidden)`. By default, zeros.
            lengths: Each sequence's length. Past it, the outputs are zeros and the state stays as
                it is.

        Returns:
            Every step's output, of shape `(batch, steps, directions * hidden)`, and the final
            `(hidden, cell)`.
        """
        y, hidden, cell = self._run(x, list(state or ()), lengths)
        return y, (hidden, cell)


class GRU(_Recurrent):
    """A gated recurrent unit network, like PyTorch's `GRU` with `batch_first=True`.

    `inputs`, `hidden`, `layers`, `bidirectional` and `dropout` are as for `LSTM`.
    """

    _op_type, _gates = "GRU", [1, 0, 2]
    _arguments: ClassVar[dict[str, bool]] = {"linear_before_reset": True}

    def forward(
        self, x: Value, state: Value | None = None, lengths: Value | None = None
    ) -> tuple[Value, Value]:
        """Run over a batch of sequences.

        Args:
            x: A value of shape `(batch, steps, inputs)`.
            state: The initial state, of shape `(layers * directions, batch, hidden)`. By default,
                zeros.
            lengths: Each sequence's length. Past it, the outputs are zeros and the state stays as
                it is.

        Returns:
            Every step's output, of shape `(batch, steps, directions * hidden)`, and the final
            state.
        """
        y, hidden = self._run(x, [] if state is None else [state], lengths)
        return y, hidden
