import numpy as np

import blobnet
from support.examples import Example, example, normal


class BetweenTensors(Example):
    """Only tensors can be fed and nudged, so `x` is cut up first, and a sequence is joined last."""

    def build(self, seed=0):
        rng, net = np.random.default_rng(seed), blobnet.Net()
        fed = {name: x(rng) if callable(x) else x for name, x in self.inputs.items()}
        value = net.SplitToSequence("x", axis=1)
        if self.type not in ("SplitToSequence", "ConcatFromSequence"):
            value = net.add(self.type, [value, *list(fed)[1:]])
        if self.type in ("SequenceAt", "SequenceLength", "OptionalHasElement"):
            net.Copy(value, "y")
        else:
            net.ConcatFromSequence(value, "y", **{"axis": 0} | self.arguments)
        return net, blobnet.Workspace(fed)


def between_tensors(op_type, grad="x", arguments=(), **others):
    inputs = {"x": normal(2, 3), **others}
    return BetweenTensors(
        **vars(example(op_type, inputs, grad=grad, inferred=False, **dict(arguments)))
    )


EXAMPLES = [
    *map(between_tensors, ["SplitToSequence", "SequenceErase", "CopyValue", "OptionalGetElement"]),
    between_tensors("ConcatFromSequence", arguments={"axis": -1, "new_axis": True}),
    between_tensors("SequenceAt", at=np.array(-2)),
    between_tensors("SequenceErase", at=np.array(1)),
    between_tensors("SequenceInsert", "x z", z=normal(4, 1), at=np.array(-2)),
    between_tensors("SequenceLength", ""),
    between_tensors("OptionalHasElement", ""),
    example("SequenceEmpty", {}),
    example("OptionalEmpty", {}),
]
