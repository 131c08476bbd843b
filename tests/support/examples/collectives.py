from support.examples import example, normal

TWO = {"a": normal(2, 3), "b": normal(4)}

EXAMPLES = [
    example("Allreduce", TWO, "y z", grad="a b", mean=True),
    example("Broadcast", TWO, "y z", grad="a b"),
    example("Allgather", {"x": normal(2, 3)}, grad="x", inferred=False),
    example("Barrier", {}, ""),
    example("SplitRandomStream", {}, ""),
]
