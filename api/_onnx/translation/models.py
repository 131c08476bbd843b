"""A whole model: its inputs, its weights, and values that keep their names."""

import graphlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from blobnet._models import Model, Port
from blobnet._onnx import files, interfaces, weights
from blobnet._onnx.translation import definitions, kinds
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.graphs import InvalidError, Scope, Walk
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.runtime.graph import dataflow


def translate(
    proto: onnx.ModelProto,
    source: str,
    path: Path | None = None,
    tuned: Mapping[str, Tensor] | None = None,
) -> Model:
    """Give the model that computes what `proto` does. Its external data lies beside `path`.

    `tuned` has arrays that take the place of its weights of the same names.
    """
    try:
        return _Translation(proto, source, path).model(tuned or {})
    except InvalidError as error:
        raise files.invalid(source, str(error)) from None


class _Translation:
    def __init__(self, proto: onnx.ModelProto, source: str, path: Path | None) -> None:
        self._proto, self._graph, self._source = proto, (graph := proto.graph), source
        self._weights = weights.of(graph)
        # Older files list their weights among the inputs too.
        self._inputs = [each for each in graph.input if each.name not in self._weights]
        names = [*self._weights, *(each.name for each in self._inputs)]
        names += (name for node in graph.node for name in node.output if name)
        # Protobuf gives bytes for text that is not UTF-8.
        if len(set(names)) < len(names) or not all(name and type(name) is str for name in names):
            raise InvalidError("a value's name is empty, is used twice, or is not UTF-8")
        self._net = Builder(set(names))
        self._walk = Walk(self._net, files.Tensors(source, path), self._weights, proto.functions)
        self._scope = Scope({}, definitions.opsets_of(proto.opset_import))

    def model(self, tuned: Mapping[str, Tensor]) -> Model:
        net, ports, starts = self._net.net, self._ports(tuned), [0]
        for position, node in _in_order(self._graph.node):
            name = f" {node.name!r:.200}" * bool(node.name)
            self._net.place = f"node {position} ({node.op_type}{name}) of {self._source}"
            self._name(self._walk.visit(node, self._scope), starts[-1])
            starts.append(len(net.op))
        outputs = [output.name for output in self._graph.output]
        if missing := [name for name in outputs if name not in self._scope.values]:
            raise InvalidError(f"nothing makes its output {missing[0]!r:.80}")
        for name in outputs:
            self._check_type("an output", name)
        self._raise_refusals()
        net.external_input.extend([*(port.name for port in ports), *self._net.parameters])
        net.external_output.extend(dict.fromkeys(outputs))
        interfaces.record(net, self._proto, self._inputs)
        parameters = dict(self._net.parameters)
        return Model(self._source, net, ports, outputs, parameters, starts, has_binding_sizes=True)

    def _ports(self, tuned: Mapping[str, Tensor]) -> list[Port]:
        net, ports = self._net, []
        if self._graph.sparse_initializer:
            self._walk.refusals["a weight", "sparse tensors are not supported"].append("")
        for name, tensor in self._weights.items():
            self._scope.values[name] = name
            net.types[name] = onnx.helper.make_tensor_type_proto(tensor.data_type, None)
            if self._check_type("a weight", name):
                array = tuned[name] if name in tuned else self._walk.tensors.read(tensor)
                net.parameter(name, array)
        for each in self._inputs:
            self._scope.values[each.name], net.types[each.name] = each.name, each.type
            if self._check_type("an input", each.name):
                ports.append(self._port(each))
        return ports

    def _port(self, value: onnx.ValueInfoProto) -> Port:
        kind, shape = kinds.kind_of(value.type), kinds.shape_in(value.type)
        # Some exporters write a free size as -1.
        shape = shape and tuple(None if (size or 0) < 0 else size for size in shape)
        if kinds.is_tensor(value.type):
            self._net.declare(value.name, kind.dtype, shape)
        else:
            self._net.types[value.name] = kinds.without_shape(value.type)
        return Port(value.name, kind.dtype, shape, kind.is_sequence, kind.is_optional)

    def _check_type(self, role: str, name: str) -> bool:
        try:
            return name not in self._net.types or kinds.kind_of(self._net.types[name]) is not None
        except Error as error:
            self._walk.refusals[role, str(error).replace("it takes", "it is")].append(repr(name))
            return False

    def _name(self, results: Mapping[str, str], start: int) -> None:
        """Give a node's results ONNX's names. Its operators are those from `start` on."""
        net, renamed = self._net, dict[str, str]()
        made = set(dataflow.written(net.net.op[start:]))
        for name, blob in results.items():
            self._scope.values[name] = name
            for facts in (net.types, net.constants, net.unrounded):
                if blob in facts:
                    facts[name] = facts[blob]  # type: ignore[assignment]
            if blob in made and blob not in renamed:
                renamed[blob] = name
            else:
                net.copy_into(name, blob)
        dataflow.rename_in(net.net.op[start:], renamed)

    def _raise_refusals(self) -> None:
        lines = []
        for (what, cause), places in self._walk.refusals.items():
            first = places[0].removesuffix(f" of {self._source}")
            more = f" and {len(set(places)) - 1:,} more" * (len(set(places)) > 1)
            lines.append(f"  {what!s:.200}: {cause}" + f", in {first}{more}" * bool(first) + ".")
        if lines:
            advice = "Export the model without these, or run it with ONNX Runtime."
            heading = f"Cannot load {self._source}: blobnet cannot run all of it exactly."
            raise Error("\n".join([heading, *lines, advice]))


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[tuple[int, onnx.NodeProto]]:
    """ONNX wants each node after those that it reads, but ONNX Runtime's own tools break that."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    if all(makers.get(name, -1) < n for n, node in enumerate(nodes) for name in node.input):
        return list(enumerate(nodes))
    reads = (definitions.names_read_by(node) for node in nodes)
    earlier = {n: [makers[x] for x in names if x in makers] for n, names in enumerate(reads)}
    try:
        return [(n, nodes[n]) for n in graphlib.TopologicalSorter(earlier).static_order()]
    except graphlib.CycleError:
        raise InvalidError("some of its nodes read each other's results in a circle") from None
