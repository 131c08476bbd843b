from support.examples import example, normal

LAYER = {"x": normal(4, 5), "w": normal(3, 5), "b": normal(3)}

EXAMPLES = [
    example("FC", LAYER, grad="x w b"),
    example("FC", LAYER | {"x": normal(2, 3, 5)}, grad="x w b", axis=2),
    example("FCRelu", LAYER),
]
