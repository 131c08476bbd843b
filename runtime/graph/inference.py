"""Shapes and types of a whole net's blobs, worked out without running it."""

from collections.abc import Iterable, Mapping

import numpy as np

from blobnet.runtime.graph.dataflow import written
from blobnet.runtime.graph.definitions import blame
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import find_schema
from blobnet.runtime.types import Tensor, TensorSpec

_MOST_DIMS = 32


def spec_of(tensor: Tensor) -> TensorSpec:
    """Describe a tensor. The values of a small integer one are kept, since it may be a shape."""
    may_be_shape = tensor.dtype.kind == "i" and tensor.ndim <= 1 and tensor.size <= _MOST_DIMS
    return TensorSpec(tensor.shape, tensor.dtype, tensor.ravel() if may_be_shape else None)


def specs_of(blobs: Mapping[str, object]) -> dict[str, TensorSpec]:
    """Describe the tensors among `blobs`."""
    return {name: spec_of(value) for name, value in blobs.items() if isinstance(value, np.ndarray)}


def infer(nets: Iterable[NetDef], given: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """Give `given` and every other blob that can be worked out, as they are after the nets."""
    known = dict(given)
    for net in nets:
        for position, op in enumerate(net.op):
            try:
                outputs = infer_operator(op, known)
            except Exception as error:
                described = {name: repr(known[name]) for name in op.input if name in known}
                place = f"while inferring shapes at operator {position} of net {net.name!r}"
                raise blame(op, error, place, described) from error
            for name in written([op]):
                known.pop(name, None)
            known.update(outputs)
    return known


def infer_operator(op: OperatorDef, known: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    schema = find_schema(op)
    if schema is None:
        return {}
    schema.check(op)
    inputs = [known.get(name) for name in op.input]
    for position, spec in enumerate(inputs):
        if spec is None and schema.signature.input_at(position).kind is np.ndarray:
            return {}
    specs = schema.infer_outputs(inputs, schema.read_arguments(op), len(op.output))
    # A rule that hands on its input's spec says nothing of the output's values.
    return {
        name: TensorSpec(spec.shape, spec.dtype) if any(spec is x for x in inputs) else spec
        for name, spec in zip(op.output, specs, strict=True)
        if spec is not None
    }
