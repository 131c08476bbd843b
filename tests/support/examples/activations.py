import numpy as np

from support.examples import example, normal, spaced, uniform

EXAMPLES = [
    *[
        example(kind, {"x": spaced(3, 4)}, output, grad="x")
        for kind in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Softplus", "Erf", "Gelu")
        for output in "xy"
    ],
    *[example("LeakyRelu", {"x": spaced(6)}, grad="x", alpha=alpha) for alpha in (0.3, 0, -0.5)],
    example("Gelu", {"x": normal(3, 4, scale=2)}, grad="x", approximate="tanh"),
    example("Affine", {"x": normal(2, 3)}, grad="x", scale=2.0, shift=-1.0),
    example("HardSigmoid", {"x": np.float32([-4, -1, 0.5, 3])}, "x", grad="x", alpha=0.3),
    example("HardSwish", {"x": np.float32([-4, -2, 0, 1, 2.5, 5])}, "x", grad="x"),
    example("Elu", {"x": spaced(6)}, grad="x", alpha=0.5),
    example("PRelu", {"x": spaced(2, 3, 2, 2), "slope": uniform(3)}, grad="x slope"),
    example("PRelu", {"x": spaced(2, 3, 2, 2), "slope": uniform(1)}, "x", grad="x slope"),
    example("PRelu", {"x": spaced(2, 2, 2, 3), "slope": uniform(3)}, grad="x slope", order="NHWC"),
]
