"""ONNX's types of values: tensors, sequences of those, and either as an optional value."""

from typing import NamedTuple

import onnx
from onnx import TypeProto

from blobnet._onnx.files import dtype_of
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error

UNTYPED = "the type of an input cannot be worked out"


class Kind(NamedTuple):
    dtype: DType
    is_sequence: bool
    is_optional: bool


def kind_of(known: TypeProto) -> Kind:
    """Refuses what no blob can hold."""
    if is_optional := known.HasField("optional_type"):
        known = known.optional_type.elem_type
    if is_sequence := known.HasField("sequence_type"):
        known = known.sequence_type.elem_type
    return Kind(dtype_in(known), is_sequence, is_optional)


def dtype_in(known: TypeProto) -> DType:
    """Give the type of a tensor's elements, and refuse any other value."""
    if not is_tensor(known):
        kind = str(known.WhichOneof("value")).removesuffix("_type")
        raise Error(f"it takes a {kind}, which is not supported")
    if not known.tensor_type.elem_type:
        raise Error(UNTYPED)
    return dtype_of(known.tensor_type.elem_type)


def is_tensor(known: TypeProto) -> bool:
    return known.WhichOneof("value") in (None, "tensor_type")


def shape_in(known: TypeProto) -> tuple[int | None, ...] | None:
    """Give the sizes, with None for a free one; or None, if even their number is unknown."""
    if not known.tensor_type.HasField("shape"):
        return None
    sizes = known.tensor_type.shape.dim
    return tuple(size.dim_value if size.HasField("dim_value") else None for size in sizes)


def without_shape(known: TypeProto) -> TypeProto:
    match known.WhichOneof("value"):
        case "tensor_type":
            return onnx.helper.make_tensor_type_proto(known.tensor_type.elem_type, None)
        case "sequence_type":
            return onnx.helper.make_sequence_type_proto(
                without_shape(known.sequence_type.elem_type)
            )
        case "optional_type":
            return onnx.helper.make_optional_type_proto(
                without_shape(known.optional_type.elem_type)
            )
    return known


def common_type(first: TypeProto, second: TypeProto) -> TypeProto:
    """Give what is known of a value that may be of either type."""
    if kind_of(first) != kind_of(second):
        raise Error("the type of one of its outputs depends on the path that it takes")
    ours, theirs = shape_in(first), shape_in(second)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return without_shape(first)
    sizes = [a if a == b else None for a, b in zip(ours, theirs, strict=True)]
    return onnx.helper.make_tensor_type_proto(first.tensor_type.elem_type, sizes)
