import numpy as np

from support.examples import example, normal, spaced, uniform

_APART = {"a": spaced(2, 3), "b": np.zeros((2, 3), np.float32), "c": np.float32([[-1, 0.1, 1]] * 2)}

EXAMPLES = [
    *[
        example(kind, {"x": uniform(2, 3)}, output, grad="x")
        for kind in ("Exp", "Log", "Sqr", "Sqrt", "Negative")
        for output in "xy"
    ],
    example("Abs", {"x": spaced(2, 3)}, grad="x"),
    example("Clip", {"x": spaced(3, 4)}, grad="x", min=-0.2, max=0.3),
    example("Clip", {"x": spaced(3, 4)}, "x", grad="x", min=0.0),
    example("Pow", {"a": uniform(2, 3)}, grad="a", exponent=-0.5),
    example("Pow", {"a": uniform(2, 3), "b": normal(2, 3)}, grad="a b"),
    example("Pow", {"a": uniform(2, 3), "b": normal(2)}, grad="a b", broadcast=True, axis=0),
    example("Max", _APART, grad="a b c"),
    example("Min", _APART, "a", grad="a b c"),
]
