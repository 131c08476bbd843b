from support.examples import example, normal, uniform

CUBE = {"x": normal(2, 3, 4)}
TRAINING = "y mean var _batch_mean _inverse_std"


def batch_norm(shape, channels, outputs, **arguments):
    vectors = {"scale": uniform, "bias": normal, "mean": normal, "var": uniform}
    inputs = {"x": normal(*shape), **{name: draw(channels) for name, draw in vectors.items()}}
    return example("SpatialBN", inputs, outputs, grad="x scale bias", **arguments)


def grouped(op_type, shape, size, **arguments):
    inputs = {"x": normal(*shape), "gamma": normal(size), "beta": normal(size)}
    return example(op_type, inputs, grad="x gamma beta", **arguments)


EXAMPLES = [
    batch_norm((3, 2, 3, 3), 2, TRAINING, is_test=False),
    batch_norm((3, 2, 4), 4, TRAINING, is_test=False, order="NHWC"),
    batch_norm((3, 2, 4), 2, TRAINING.replace("y", "x"), is_test=False),
    batch_norm((2, 3, 4), 3, "y", is_test=True, epsilon=0.1),
    batch_norm((4, 3), 3, "x", is_test=True),
    example("LayerNorm", CUBE, "y _mean _std", grad="x"),
    example(
        "LayerNorm",
        {**CUBE, "gamma": normal(4), "beta": normal(4)},
        "y _mean _std",
        grad="x gamma beta",
        axis=-1,
        elementwise_affine=True,
    ),
    example("RMSNorm", CUBE, grad="x", axis=1),
    example("RMSNorm", {**CUBE, "gamma": normal(4)}, grad="x gamma"),
    grouped("GroupNorm", (2, 6, 3), 6, group=2),
    grouped("GroupNorm", (2, 6, 3), 3, group=3),
    grouped("GroupNorm", (3, 8), 8, group=2),
    grouped("InstanceNorm", (2, 3, 2, 3), 3),
    example("LRN", {"x": normal(2, 7, 3, 2)}, "y _scale", grad="x", size=5, alpha=0.5, beta=0.75),
    example("LRN", {"x": normal(2, 2, 6)}, grad="x", size=4, alpha=0.5, beta=0.6, order="NHWC"),
    example("Dropout", CUBE, "y mask", grad="x", is_test=False, ratio=0.25),
    example("Dropout", CUBE, "x mask", grad="x", is_test=False),
    example("Dropout", CUBE, "y mask", grad="x", is_test=True),
]
