from support.examples import example, spaced

EXAMPLES = [
    example("Relu", {"x": spaced(3, 4)}, grad="x"),
]
