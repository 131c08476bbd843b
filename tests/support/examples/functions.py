import numpy as np

import blobnet
from support.examples import example, normal


def function_of(parameters, results, *ops):
    net = blobnet.Net()
    net.AddExternalInput(*parameters.split())
    for op_type, inputs, output in ops:
        net.add(op_type, inputs.split(), output)
    net.Proto().external_output.extend(results.split())
    return net.Proto()


EXAMPLES = [
    example(
        "Cond",
        {"go": np.array(False), "x": normal(3), "w": normal(3), "unused": normal(2)},
        grad="x w unused",
        inferred=False,
        then_net=function_of("", "c"),
        else_net=function_of("", "y", ("Mul", "a b", "y")),
        captured=["a", "b", "c"],
    ),
    example(
        "Loop",
        {"most": np.array(9), "go": np.array(True), "h": normal(2), "x": normal(3, 2)}
        | {"none": np.zeros((0, 2), np.float32), "w": normal(2), "on": np.array(True)},
        "last all",
        grad="h x w",
        inferred=False,
        body=function_of("n h x", "on next h", ("Mul", "h w", "m"), ("Add", "m x", "next")),
        carried=1,
        scanned=1,
        captured=["w", "on"],
    ),
]
