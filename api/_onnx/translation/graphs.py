"""Walks graphs and functions node by node. What cannot be run is noted, and the walk goes on."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from blobnet._onnx.files import Tensors
from blobnet._onnx.translation import definitions
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.definitions import Opsets
from blobnet._onnx.translation.kinds import UNTYPED
from blobnet._onnx.translation.rules import rule_for
from blobnet.base.errors import Error

# Functions may call functions, so a small file can stand for any number of nodes.
MOST_NODES, DEEPEST = 1_000_000, 32


class Scope(NamedTuple):
    # By ONNX's name, the blob of each value; None for a function's input that was left out.
    values: MutableMapping[str, str | None]
    opsets: Opsets
    depth: int = 0


class Subgraph(NamedTuple):
    """A graph as a rule gets it in an attribute. Calling it adds its operators to the net."""

    proto: GraphProto
    walk: Walk
    outer: Scope

    def __call__(self, *inputs: str) -> list[str]:
        if len(inputs) != len(self.proto.input):
            raise Error(f"its graph takes {len(self.proto.input)} inputs, not {len(inputs)}")
        own: dict[str, str | None] = {x.name: inputs[n] for n, x in enumerate(self.proto.input)}
        for tensor in self.proto.initializer:
            if self.walk.weights.get(tensor.name) == tensor:
                own.setdefault(tensor.name, tensor.name)
            else:
                own.setdefault(tensor.name, self.walk.net.constant(self.walk.tensors.read(tensor)))
        scope = Scope(collections.ChainMap(own, self.outer.values), *self.outer[1:])
        results = self.walk.run(self.proto.node, [each.name for each in self.proto.output], scope)
        if not all(results):
            raise Error("nothing makes an output of its graph")
        return results


class InvalidError(Exception):
    """The walk cannot go on."""


class Walk:
    """A plain `Error` from a rule refuses its node.

    Attributes:
        refusals: By operator and cause, the places of the nodes that cannot be run.
        weights: The tensors that are the net's parameters.
    """

    def __init__(
        self,
        net: Builder,
        tensors: Tensors,
        weights: Mapping[str, onnx.TensorProto],
        functions: Iterable[FunctionProto],
    ) -> None:
        self.net, self.tensors, self.weights = net, tensors, weights
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self.refusals: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        self._nodes_left = MOST_NODES

    def run(self, nodes: Iterable[NodeProto], outputs: Sequence[str], scope: Scope) -> list[str]:
        """Translate the nodes of an inner graph or function, and give the blobs of `outputs`."""
        if scope.depth >= DEEPEST:
            raise InvalidError(f"its graphs and functions nest more than {DEEPEST} deep")
        scope = scope._replace(depth=scope.depth + 1)
        for node in nodes:
            scope.values.update(self.visit(node, scope))
        return [scope.values.get(name) or "" for name in outputs]

    def visit(self, node: NodeProto, scope: Scope) -> dict[str, str]:
        """Add a node's operators, and give the blob of each of its outputs."""
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise InvalidError(f"it has more than {MOST_NODES:,} nodes, with functions expanded")
        for name in filter(None, node.input):
            if name not in scope.values:
                raise InvalidError(f"{self.net.place} reads {name!r:.80} before anything makes it")
        node, inferred = _without_absent(node, scope), dict[str, TypeProto]()
        try:
            blobs = dict(zip(node.output, self._translate(node, scope, inferred), strict=False))
            for name in filter(None, node.output):
                if not blobs.get(name):
                    raise Error(f"its output {list(node.output).index(name)} is not supported")
        except Error as error:
            if type(error) is not Error:
                raise
            blobs = self._refuse(node, error)
        results = {name: blob for name, blob in blobs.items() if name and blob}
        for name, blob in results.items():
            if name in inferred and _says_more(inferred[name], self.net.types.get(blob)):
                self.net.types[blob] = inferred[name]
        return results

    def _refuse(self, node: NodeProto, error: Error) -> dict[str, str | None]:
        """Give stand-ins for its outputs. Their readers are not to blame if they have no types."""
        if not (self.refusals and str(error) == UNTYPED):
            operator = ".".join(filter(None, (definitions.domain_of(node.domain), node.op_type)))
            self.refusals[operator, str(error)].append(self.net.place)
        return {name: self.net.temporary() for name in node.output}

    def _translate(
        self, node: NodeProto, scope: Scope, inferred: dict[str, TypeProto]
    ) -> Sequence[str | None]:
        inputs = [scope.values[name] if name else None for name in node.input]
        given = {attribute.name: attribute for attribute in node.attribute}
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._expand(function, inputs, defaults | given, scope)
        domain = definitions.domain_of(node.domain)
        schema = definitions.schema_of(node.op_type, domain, scope.opsets.get(domain))
        blobs = dict(zip(node.input, inputs, strict=True))
        types, constants = _known(blobs, self.net.types), _known(blobs, self.net.constants)
        if types.keys() >= set(filter(None, node.input)):
            inferred |= definitions.output_types(schema, node, types, constants, scope.opsets)
        defaults = definitions.defaults_of(schema)
        if rule := rule_for(schema):
            values = {name: self._value(x, scope) for name, x in (defaults | given).items()}
            for name in given.keys() - rule.keywords.keys():
                if name not in defaults or values[name] != self._value(defaults[name], scope):
                    raise Error(f"its attribute {name!r:.80} is not supported")
            found = rule.apply(self.net, schema, inputs, values, len(node.output))
            if found is not None:
                return found
        if function := definitions.function_of(schema, node, types, scope.opsets[domain]):
            return self._expand(function, inputs, defaults | given, scope)
        raise Error("this operator is not supported")

    def _expand(
        self,
        function: FunctionProto,
        inputs: Sequence[str | None],
        arguments: Mapping[str, AttributeProto],
        caller: Scope,
    ) -> list[str]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**caller.opsets, **definitions.opsets_of(function.opset_import)}
        nodes = (definitions.bound(node, arguments) for node in function.node)
        return self.run(nodes, function.output, Scope(values, opsets, caller.depth))

    def _value(self, attribute: AttributeProto, scope: Scope) -> Any:
        def plain(value: Any) -> Any:
            match value:
                case bytes():
                    return value.decode(errors="replace")
                case onnx.TensorProto() | onnx.SparseTensorProto():
                    return self.tensors.read(value)
                case GraphProto():
                    return Subgraph(value, self, scope)
                case list():
                    return tuple(map(plain, value))
            return value

        try:
            return plain(onnx.helper.get_attribute_value(attribute))
        except ValueError:
            raise Error(f"its attribute {attribute.name!r:.80} has no value") from None


def _without_absent(node: NodeProto, scope: Scope) -> NodeProto:
    """Blank the inputs that a function's caller left out, and drop the blanks at the ends."""
    inputs = [name if name and scope.values[name] else "" for name in node.input]
    if all(inputs) and all(node.output):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = inputs
    for names in (copy.input, copy.output):
        while names and not names[-1]:
            names.pop()
    return copy


def _known(blobs: Mapping[str, str | None], facts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: facts[blob] for name, blob in blobs.items() if blob and blob in facts}


def _says_more(new: TypeProto, old: TypeProto | None) -> bool:
    if not (new.tensor_type.elem_type or new.WhichOneof("value") not in (None, "tensor_type")):
        return False
    return old is None or not old.tensor_type.HasField("shape")
