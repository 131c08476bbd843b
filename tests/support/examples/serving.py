"""The operators that trained models need, and training does not."""

from support.examples import example, normal

EXAMPLES = [
    example("Affine", {"x": normal(2, 3)}, scale=2.0, shift=-1.0),
    example("HardSigmoid", {"x": normal(2, 3, scale=3)}, alpha=0.3),
    example("HardSwish", {"x": normal(2, 3, scale=3)}),
    example("Add", {"a": normal(3, 1), "b": normal(2, 1, 4, 5)}, grad="a b", align=True, axis=1),
    example(
        "MatMul", {"a": normal(2, 3, 4), "b": normal(4, 2, 3)}, grad="a b", axis_a=2, keep_axes=True
    ),
]
