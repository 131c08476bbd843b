from support.examples import example, normal, uniform

_OPERANDS = [
    ({"a": normal(2, 3), "b": uniform(2, 3)}, "y", {}),
    ({"a": normal(2, 3), "b": uniform(3)}, "a", {}),
    ({"a": normal(4, 1, 3), "b": uniform(2, 1)}, "y", {}),
    ({"a": normal(), "b": uniform()}, "y", {}),
    ({"a": normal(2, 3, 4), "b": uniform(3)}, "y", {"broadcast": True, "axis": 1}),
]
_TERMS = {"a": normal(2, 3), "p": normal(1), "b": normal(2, 3), "q": normal()}

EXAMPLES = [
    *[
        example(kind, inputs, output, grad="a b", **arguments)
        for kind in ("Add", "Sub", "Mul", "Div")
        for inputs, output, arguments in _OPERANDS
    ],
    example("Sum", {"a": normal(2, 3), "b": normal(2, 3), "c": normal(2, 3)}, grad="a b c"),
    example("Scale", {"x": normal(2, 3)}, grad="x", scale=-0.5),
    example("WeightedSum", _TERMS, "a", grad="a b"),
    example("WeightedSum", _TERMS, grad="a p b q", grad_on_w=True),
]
