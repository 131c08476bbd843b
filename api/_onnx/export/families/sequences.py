"""Sequences of tensors, and optional values."""

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value, code_of
from blobnet.ops.elementwise.casts import element_type


@exports("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
@exports("SplitToSequence", "ConcatFromSequence", "OptionalGetElement", "OptionalHasElement")
def namesake(graph: Builder, *inputs: Value, op_type: str, **how: int) -> Value:
    return graph.add(op_type, *inputs, **{name: int(value) for name, value in how.items()})


@exports("SequenceEmpty")
def sequence_empty(graph: Builder, *, dtype: str) -> Value:
    return graph.add("SequenceEmpty", dtype=code_of(element_type(dtype)))
