from support.examples import below, example, normal, uniform

_BINARY = {"x": normal(2, 3, 4), "targets": uniform(2, 3, 4, low=0, high=1)}

EXAMPLES = [
    example("LabelCrossEntropy", {"p": uniform(4, 3), "labels": below(3, 4)}, grad="p"),
    *[
        example("MakeTwoClass", {"p": uniform(*shape, low=0, high=1)}, grad="p")
        for shape in [(4, 1), ()]
    ],
    example("Accuracy", {"scores": normal(6, 3), "labels": below(3, 6)}, top_k=2),
    *[
        example("SigmoidCrossEntropyWithLogits", _BINARY, grad="x", **variant)
        for variant in ({}, {"log_D_trick": True}, {"unjoined_lr_loss": True})
    ],
    *[
        example("SquaredL2Distance", {"a": normal(*shape), "b": normal(*shape)}, grad="a b")
        for shape in [(4, 3, 2), (4,), ()]
    ],
    example("AveragedLoss", {"x": normal(2, 3)}, grad="x"),
]
