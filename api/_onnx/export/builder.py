"""The graph that a net is being turned into. ONNX's inference checks each node as it is added."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx.defs import OpSchema

from blobnet._onnx.export import kernels, ranks
from blobnet._onnx.export.values import Operand, Value, type_of
from blobnet._onnx.translation.definitions import names_read_by
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error

# Rules are written for the first. A later one serves only for an operator or a type that is new.
OPSETS = range(21, min(26, onnx.defs.onnx_opset_version()) + 1)
# Shapes and axes are no larger than this.
MOST_KNOWN_ELEMENTS = 64


class Builder:
    """Collects nodes, whose results get names that are not `taken`.

    Attributes:
        arrays: By name, the weights and the constants.
        constants: The names of the latter.
        stem: The start of new names: that of the blob which is being computed.
    """

    def __init__(self, taken: Iterable[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Tensor] = {}
        self.constants: set[str] = set()
        self.opset, self.stem = OPSETS[0], ""
        self._taken = set(taken)
        self._counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        self._made: dict[object, Value] = {}

    def unused(self, name: str) -> str:
        numbered = (f"{name}_{n}" if n else name for n in self._counts[name])
        self._taken.add(found := next(each for each in numbered if each not in self._taken))
        return found

    def weight(self, name: str, array: Tensor) -> Value:
        value = Value(self, name, type_of(array.dtype, array.shape), array)
        self.arrays[name] = array
        return value

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(value, dtype)
        is_small = array.size <= MOST_KNOWN_ELEMENTS
        key = (array.dtype, array.shape, array.tobytes()) if is_small else object()
        if key not in self._made:
            self._made[key] = self.weight(self.unused("constant"), array)
            self.constants.add(self._made[key].name)
        return self._made[key]

    def is_constant(self, value: Value) -> bool:
        return value.name in self.constants

    def vector(self, *parts: Operand) -> Value:
        """Join numbers and vectors of integers into one vector of int64."""
        known = [x.array if isinstance(x, Value) else x for x in parts]
        if all(x is not None for x in known):
            return self.constant([n for x in known for n in np.ravel(np.array(x))], np.int64)
        parts = tuple(x for x, y in zip(parts, known, strict=True) if y is None or np.size(y))
        each = [x.cast(np.int64).ravel() if isinstance(x, Value) else self.vector(x) for x in parts]
        return each[0] if len(each) == 1 else self.add("Concat", *each, axis=0)

    def either(self, given: Value | None, argument: Sequence[int] | int | None) -> Value:
        """Give, as a vector, the sizes that an operator takes from an input or an argument."""
        if (found := given or argument) is None:
            raise Error("it lacks a size or an axis, both as an argument and as an input")
        return self.vector(found)

    def arange(self, count: Value) -> Value:
        return self.add("Range", 0, count.scalar(), 1)

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        return self.add("Where", condition, a, b)

    def full(self, shape: Operand, element: Value | Tensor | np.generic) -> Value:
        return self.add("Expand", element, shape)

    def add(self, op_type: str, /, *inputs: "Operand | None", **attributes: Any) -> Value:
        """Append a node, and give its first output. What is None is left out."""
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(
        self, op_type: str, count: int, /, *inputs: "Operand | None", **attributes: Any
    ) -> list[Value]:
        if not onnx.defs.has(op_type, OPSETS[-1]):
            raise Error(f"it needs ONNX's {op_type}. Update the onnx library")
        schema = onnx.defs.get_schema(op_type, OPSETS[-1])
        kinds = _kinds(schema.inputs, len(inputs))
        values = self._as_values(inputs, kinds)
        typed = ((kind, x) for kind, x in zip(kinds, values, strict=True) if x is not None)
        own = {kind: x.dtype for kind, x in typed if x.type.HasField("tensor_type")}
        if not (wide := kernels.widened(op_type, own)):
            return self._append(op_type, count, values, attributes)
        values = [
            x.cast(wide[kind]) if x is not None and kind in wide else x
            for kind, x in zip(kinds, values, strict=True)
        ]
        results = self._append(op_type, count, values, attributes)
        pairs = zip(_kinds(schema.outputs, count), results, strict=True)
        return [y.cast(own[kind]) if kind in wide else y for kind, y in pairs]

    def add_typed(
        self, op_type: str, types: Sequence[onnx.TypeProto], /, *inputs: Value | None, **graphs: Any
    ) -> list[Value]:
        """Append a node that has graphs. Their builder knows its results' types."""
        self.nodes.append(node := self._node(op_type, len(types), inputs, graphs))
        return [Value(self, *pair) for pair in zip(node.output, types, strict=True)]

    def _as_values(
        self, inputs: Sequence["Operand | None"], kinds: Sequence[str]
    ) -> list[Value | None]:
        """A number takes the type of another input, if the operator wants the two alike."""
        pairs = list(zip(kinds, inputs, strict=True))
        like = {kind: x for kind, x in pairs if isinstance(x, Value)}

        def as_value(kind: str, x: "Operand | None") -> Value | None:
            if x is None or isinstance(x, Value):
                return x
            if isinstance(x, np.ndarray | np.generic):
                return self.constant(x)
            return self.constant(x, like[kind].dtype if kind in like else np.int64)

        return [as_value(kind, x) for kind, x in pairs]

    def _node(
        self, op_type: str, count: int, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> onnx.NodeProto:
        names = ["" if x is None else x.name for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.unused(f"{self.stem}/{op_type}") for _ in range(count)]
        # Profilers and error messages call a node by its name.
        return onnx.helper.make_node(op_type, names, outputs, outputs[0], **attributes)

    def _append(
        self, op_type: str, count: int, inputs: Sequence[Value | None], attributes: dict[str, Any]
    ) -> list[Value]:
        node, given = self._node(op_type, count, inputs, attributes), list(filter(None, inputs))
        types = self._inferred(node, given)
        self.nodes.append(node)
        results = [Value(self, name, types.get(name, onnx.TypeProto())) for name in node.output]
        for y in results:
            if y.type.HasField("tensor_type") and not y.has_shape:
                rank = ranks.rank_of(op_type, given, attributes.get("keepdims", True))
                y.type = type_of(y.dtype, None if rank is None else [None] * rank)
        return results

    def _inferred(self, node: onnx.NodeProto, inputs: Sequence[Value]) -> dict[str, onnx.TypeProto]:
        types = {x.name: x.type for x in inputs}
        data = {
            x.name: onnx.numpy_helper.from_array(x.array)
            for x in inputs
            if x.array is not None and x.array.size <= MOST_KNOWN_ELEMENTS
        }
        failure: Exception | None = None
        for opset in range(self.opset, OPSETS.stop):
            if not onnx.defs.has(node.op_type, opset):
                continue
            schema, imports = onnx.defs.get_schema(node.op_type, opset), _imports(opset)
            try:
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, data, opset_imports=imports
                )
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                failure = failure or error
                continue
            self.opset = opset
            return found
        cause = " ".join(str(failure).rpartition("] ")[2].split())
        raise Error(f"ONNX's {node.op_type} does not take its inputs ({cause:.200})")

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[onnx.NodeProto]]:
        """In the block, nodes go into a list of their own, such as a branch's."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Drop the nodes on which `outputs` do not depend."""
    read, kept = set(outputs), []
    for node in reversed(nodes):
        if read.intersection(node.output):
            read.update(names_read_by(node))
            kept.append(node)
    return kept[::-1]


def _kinds(formal: Sequence[OpSchema.FormalParameter], count: int) -> list[str]:
    """Name the type of each input or output. Those that must be alike have the same name."""
    return [formal[min(position, len(formal) - 1)].type_str for position in range(count)]


@functools.cache
def _imports(opset: int) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid("", opset)]
