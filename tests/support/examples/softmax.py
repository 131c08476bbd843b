import numpy as np

from support.examples import below, example, normal, uniform

_HARD = {"x": normal(5, 4), "labels": below(4, 5)}
_SOFT = {"x": normal(2, 2), "labels": np.float32([[0.25, 0.75], [1, 0]]), "w": uniform(2)}

EXAMPLES = [
    example("Softmax", {"x": normal(2, 3, 4)}, grad="x"),
    example("Softmax", {"x": normal(2, 3, 4)}, grad="x", axis=-1),
    *(
        example(name, {"x": normal(2, 3, 4)}, grad="x", axis=axis)
        for name in ("AxisSoftmax", "LogSoftmax")
        for axis in (1, -1)
    ),
    example("Hardmax", {"x": normal(2, 3, 4)}, axis=1),
    example("SoftmaxWithLoss", _HARD, "p loss", grad="x", scale=0.5),
    example("SoftmaxWithLoss", _HARD, "p mean", grad="x"),
    example("SoftmaxWithLoss", _HARD, "p _loss", grad="x"),
    example("SoftmaxWithLoss", {**_HARD, "w": uniform(5)}, "p loss", grad="x"),
    example("SoftmaxWithLoss", _SOFT, "p loss", grad="x", label_prob=1, average_by_batch_size=1),
]
