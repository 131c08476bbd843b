"""Arguments that a signature cannot tell, and that are read off the operator's whole message."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from blobnet.runtime import Operator
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import Schema, own_operators, register

Reader: TypeAlias = Callable[[OperatorDef], Mapping[str, Any]]


class _ImplyingSchema(Schema):
    def __init__(self, original: Schema, reader: Reader) -> None:
        vars(self).update(vars(original))
        self._reader = reader

    def read_arguments(self, op: OperatorDef) -> dict[str, Any]:
        return {**super().read_arguments(op), **self._reader(op)}

    def warn_of_ignored(self, op: OperatorDef, arguments: Mapping[str, Any]) -> None:
        implied = arguments.keys() - self.signature.arguments.keys()
        rest = OperatorDef()
        rest.CopyFrom(op)
        del rest.arg[:]
        rest.arg.extend(argument for argument in op.arg if argument.name not in implied)
        super().warn_of_ignored(rest, {k: x for k, x in arguments.items() if k not in implied})


def imply_arguments(declared: Operator, reader: Reader) -> None:
    """Give an operator also the arguments that `reader` finds. Declare all its rules first."""
    register(_ImplyingSchema(own_operators[declared.name], reader))


def recognise_caffe2s_order(declared: Operator, *, x_at: int) -> None:
    """Set `caffe2_order` for a backward operator whose input `x_at` is the forward one's input.

    Where Caffe2's order is ours reversed, shapes may not tell the two apart. Names do, since a
    backward pass calls the gradient of `x` after `x`.
    """

    def read(op: OperatorDef) -> dict[str, bool]:
        if not (op.is_gradient_op and len(op.input) == 2 and op.output):
            return {}
        gradient, output = f"{op.input[x_at]}_grad", op.output[0]
        is_named_so = output == gradient or output.startswith(f"_{gradient}_autosplit_")
        return {"caffe2_order": True} if is_named_so else {}

    imply_arguments(declared, read)
