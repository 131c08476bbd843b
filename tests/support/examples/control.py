import numpy as np

import blobnet
from support.examples import Example, example, normal
from support.examples.functions import function_of


def net_of(op_type, inputs, outputs, **arguments):
    net = blobnet.Net()
    net.add(op_type, inputs, outputs, **arguments)
    return net.Proto()


def counting(op_type):
    return example(op_type, {"c": None}, setup=lambda net: net.CreateCounter([], "c", init_count=2))


def multiply(inputs, outputs):
    outputs[0].feed(inputs[0].data * inputs[1].data)


def multiply_gradient(inputs, outputs):
    a, b, _, above = (tensor.data for tensor in inputs)
    outputs[0].feed(above * b)
    outputs[1].feed(above * a)


class PythonExample(Example):
    """`net.Python` takes the functions first, and the blobs in a second call."""

    def build(self, seed=0):
        rng, net = np.random.default_rng(seed), blobnet.Net()
        net.Python(**self.arguments)(list(self.inputs), self.outputs)
        return net, blobnet.Workspace({name: make(rng) for name, make in self.inputs.items()})


EXAMPLES = [
    example("CreateMutex", {}),
    example(
        "AtomicIter", {"m": None, "n": np.array([3])}, "n", setup=lambda n: n.CreateMutex([], "m")
    ),
    example("CreateCounter", {}, init_count=2),
    *map(counting, ["CountDown", "CountUp", "ResetCounter", "CheckCounterDone", "RetrieveCount"]),
    example(
        "If",
        {"go": np.array(True), "x": normal(3)},
        grad="x",
        inferred=False,
        then_net=net_of("Tanh", "x", "y"),
    ),
    example(
        "While",
        {"go": np.array(True), "x": normal(3)},
        "y go",
        grad="x",
        inferred=False,
        loop_net=function_of(
            "", "", ("Tanh", "x", "y"), ("Not", "go", "stop"), ("Copy", "stop", "go")
        ),
    ),
    example("CreateScope", {}),
    example(
        "Do",
        {"x": normal(3), "scope": None},
        "y scope",
        grad="x",
        inferred=False,
        setup=lambda net: net.CreateScope([], "scope"),
        net=net_of("Copy", "a", "b"),
        inner_blobs=["a", "b"],
        outer_blobs_idx=[0, 1],
    ),
    PythonExample(
        **vars(
            example(
                "Python",
                {"a": normal(2, 3), "b": normal(2, 3)},
                grad="a b",
                inferred=False,
                f=multiply,
                grad_f=multiply_gradient,
            )
        )
    ),
]
