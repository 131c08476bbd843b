"""What ONNX itself says of a node: its schema, its outputs' types, and its body as a function."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema

from blobnet._onnx.translation.kinds import without_shape
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error

# The rules have been checked against the operators of these opsets, and of those between.
OLDEST_OPSET, NEWEST_OPSET = 9, 29
# Inference needs the values of shapes and axes, and of nothing larger.
_MOST_KNOWN_ELEMENTS = 64

Opsets: TypeAlias = Mapping[str, int]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_of(each.domain): each.version for each in imports}


@functools.lru_cache(1024)
def schema_of(op_type: str, domain: str, opset: int | None) -> OpSchema:
    if opset is None or not (0 < opset < 2**31 and onnx.defs.has(op_type, opset, domain)):
        raise Error("this operator is not supported")
    schema = onnx.defs.get_schema(op_type, opset, domain)
    if domain:
        return schema
    if opset > onnx.defs.onnx_opset_version() or schema.since_version > NEWEST_OPSET:
        raise Error(f"opset {opset} is too new. Update blobnet and onnx")
    if opset < OLDEST_OPSET and schema.since_version != _version_at(op_type, OLDEST_OPSET):
        raise Error(f"opset {opset} is too old. Convert the model with onnx.version_converter")
    return schema


def _version_at(op_type: str, opset: int) -> int:
    return int(onnx.defs.get_schema(op_type, opset).since_version)


def graphs_in(node: NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_read_by(node: NodeProto) -> Iterator[str]:
    """Give its inputs, and all that its graphs read, whether their own or from outside."""
    yield from filter(None, node.input)
    for graph in graphs_in(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from names_read_by(inner)


def output_types(
    schema: OpSchema,
    node: NodeProto,
    types: Mapping[str, TypeProto],
    constants: Mapping[str, Tensor],
    opsets: Opsets,
) -> dict[str, TypeProto]:
    """Give those that can be inferred. A node that breaks its schema is refused.

    A node's graphs are left out, since inference would trust the sizes that they declare.
    """
    node = _hollow(node) if any(True for _ in graphs_in(node)) else node
    imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
    small = {name: x for name, x in constants.items() if x.size <= _MOST_KNOWN_ELEMENTS}
    data = {name: onnx.numpy_helper.from_array(array) for name, array in small.items()}
    infer = functools.partial(onnx.shape_inference.infer_node_outputs, schema, node)
    try:
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            return infer(dict(types), data, opset_imports=imports)
        # Exporters declare sizes that are only their example's, and a branch may never run.
        return infer({name: without_shape(x) for name, x in types.items()}, opset_imports=imports)
    except onnx.shape_inference.InferenceError:
        return {}
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise Error(f"it is not valid ({' '.join(str(error).split()):.200})") from None


def _hollow(node: NodeProto) -> NodeProto:
    """Copy a node without the contents of its graphs."""
    copy = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            copy.attribute.add(name=attribute.name, type=attribute.type).g.name = "hollow"
        else:
            copy.attribute.append(attribute)
    return copy


def function_of(
    schema: Any, node: NodeProto, types: Mapping[str, TypeProto], opset: int
) -> FunctionProto | None:
    """Give an operator's definition in terms of others, if it has one."""

    def nearest(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if versions := schema.function_opset_versions:
        body = schema.get_function_with_opset_version(nearest(versions))
    elif versions := schema.context_dependent_function_opset_versions:
        given = [types.get(name, TypeProto()).SerializeToString() for name in node.input]
        whole = NodeProto()
        whole.CopyFrom(node)
        named = {attribute.name for attribute in node.attribute}
        whole.attribute.extend(x for name, x in defaults_of(schema).items() if name not in named)
        body = schema.get_context_dependent_function_with_opset_version(
            nearest(versions), whole.SerializeToString(), given
        )
    else:
        return None
    return FunctionProto.FromString(body) if body else None


def defaults_of(schema: OpSchema) -> dict[str, AttributeProto]:
    values = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: value for name, value in values.items() if value.type}


def bound(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> NodeProto:
    """Copy a node of a function's body, with the caller's attributes where it refers to them."""
    copy = NodeProto()
    copy.CopyFrom(node)
    _bind(copy, arguments)
    return copy


def _bind(node: NodeProto, arguments: Mapping[str, AttributeProto]) -> None:
    for graph in graphs_in(node):
        for inner in graph.node:
            _bind(inner, arguments)
    for position in reversed(range(len(node.attribute))):
        attribute = node.attribute[position]
        if attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[position]
