from support.examples import example, normal

EXAMPLES = [example("Multinomial", {"logits": normal(2, 3)}, samples=4)]
