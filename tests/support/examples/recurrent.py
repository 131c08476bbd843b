import numpy as np

from support.examples import example, normal


def layer(op_type, gates, **arguments):
    inputs = {
        "x": normal(4, 3, 2),
        "w": normal(2, gates * 5, 2, scale=0.5),
        "r": normal(2, gates * 5, 5, scale=0.5),
        "b": normal(2, gates * 10, scale=0.5),
        "lengths": np.int32([4, 0, 2]),
        "h": normal(2, 3, 5),
    }
    if op_type == "LSTM":
        inputs |= {"c": normal(2, 3, 5), "peepholes": normal(2, 15, scale=0.5)}
    outputs = "y last_h last_c" if op_type == "LSTM" else "y last_h"
    grad = " ".join(name for name in inputs if name != "lengths")
    return example(op_type, inputs, outputs, grad=grad, direction="bidirectional", **arguments)


EXAMPLES = [
    layer("RNN", 1),
    layer("GRU", 3),
    layer("GRU", 3, linear_before_reset=True),
    layer("LSTM", 4),
    layer("LSTM", 4, input_forget=True),
]
