"""One operator, bound to its blobs."""

import abc
import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet.db.errors import Error
from blobnet.runtime.blob import Blob, allocate, value_of
from blobnet.runtime.cells import cells_of
from blobnet.runtime.execution.context import Context
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import Schema
from blobnet.runtime.types import Launch, Tensor, TensorSpec


class Step(abc.ABC):
    def __init__(self, op: OperatorDef, schema: Schema, context: Context) -> None:
        self.schema = schema
        cells = cells_of(context.workspace)
        self.inputs = [cells[name] for name in op.input]
        self.outputs = [cells[name] for name in op.output]
        self.context = context
        self.arguments = schema.read_arguments(op)
        offered = {"ctx": context, "outputs": len(op.output)}
        asked = {name: offered[name] for name in offered.keys() & schema.signature.reserved}
        self._keywords = self.arguments | asked
        self._declared = [schema.signature.input_at(n) for n in range(len(op.input))]

    @abc.abstractmethod
    def run(self) -> None: ...

    def _take_inputs(self) -> list[Any]:
        inputs = zip(self._declared, self.inputs, self.context.inputs, strict=True)
        return [declared.take(blob, name) for declared, blob, name in inputs]


class CallStep(Step):
    """Calls a function that returns its results, and copies them into the output blobs.

    The copy is what lets such a function return a view, an input or a constant of its own.
    """

    def run(self) -> None:
        returned = self.schema.function(*self._take_inputs(), **self._keywords)
        if returned is None:
            if self.schema.is_pure:
                raise Error("its function gave None. Return the result")
            return
        if not isinstance(returned, tuple | list):
            results = [returned]
        elif self.schema.max_output > 1:
            results = list(returned)
        else:
            results = [_as_one(returned)]
        if len(results) < len(self.outputs):
            raise Error(f"its function gave {len(results)} of {len(self.outputs)} outputs")
        if len(self.outputs) > 1:
            results = self._detached(results)
        for blob, result in zip(self.outputs, results, strict=False):
            if result is not None:
                blob.feed(result)

    def _detached(self, results: list[Any]) -> list[Any]:
        """Copy the results that writing an earlier output in place would change."""
        overwritten: list[Tensor] = []
        for position, blob in enumerate(self.outputs):
            result = results[position]
            if any(np.may_share_memory(result, array) for array in overwritten):
                results[position] = result.copy()
            if blob in self.inputs and isinstance(blob.value, np.ndarray):
                overwritten.append(blob.value)
        return results


def _as_one(returned: Sequence[object]) -> object:
    """Several results for one output would be stacked into one tensor."""
    if isinstance(returned, tuple) and any(isinstance(x, np.ndarray) for x in returned):
        raise Error(f"its function gave a tuple. Declare it with `outputs={len(returned)}`")
    return returned


class LaunchStep(Step):
    """Serves a function that takes `out`, and yields the launches that fill it.

    The function is called only when an input has moved to another array, which feeding values of
    the same shape does not cause. Other runs just repeat the launches.
    """

    def __init__(self, op: OperatorDef, schema: Schema, context: Context) -> None:
        super().__init__(op, schema, context)
        self.launches: Sequence[Launch] = ()
        self.reads_sizes = any(declared.decides_shapes for declared in self._declared)
        self._planned_for: list[Any] | None = None
        self._sizes: list[tuple[Tensor, bytes]] = []
        self._buffers: list[Tensor] = []

    def run(self) -> None:
        if not self._plan_holds():
            self._plan()
        for launch in self.launches:
            launch()
        for blob, buffer in zip(self.outputs, self._buffers, strict=True):
            blob.value = buffer

    def _plan_holds(self) -> bool:
        return (
            self._planned_for is not None
            and all(map(operator.is_, map(value_of, self.inputs), self._planned_for))
            and (not self._sizes or all(now.tobytes() == then for now, then in self._sizes))
        )

    def _plan(self) -> None:
        self._planned_for = None
        # Noted first, since another thread may replace an input while this one plans.
        planned_for = list(map(value_of, self.inputs))
        inputs = self._take_inputs()
        given = list(zip(self._declared, inputs, strict=True))
        self._sizes = [(x, x.tobytes()) for declared, x in given if declared.decides_shapes]
        known = [declared.spec(x) for declared, x in given]
        specs = self.schema.infer_outputs(known, self.arguments, len(self.outputs))
        self._buffers = [self._buffer(*pair) for pair in zip(self.outputs, specs, strict=True)]
        out = self._buffers if self.schema.signature.out_is_list else self._buffers[0]
        call = functools.partial(self.schema.function, *inputs, out=out, **self._keywords)
        self.launches = list(call()) if inspect.isgeneratorfunction(call.func) else [call]
        self._planned_for = planned_for

    def _buffer(self, blob: Blob, spec: TensorSpec | None) -> Tensor:
        if spec is None:
            raise Error("its function takes `out`, so its `infer` rule must give every output")
        current: Tensor = blob.value
        if blob.holds(spec.shape, spec.dtype):
            return current
        if blob not in self.inputs:
            return blob.allocate(spec.shape, spec.dtype)
        if isinstance(current, np.ndarray) and current.dtype == spec.dtype:
            if not self.schema.reshapes:
                raise Error(
                    f"it cannot run in place, since the result is {spec}. "
                    "Give the output another name"
                )
            if current.size == spec.size:
                return current.reshape(spec.shape)
        # Not in the blob's room, which holds the input.
        return allocate(spec.shape, spec.dtype)
