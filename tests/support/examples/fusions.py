"""The operators that rewrite passes make."""

import numpy as np

from support.examples import example, normal, uniform

HEADS = {name: [0, 2, 1, 3] for name in ("q_axes", "k_axes", "v_axes", "out_axes")}
QKV = {"q": normal(2, 3, 2, 4), "k": normal(2, 5, 2, 4), "v": normal(2, 5, 2, 3)}
SHARED_KEYS = {"q": normal(2, 3, 4), "k": normal(1, 19, 4), "v": normal(19, 3)}
HIDDEN = np.float32([[0, 0, -1e4, 0, -1e4]])
CHAIN = "x0 x1 Mul Tanh x0 Sqr Sigmoid Sub 0.5 LeakyRelu Negative TanhGelu x1 Div"

EXAMPLES = [
    example("Attention", QKV, grad="q k v", scale=0.5, **HEADS),
    example("Attention", QKV | {"bias": normal(2, 1, 3, 5)}, grad="q k v bias", **HEADS),
    example("Attention", SHARED_KEYS | {"bias": normal(3, 1)}, grad="q k v", zero_nans=True),
    example(
        "Attention",
        QKV | {"hidden": HIDDEN, "bias": normal(5)},
        grad="q k v bias",
        overwrites=True,
        **HEADS,
    ),
    example("Elementwise", {"a": normal(2, 3), "b": uniform(3)}, formula=CHAIN.split()),
    example(
        "SizesOf",
        {"a": normal(2, 3), "b": normal(1)},
        formula=["1.0", "0.0", "|", "0.1", "4", "*", "-1", "+"],
        ranks=[2, 1],
        shape=[2],
    ),
    example("PackMatrix", {"w": normal(20, 3)}, transposed=True),
    example("PackedFC", {"x": normal(2, 3), "w": normal(2, 3, 16), "b": normal(20)}, relu=True),
    example("PackFilters", {"w": normal(2, 3, 3, 3)}),
    example(
        "PackedConv", {"x": normal(2, 3, 4, 5), "w": normal(16, 2, 3), "b": normal(2)}, pads=[1] * 4
    ),
    example(
        "ConvAdd",
        {"x": normal(1, 2, 4, 4), "w": normal(3, 2, 3, 3), "b": normal(3), "z": normal(1, 3, 2, 2)},
        kernel=3,
    ),
]
