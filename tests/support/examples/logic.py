from support.examples import below, example, normal


def _flags(*shape):
    return below(2, *shape, dtype=bool)


EXAMPLES = [
    *[
        example(kind, {"a": below(3, 2, 1), "b": below(3, 4)})
        for kind in ("EQ", "NE", "LT", "LE", "GT", "GE")
    ],
    example("And", {"a": _flags(2, 3), "b": _flags(2, 3)}),
    example("Or", {"a": _flags(2, 3), "b": _flags(2)}, broadcast=True, axis=0),
    example("Not", {"x": _flags(5)}),
    example("Where", {"condition": _flags(2, 3), "a": normal(3), "b": normal(4, 1, 1)}, grad="a b"),
    example(
        "Where",
        {"condition": _flags(4), "a": normal(4, 3), "b": normal(4, 3)},
        grad="a b",
        broadcast_on_rows=True,
    ),
    *[
        example(f"Bitwise{kind}", {"a": below(9, 2, 1), "b": below(9, 3)})
        for kind in ("And", "Or", "Xor")
    ],
    example("BitShift", {"a": below(9, 2, 1), "b": below(9, 3)}, direction="LEFT"),
    example("BitCast", {"x": normal(2, 3)}, to="int32"),
]
