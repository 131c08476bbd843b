"""Example runs of every operator, which the property tests walk.

Each module here holds the `EXAMPLES` of one family of operators.
"""

import dataclasses
import importlib
import pkgutil
import zlib

import numpy as np

import blobnet


@dataclasses.dataclass
class Example:
    type: str
    inputs: dict
    outputs: list
    differentiate: list
    inferred: bool
    setup: object
    arguments: dict

    def build(self, seed=0):
        """Give a net of the one operator, and a workspace that holds its inputs."""
        rng = np.random.default_rng([zlib.crc32(self.type.encode()), seed])
        workspace, init, net = blobnet.Workspace(seed=seed), blobnet.Net(), blobnet.Net()
        for name, value in self.inputs.items():
            if value is not None:
                workspace[name] = value(rng) if callable(value) else value
        if self.setup:
            self.setup(init)
            workspace.run(init)
        getattr(net, self.type)(list(self.inputs), self.outputs, **self.arguments)
        return net, workspace


def example(op_type, inputs, outputs="y", *, grad="", inferred=True, setup=None, **arguments):
    """Describe one run of an operator. It runs in an empty current folder.

    `inputs` maps names to arrays, or to functions of a generator. One that is None is made by the
    operators that `setup(init_net)` adds. `grad` names the inputs to differentiate by. `inferred`
    is false only where an output's shape depends on values that inference cannot know.
    """
    return Example(op_type, inputs, outputs.split(), grad.split(), inferred, setup, arguments)


def normal(*shape, scale=1.0, dtype=np.float32):
    return lambda rng: np.asarray(rng.standard_normal(shape) * scale).astype(dtype)


def uniform(*shape, low=0.5, high=2.0):
    return lambda rng: np.asarray(rng.uniform(low, high, shape), np.float32)


def spaced(*shape):
    """Values far from zero and from each other, so that a finite difference crosses no kink."""
    size = int(np.prod(shape))
    return lambda rng: np.float32(0.1 * (rng.permutation(size) - size // 2 + 0.5)).reshape(shape)


def below(limit, *shape, dtype=np.int32):
    return lambda rng: np.asarray(rng.integers(0, limit, shape)).astype(dtype)


def all_examples():
    modules = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [found for name in modules for found in importlib.import_module(name).EXAMPLES]
