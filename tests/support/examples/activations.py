from support.examples import example, spaced, uniform

EXAMPLES = [
    *[
        example(kind, {"x": spaced(3, 4)}, output, grad="x")
        for kind in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu")
        for output in "xy"
    ],
    *[example("LeakyRelu", {"x": spaced(6)}, grad="x", alpha=alpha) for alpha in (0.3, 0, -0.5)],
    example("Elu", {"x": spaced(6)}, grad="x", alpha=0.5),
    example("PRelu", {"x": spaced(2, 3, 2, 2), "slope": uniform(3)}, grad="x slope"),
    example("PRelu", {"x": spaced(2, 3, 2, 2), "slope": uniform(1)}, "x", grad="x slope"),
    example("PRelu", {"x": spaced(2, 2, 2, 3), "slope": uniform(3)}, grad="x slope", order="NHWC"),
]
