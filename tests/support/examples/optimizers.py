import numpy as np

from support.examples import below, example, normal, uniform

W, SQUARES = normal(5, 3), uniform(5, 3)
LR, N = np.float32([0.1]), np.int64([3])
SLICE = {"ids": below(5, 4), "g": normal(4, 3), "lr": LR}

EXAMPLES = [
    example("Iter", {"n": N}, "n"),
    example("Iter", {}, "n"),
    example("LearningRate", {"n": N}, base_lr=0.1, policy="step", stepsize=2, gamma=0.5),
    example("MomentumSGD", {"g": W, "m": W, "lr": LR}, "step m2", momentum=0.9),
    example("MomentumSGDUpdate", {"g": W, "m": W, "lr": LR, "w": W}, "g m w", momentum=0.9),
    example("Adam", {"w": W, "m": W, "v": SQUARES, "g": W, "lr": LR, "n": N}, "w m v"),
    example("AdamW", {"w": W, "m": W, "v": SQUARES, "g": W, "lr": LR, "n": N}, "w m v"),
    example("Adam", {"w": W, "m": W, "v": SQUARES, "g": W, "lr": LR, "n": N}, "w2 m2 v2 step"),
    example("Adagrad", {"w": W, "h": SQUARES, "g": W, "lr": LR}, "w h rate update"),
    example("Adagrad", {"w": W, "h": below(3, 5, 3), "g": W, "lr": LR}, "w h"),
    example("Lars", {"w": W, "g": W, "decay": LR, "trust": LR, "most": LR}, lr_min=0.0),
    example("RmsProp", {"g": W, "ms": SQUARES, "m": W, "lr": LR}, "g ms m", momentum=0.5),
    example("SparseAdagrad", {"w": W, "h": SQUARES, **SLICE}, "w h"),
    example("RowWiseSparseAdagrad", {"w": W, "h": uniform(5), **SLICE}, "w h"),
    example("SparseAdam", {"w": W, "m": W, "v": SQUARES, **SLICE, "n": N}, "w2 m2 v2 step"),
    example(
        "SparseMomentumSGDUpdate",
        {"g": normal(4, 3), "m": W, "lr": LR, "w": W, "ids": below(5, 4)},
        "g m w",
        momentum=0.9,
    ),
]
