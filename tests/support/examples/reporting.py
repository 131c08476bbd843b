from support.examples import example, normal

EXAMPLES = [
    example("Print", {"x": normal(2, 3)}, "", to_file=True),
    example("Summarize", {"x": normal(2, 3)}),
]
