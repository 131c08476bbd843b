import numpy as np
import pytest

import blobnet
from support.examples.recurrent import EXAMPLES


def gradients(example, outputs, measured):
    _, workspace = example.build()
    net = blobnet.Net()
    getattr(net, example.type)(list(example.inputs), outputs, **example.arguments)
    loss = net.Sum([net.SumElements(net.Sqr(name)) for name in measured])
    found = net.AddGradientOperators([loss])
    for _ in range(3):
        workspace.run(net)
    return [workspace[found[name]] for name in example.differentiate]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.type)
def test_a_trace_changes_no_bit_of_the_gradients(example):
    plain = gradients(example, example.outputs, example.outputs)
    traced = gradients(example, [*example.outputs, "trace"], example.outputs)
    for ours, right in zip(traced, plain, strict=True):
        assert right.any()
        np.testing.assert_array_equal(ours, right)


def test_a_loss_that_reads_the_trace_is_refused():
    example = EXAMPLES[0]
    with pytest.raises(blobnet.Error, match="trace has no gradient"):
        gradients(example, [*example.outputs, "trace"], ["trace"])
