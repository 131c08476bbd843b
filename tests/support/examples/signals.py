import numpy as np

from support.examples import example, normal

REAL, COMPLEX = {"x": normal(2, 6, 1)}, {"x": normal(3, 4, 2)}
SIZES = {"bands": np.int64(4), "length": np.int64(32), "rate": np.int64(8000)}

EXAMPLES = [
    example("DFT", REAL, grad="x"),
    example("DFT", REAL, grad="x", onesided=True, length=9),
    example("DFT", COMPLEX | {"axis": np.int64(0), "length": np.int64(2)}, grad="x"),
    example("DFT", COMPLEX, grad="x", inverse=True),
    example("DFT", COMPLEX, grad="x", inverse=True, onesided=True),
    example("DFT", COMPLEX, grad="x", inverse=True, onesided=True, length=5),
    example("Frame", REAL | {"length": np.int64(3), "step": np.int64(2)}, grad="x"),
    example(
        "MelWeightMatrix", SIZES | {"low": np.float32(0), "high": np.float32(4000)}, inferred=False
    ),
]
