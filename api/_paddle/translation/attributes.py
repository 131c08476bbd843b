"""The attributes of Paddle's operators, as Python values."""

from typing import Any

from blobnet._paddle.proto.paddle_pb2 import OpDesc
from blobnet.base.errors import Error

# For each type of attribute, the field that holds its value.
_SINGLE = {0: "i", 1: "f", 2: "s", 6: "b", 9: "l", 15: "float64"}
_REPEATED = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 11: "longs", 12: "float64s"}
_VARIABLE, _VARIABLES, _SCALAR, _SCALARS = 13, 14, 16, 17
_OF_SCALAR = {1: "b", 2: "i", 3: "r"}


def attributes_of(op: OpDesc) -> dict[str, Any]:
    """Give the attributes by name. One that has no value of a type that we know is None."""
    return {attribute.name: _value(attribute) for attribute in op.attrs}


def _value(attribute: OpDesc.Attr) -> Any:
    if attribute.type in (_VARIABLE, _VARIABLES):
        raise Error(
            f"attribute {attribute.name!r} is given by a variable, which blobnet does not "
            "support. Export the model with a constant there"
        )
    if attribute.type == _SCALAR:
        return _field(attribute.scalar, _OF_SCALAR)
    if attribute.type == _SCALARS:
        return [_field(scalar, _OF_SCALAR) for scalar in attribute.scalars]
    if attribute.type in _REPEATED:
        return list(getattr(attribute, _REPEATED[attribute.type]))
    return _field(attribute, _SINGLE)


def _field(message: Any, fields: dict[int, str]) -> Any:
    field = fields.get(message.type)
    return getattr(message, field) if field and message.HasField(field) else None
