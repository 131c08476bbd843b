"""Every operator's examples give the same answers in ONNX Runtime, or it is refused for a cause."""

import pytest

from blobnet._onnx.export.rules import NO_RULE, reason_against
from blobnet.runtime.schemas.schema import own_operators
from support.examples import all_examples
from support.exports import assert_same_answers, session_of

RANDOM = {"Dropout", "GaussianFill", "Multinomial", "UniformFill", "UniformIntFill"}
# Their examples hold less than a model must. test_exporting.py has models with them.
PARTIAL = {"CreateScope", "Do", "If", "While", "SequenceEmpty"}


def is_beyond_the_runtime(example):
    """ONNX allows these, but ONNX Runtime has no kernel for them."""
    return (example.type, example.arguments.get("mode")) in (
        ("Resize", "linear"),
        ("Pad", "reflect"),
    )


EXAMPLES = [
    example
    for example in all_examples()
    if not reason_against(own_operators[example.type]) and example.type not in RANDOM | PARTIAL
]


def test_each_operator_is_exported_or_has_a_reason_not_to_be():
    assert [name for name in own_operators if reason_against(own_operators[name]) == NO_RULE] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.type)
def test_example_gives_the_same_answers(example):
    net, workspace = example.build()
    arrays = {name: workspace[name] for name in example.inputs}
    outputs = example.outputs
    # The first input alone is fed, or all are; and their sizes are fixed, or free.
    for count, free in (1, False), (1, True), (len(arrays), True):
        if free and example.type == "Squeeze" and not example.arguments:
            continue
        if count > 1 and example.type in ("RNN", "GRU", "LSTM"):
            continue
        fed = [name for n, name in enumerate(arrays) if n < count or name in outputs]
        inputs = {name: arrays[name] for name in fed}
        weights = {name: x for name, x in arrays.items() if name not in fed}
        session = session_of(net, inputs, outputs, weights, free=free)
        if not is_beyond_the_runtime(example):
            assert_same_answers(session, net, inputs, outputs, weights)
