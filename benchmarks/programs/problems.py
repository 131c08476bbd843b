"""The data and first weights of each training problem, alike for every contestant."""

import numpy as np

MLPS = {"small": ([64, 64, 10], 32), "large": ([784, 1024, 1024, 10], 256)}
RATE = 1e-4


def weights(shape):
    spread = (2 / np.prod(shape[1:])) ** 0.5
    return (np.random.RandomState(shape[0]).standard_normal(shape) * spread).astype("f4")


def batch(problem):
    rng = np.random.RandomState(0)
    shape = (64, 1, 28, 28) if problem == "lenet" else (MLPS[problem][1], MLPS[problem][0][0])
    return rng.standard_normal(shape).astype("f4"), rng.randint(0, 10, shape[0]).astype("i4")
