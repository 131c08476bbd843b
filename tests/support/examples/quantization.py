import numpy as np

from support.examples import below, example, normal, uniform

EXAMPLES = [
    example("Quantize", {"x": normal(2, 3, scale=90), "scale": uniform(), "zero": np.int8(3)}),
    example("Quantize", {"x": normal(2, 3), "scale": uniform(3), "zero": np.uint8([1, 2, 3])}),
    example("DynamicQuantize", {"x": normal(2, 3)}, "y scale zero"),
    example(
        "ConvInteger",
        {"x": below(256, 2, 4, 5, 5, dtype=np.uint8), "w": below(99, 6, 2, 3, 3, dtype=np.int8)}
        | {"x_zero": below(256, dtype=np.uint8), "w_zero": below(9, 6, dtype=np.int8)},
        kernel=3,
        pad=1,
        group=2,
    ),
]
