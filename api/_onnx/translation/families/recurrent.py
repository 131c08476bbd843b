"""RNN, GRU and LSTM."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import FLOATS, translates
from blobnet.base.errors import Error
from blobnet.ops.recurrent.layers import activations_of

_RECURRENT_WEIGHTS, _LENGTHS = 2, 4
# The inputs that begin with the batch when `layout` is 1: the sequences, and the first states.
_BATCHED = (0, 5, 6)


def _declare(op_type: str) -> None:
    @translates(op_type, takes=FLOATS)
    def recur(
        net: Builder,
        *inputs: str | None,
        hidden_size: int | None = None,
        layout: Literal[0, 1] = 0,
        direction: Literal["forward", "reverse", "bidirectional"],
        activations: Sequence[str] | None = None,
        activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None,
        clip: float | None = None,
        linear_before_reset: int | None = None,
        input_forget: int | None = None,
    ) -> Sequence[str]:
        shape = net.shape(inputs[_RECURRENT_WEIGHTS] or "")
        if hidden_size is not None and shape and shape[-1] not in (None, hidden_size):
            raise Error(f"its hidden_size is {hidden_size}, but its weights are for {shape[-1]}")
        arguments: dict[str, Any] = {
            "direction": direction,
            "hidden_size": hidden_size,
            "activations": activations,
            "activation_alpha": activation_alpha,
            "activation_beta": activation_beta,
            "clip": clip,
            "linear_before_reset": linear_before_reset,
            "input_forget": input_forget,
        }
        arguments = {name: value for name, value in arguments.items() if value is not None}
        activations_of(op_type, arguments)

        def turned(value: str, *axes: int) -> str:
            return net.add("Transpose", value, axes=axes) if layout else value

        def operand(position: int, value: str | None) -> str:
            if value is None:
                return net.constant([], np.int32 if position == _LENGTHS else np.float32)
            return turned(value, 1, 0, 2) if position in _BATCHED else value

        operands = [operand(*pair) for pair in enumerate(inputs)]
        y, *last = net.add_many(op_type, 3 if op_type == "LSTM" else 2, *operands, **arguments)
        return [turned(y, 2, 0, 1, 3), *(turned(state, 1, 0, 2) for state in last)]


for _name in ("RNN", "GRU", "LSTM"):
    _declare(_name)
