"""RNN, GRU and LSTM, whose inputs and arguments are ONNX's own."""

from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error

_RECURRENT_WEIGHTS, _LENGTHS = 2, 4


@exports("RNN", "GRU", "LSTM")
def recur(graph: Builder, *inputs: Value, op_type: str, **how: Any) -> list[Value]:
    inputs[0].require_rank(3)
    if (hidden := how.pop("hidden_size", inputs[_RECURRENT_WEIGHTS].fixed_size(-1))) is None:
        raise Error("the size of its state cannot be worked out. Give it `hidden_size`")
    given = [None if x.has_shape and x.shape == (0,) else x for x in inputs]
    given = [x.cast(np.int32) if x and n == _LENGTHS else x for n, x in enumerate(given)]
    attributes = {name: int(x) if isinstance(x, bool) else x for name, x in how.items() if x}
    count = 3 if op_type == "LSTM" else 2
    return graph.add_many(op_type, count, *given, hidden_size=hidden, **attributes)
