"""One operator, bound to its blobs."""

import abc
from collections.abc import Iterable, Sequence
from operator import is_
from typing import Any, cast

import numpy as np

from blobnet.base.errors import Error
from blobnet.runtime.blob import Blob, value_of
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.context import Context
from blobnet.runtime.execution.planner import Planner, Shared
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import Schema
from blobnet.runtime.types import Tensor, TensorSpec


class BoundOp(abc.ABC):
    size_inputs: Sequence[Blob] = ()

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

    def _checked(self, values: Iterable[object]) -> list[Any]:
        """Give what the function gets for the inputs, which have these values."""
        inputs = zip(self._declared, self.inputs, values, self.context.inputs, strict=True)
        return [
            blob if declared.kind is Blob else declared.checked(value, name)
            for declared, blob, value, name in inputs
        ]


class CallOp(BoundOp):
    """Calls a function that returns its results, and copies them into the output blobs.

    The copy is what lets such a function return a view, an input or a constant of its own.
    """

    def run(self) -> None:
        inputs = self._checked(map(value_of, self.inputs))
        returned = self.schema.function(*inputs, **self._keywords)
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


class LaunchOp(BoundOp):
    """Serves a function that takes `out`, and yields the launches that fill it.

    The function is called only when an input has moved to another array, which feeding values of
    the same shape does not cause, or when sizes have changed. Other runs just repeat the launches.

    Attributes:
        size_inputs: The blobs whose values decide shapes.
        size_outputs: The blobs whose values follow from shapes, and so are known with the plan.
        needs_its_turn: Whether it may read its output's old value, which a tape would replace.
    """

    def __init__(self, op: OperatorDef, schema: Schema, context: Context, shared: Shared) -> None:
        super().__init__(op, schema, context)
        self._size_positions = [n for n, x in enumerate(self._declared) if x.decides_shapes]
        self.size_inputs = [self.inputs[n] for n in self._size_positions]
        self.size_outputs = [self.outputs[n] for n in schema.size_outputs if n < len(op.output)]
        self.planner = Planner(op, schema, (self.inputs, self.outputs), self._keywords, shared)
        self.needs_its_turn = not (schema.is_pure or op.input)
        self._planned_for: list[Any] | None = None
        self._sizes: list[bytes] = []

    def run(self) -> None:
        self.plan(None)
        for launch in self.planner.launches:
            launch()
        self.publish()

    def plan(self, told: dict[Blob, Tensor] | None) -> None:
        """Bring the launches up to date.

        For a tape, `told` has the sizes that earlier operators are yet to write, and gets ours.
        """
        # Read once, since another thread may replace an input meanwhile.
        inputs = given = list(map(value_of, self.inputs))
        sizes = self._sizes
        if self._size_positions:
            inputs = given.copy()
            for position in self._size_positions:
                inputs[position] = (told or {}).get(self.inputs[position], given[position])
            sizes = [_content(inputs[position]) for position in self._size_positions]
        planned_for = self._planned_for
        if planned_for is None or sizes != self._sizes or not all(map(is_, given, planned_for)):
            self._planned_for = None
            self.planner.plan(inputs, sizes, self._infer, is_native=told is not None)
            self._planned_for, self._sizes = given, sizes
        if self.size_outputs and told is not None:
            told.update(zip(self.size_outputs, self.planner.sizes, strict=True))

    def publish(self) -> None:
        for blob, buffer in zip(self.outputs, self.planner.buffers, strict=True):
            blob.value = buffer

    def _infer(self, values: list[Any]) -> tuple[list[Any], list[TensorSpec]]:
        inputs = self._checked(values)
        known = [declared.spec(x) for declared, x in zip(self._declared, inputs, strict=True)]
        specs = self.schema.infer_outputs(known, self.arguments, len(self.outputs))
        if any(spec is None for spec in specs):
            raise Error("its function takes `out`, so its `infer` rule must give every output")
        return inputs, cast(list[TensorSpec], specs)


def _content(sizes: object) -> bytes:
    """What is no tensor is refused when the operator is planned."""
    return sizes.tobytes() if isinstance(sizes, np.ndarray) else b""
