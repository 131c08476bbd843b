"""Nets that are run as functions, with blobs of their own, and the derivatives of those.

Such a net sees the last inputs of its operator under the names in the argument `captured`. Its
other external inputs are its parameters, and its external outputs are its results. Since nothing
else passes in or out, it can be optimised, planned and differentiated by itself.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from blobnet.base.errors import listed
from blobnet.ops.control.nested import workspace_beside
from blobnet.runtime import BlobReference, Context, Error, GradientSlice, Net
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.context import stream_key
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.memory import plan_arenas
from blobnet.runtime.graph import dataflow
from blobnet.runtime.net import primitives
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import mark_as_ours, schema_of


class Function:
    """A bound net. What it captures is not copied: it reads the operator's own blobs."""

    def __init__(self, ctx: Context, net: NetDef, captured: Sequence[str]) -> None:
        parameters = dataflow.parameters_of(net, captured)
        _check_names(net, parameters, captured, len(ctx.inputs))
        workspace = workspace_beside(ctx.workspace)
        cells = cells_of(workspace)
        for name, outer in zip(reversed(captured), reversed(ctx.inputs), strict=False):
            cells.link(name, cells_of(ctx.workspace)[outer])
        for name, arena in plan_arenas(net, [*parameters, *net.external_output]).items():
            cells[name].arena = arena
        self._parameters = [cells[name] for name in parameters]
        self._results = [cells[name] for name in net.external_output]
        for blob in self._parameters:
            blob.value = Empty.UNSET
        self._net = BoundNet(NetDef(name=net.name, op=net.op), workspace, within=stream_key(ctx))

    @classmethod
    def kept(cls, ctx: Context, role: str, net: NetDef, captured: Sequence[str]) -> "Function":
        """Bind a net when it is first needed, so that a branch which is not taken costs nothing."""
        if role not in ctx.state:
            ctx.state[role] = cls(ctx, net, captured)
        function: Function = ctx.state[role]
        return function

    def __call__(self, *arguments: object) -> list[Any]:
        """Give the results, which the next call overwrites, but may take as its arguments."""
        if len(arguments) != len(self._parameters):
            raise Error(f"its net must take {len(arguments)} inputs, not {len(self._parameters)}")
        for blob, argument in zip(self._parameters, arguments, strict=True):
            blob.feed(argument)
        self._net.run()
        return [detached(x.value) if x in self._parameters else x.value for x in self._results]


def detached(value: object) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _check_names(net: NetDef, parameters: list[str], captured: Sequence[str], inputs: int) -> None:
    if not len(set(captured)) == len(captured) < inputs:
        raise Error("`captured` must hold one different name for each of its last inputs")
    if unknown := set(dataflow.needed_by(net)).difference(parameters, captured):
        raise Error(f"its net needs {listed(sorted(unknown))}. Add that to `captured`")
    if changed := set(captured).intersection(dataflow.written(net.op)):
        raise Error(f"its net writes {listed(sorted(changed))}, which it may only read")


class Derivative:
    """A function's operators, and then those that give gradients, from those of some results.

    Attributes:
        seeds: The blobs from which it reads those results' gradients.
    """

    def __init__(self, net: NetDef, results: Iterable[int], captured: Sequence[str]) -> None:
        _check_repeatable(net)
        self._net = Net(net)
        # A result may be another one too, or an input, and a copy gives it a gradient of its own.
        ys = [self._added("CopyValue", net.external_output[n]) for n in results]
        taken = len({*captured, *net.external_input})
        self.seeds = [f"<gradient {taken + n}>" for n in range(len(ys))]
        self._gradients = self._net.AddGradientOperators(dict(zip(ys, self.seeds, strict=True)))

    def reaches(self, name: str) -> bool:
        return name in self._gradients

    def function(self, parameters: Iterable[str], wanted: Iterable[str]) -> NetDef:
        """Give the net whose results are the dense gradients of the inputs that are `wanted`."""
        results = [self._dense(BlobReference(name)) for name in wanted]
        ops = self._net.Proto().op
        return NetDef(name="gradient", op=ops, external_input=parameters, external_output=results)

    def _dense(self, blob: BlobReference) -> BlobReference:
        gradient = self._gradients.get(blob)
        if isinstance(gradient, GradientSlice):
            return primitives().densify(self._net, gradient, blob)
        return gradient or self._added("ZeroGradient", blob)

    def _added(self, op_type: str, x: str) -> BlobReference:
        result: BlobReference = self._net.add(
            op_type, BlobReference(x), self._net.NextBlob(op_type)
        )
        mark_as_ours(self._net.Proto().op[-1])
        return result


def _check_repeatable(net: NetDef) -> None:
    for op in dataflow.walk(net.op):
        if "ctx" in (schema := schema_of(op)).signature.reserved and not schema.captures:
            raise Error(
                f"its gradient would run its net again, whose {op.type} may then give another "
                "result. Move that operator out, or apply StopGradient to the outputs"
            )
