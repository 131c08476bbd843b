import numpy as np

from support.examples import example, normal, spaced, uniform

_APART = {"a": spaced(2, 3), "b": np.zeros((2, 3), np.float32), "c": np.float32([[-1, 0.1, 1]] * 2)}
_BOUNDED = {"x": spaced(3, 4), "low": np.float32(-0.2), "high": np.float32([0.3])}
_DIVIDED = {"a": np.float32([[-2.5], [4.3]]), "b": np.float32([1, -2, 3])}

EXAMPLES = [
    *[
        example(kind, {"x": uniform(2, 3)}, output, grad="x")
        for kind in ("Exp", "Log", "Expm1", "Log1p", "Sqr", "Sqrt", "Negative")
        for output in "xy"
    ],
    *[
        example(kind, {"x": uniform(2, 3, low=-0.8, high=0.8)}, grad="x")
        for kind in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh")
    ],
    example("Acosh", {"x": uniform(2, 3, low=1.2)}, grad="x"),
    *[
        example(kind, {"x": np.float32([-1.3, 0.2, 2.7])}, grad="x")
        for kind in ("Sign", "Floor", "Ceil", "Round")
    ],
    *[example("Mod", _DIVIDED, grad="a b", fmod=fmod) for fmod in (False, True)],
    example("Clip", _BOUNDED, grad="x low high"),
    example("Clip", _BOUNDED, "x", grad="x low high", inclusive=True),
    example("Max", {"a": spaced(2, 1), "b": np.float32([0, 1, -1])}, grad="a b", share_ties=True),
    example(
        "KeepWhereEqual",
        {"x": normal(3), "a": np.float32([[1], [2]]), "b": np.float32([1, 2, 1])},
        grad="x",
    ),
    example("Abs", {"x": spaced(2, 3)}, grad="x"),
    example("Clip", {"x": spaced(3, 4)}, grad="x", min=-0.2, max=0.3),
    example("Clip", {"x": spaced(3, 4)}, "x", grad="x", min=0.0),
    example("Pow", {"a": uniform(2, 3)}, grad="a", exponent=-0.5),
    example("Pow", {"a": uniform(2, 3), "b": normal(2, 3)}, grad="a b"),
    example("Pow", {"a": uniform(2, 3), "b": normal(2)}, grad="a b", broadcast=True, axis=0),
    example("Max", _APART, grad="a b c"),
    example("Min", _APART, "a", grad="a b c"),
]
