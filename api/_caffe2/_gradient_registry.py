"""`core.GradientRegistry`: gradient rules in Caffe2's form, which deal in whole `OperatorDef`s."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from blobnet.runtime.autodiff import gradients
from blobnet.runtime.graph.references import BlobReference, Gradient, GradientSlice, Targets
from blobnet.runtime.net import Net, primitives
from blobnet.runtime.proto.net_pb2 import OperatorDef

# Gets an operator and its outputs' gradients; gives operators, and the inputs' gradients.
Maker: TypeAlias = Callable[[OperatorDef, list[Any]], tuple[Any, Sequence[Any]]]


class GradientRegistry:
    """Registers gradient functions and builds backward passes, in terms of `OperatorDef`s."""

    _makers: ClassVar[dict[str, Maker]] = {}

    @classmethod
    def RegisterGradient(cls, op_type: str) -> Callable[[Maker], Maker]:
        """Return a decorator that registers the gradient function of the operator `op_type`.

        The function is called as `f(op, g_output)`, with the forward `OperatorDef` and the names of
        its outputs' gradients. It returns `(gradient_ops, g_input)`: the operators to add, and for
        each input a blob name or a `GradientSlice`. In both lists, None means no gradient. It
        overrides any existing gradient of that operator, for the whole process.
        """

        def register(maker: Maker) -> Maker:
            cls._makers[op_type] = maker
            gradients.overrides[op_type] = functools.partial(_apply, maker)
            return maker

        return register

    @classmethod
    def GetBackwardPass(
        cls, operators: Sequence[OperatorDef], ys: Targets
    ) -> tuple[list[OperatorDef], dict[BlobReference, Gradient]]:
        """Build the backward pass of a list of operators, without adding it to a net.

        Args:
            operators: The forward operators, in order.
            ys: The blobs to differentiate, or a dict from each to the blob that holds its gradient.
                By default that gradient is all ones.

        Returns:
            The gradient operators, and a dict from each blob to its gradient.

        Raises:
            Error: An operator cannot be differentiated.
        """
        primitives().check_differentiable(operators)
        backward = gradients.Backward(operators, ys)
        return list(backward.ops), backward.gradient_map(None)

    @classmethod
    def GetGradientForOp(
        cls, op: OperatorDef, g_output: Sequence[Any]
    ) -> tuple[list[OperatorDef], list[Gradient | None]]:
        """Build the gradient operators of a single operator.

        Args:
            op: The forward operator.
            g_output: The gradient blob of each output, or None where there is none.

        Returns:
            The gradient operators, and a list with each input's gradient or None.

        Raises:
            Error: The operator cannot be differentiated.
        """
        if op.type in cls._makers:
            made, below = cls._makers[op.type](op, list(g_output))
            return _listed(made), list(below)
        given = {y: dy for y, dy in zip(op.output, g_output, strict=False) if dy is not None}
        backward = gradients.Backward([op], given)
        found = backward.gradient_map(None)
        # What flows to an input that is listed twice is already added up.
        return list(backward.ops), [found.pop(BlobReference(name), None) for name in op.input]


def _listed(made: OperatorDef | Sequence[OperatorDef] | None) -> list[OperatorDef]:
    return [made] if isinstance(made, OperatorDef) else list(made or ())


def _apply(
    maker: Maker,
    net: Net,
    op: OperatorDef,
    inputs: Sequence[BlobReference],
    outputs: Sequence[BlobReference],
    above: Sequence[BlobReference | None],
) -> list[Any]:
    """Add a maker's operators to `net`, and leave the naming of the gradients to the builder."""
    made, below = maker(op, [None if dy is None else str(dy) for dy in above])
    results = {
        name for dx in below if dx is not None for name in (dx if isinstance(dx, tuple) else [dx])
    }
    blobs = {str(blob): blob for blob in (*inputs, *outputs)}

    def meant(name: str) -> BlobReference:
        return blobs.get(name) or BlobReference(name)

    for step in _listed(made):
        read = list(map(meant, step.input))
        for name in step.output:
            is_new = name not in blobs and (name in results or name in above)
            blobs[name] = net.NextBlob() if is_new else meant(name)
        net.add(
            step.type,
            read,
            list(map(meant, step.output)),
            name=step.name,
            device_option=step.device_option if step.HasField("device_option") else None,
            arg=step.arg,
            engine=step.engine or None,
        )
    return [
        dx and (GradientSlice(*map(meant, dx)) if isinstance(dx, tuple) else meant(dx))
        for dx in below
    ]
