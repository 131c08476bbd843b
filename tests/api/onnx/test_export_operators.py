"""Every operator's examples give the same answers in ONNX Runtime, or it is refused for a cause."""

import pytest

from blobnet._onnx.export.rules import NO_RULE, reason_against
from blobnet.runtime.schemas.schema import own_operators
from support.examples import all_examples
from support.exports import assert_same_answers, session_of

# Besides those of backward passes, whose names end in "Gradient".
NOT_EXPORTED = {
    "training": "",
}
RANDOM = {"Dropout", "GaussianFill", "UniformFill", "UniformIntFill"}
# Their examples hold less than a model must. They have tests of their own.
NESTING = {"CreateScope", "Do", "If", "While"}
EXAMPLES = [
    example
    for example in all_examples()
    if not reason_against(own_operators[example.type]) and example.type not in RANDOM | NESTING
]


def test_each_operator_is_exported_or_is_known_not_to_be():
    reasons = {name: reason_against(own_operators[name]) for name in own_operators}
    assert not [name for name, reason in reasons.items() if reason == NO_RULE]
    refused = {name for name, why in reasons.items() if why and not name.endswith("Gradient")}
    assert refused == {name for names in NOT_EXPORTED.values() for name in names.split()}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.type)
def test_example_gives_the_same_answers(example):
    net, workspace = example.build()
    arrays = {name: workspace[name] for name in example.inputs}
    outputs = example.outputs
    # The first input alone is fed, or all are; and their sizes are fixed, or free.
    for count, free in (1, False), (1, True), (len(arrays), True):
        fed = [name for n, name in enumerate(arrays) if n < count or name in outputs]
        inputs = {name: arrays[name] for name in fed}
        weights = {name: x for name, x in arrays.items() if name not in fed}
        session = session_of(net, inputs, outputs, weights, free=free)
        assert_same_answers(session, net, inputs, outputs, weights)
