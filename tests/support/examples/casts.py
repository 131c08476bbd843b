import numpy as np

from support.examples import example, normal

EXAMPLES = [
    example("Constant", {}, data=np.int16([1, 2]).tobytes(), dtype="int16", shape=[2, 1]),
    example("Copy", {"x": normal(2, 3)}, grad="x"),
    example("CopyFromCPUInput", {"x": normal(2, 3)}, grad="x"),
    example("EnsureCPUOutput", {"x": normal(2, 3)}),
    example("StopGradient", {"x": normal(2, 3)}, "x"),
    example("Cast", {"x": normal(2, 3, scale=9)}, to="int64"),
    example("Cast", {"x": normal(2, 3, dtype=np.float64)}, grad="x", to=1, from_type=13),
]
