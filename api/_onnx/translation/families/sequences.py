"""Sequences of tensors, and optional values. ONNX's definition of SequenceMap serves."""

import onnx

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import translates


def _declare(op_type: str) -> None:
    translates(op_type)(lambda net, *inputs: net.add(op_type, *inputs))


for _name in ("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"):
    _declare(_name)
_declare("OptionalGetElement")


@translates("SequenceEmpty")
def sequence_empty(net: Builder, *, dtype: int = onnx.TensorProto.FLOAT) -> str:
    return net.add("SequenceEmpty", dtype=dtype_of(dtype).name)


@translates("SequenceConstruct")
def sequence_construct(net: Builder, *xs: str) -> str:
    sequence = net.add("SequenceEmpty", dtype=net.dtype(xs[0]).name)
    for x in xs:
        sequence = net.add("SequenceInsert", sequence, x)
    return sequence


@translates("SplitToSequence")
def split_to_sequence(
    net: Builder, x: str, sizes: str | None = None, *, axis: int, keepdims: int
) -> str:
    return net.add("SplitToSequence", x, sizes, axis=axis, keepdims=bool(keepdims))


@translates("ConcatFromSequence")
def concat_from_sequence(net: Builder, sequence: str, *, axis: int, new_axis: int) -> str:
    return net.add("ConcatFromSequence", sequence, axis=axis, new_axis=bool(new_axis))


@translates("Optional")
def optional(net: Builder, x: str | None = None, *, type: onnx.TypeProto | None = None) -> str:
    return net.add("CopyValue", x) if x else net.add("OptionalEmpty")


@translates("OptionalHasElement")
def optional_has_element(net: Builder, x: str | None = None) -> str:
    return net.add("OptionalHasElement", x) if x else net.constant(False)
