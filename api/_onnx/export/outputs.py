"""The shapes of a model's outputs, as far as they can be told. ONNX needs their number of axes."""

from collections.abc import Mapping

import onnx

from blobnet._onnx.translation.kinds import is_tensor
from blobnet.base.errors import Error


def settle(model: onnx.ModelProto, declared: Mapping[str, onnx.TypeProto]) -> None:
    """Fill in the outputs' types. `declared` are those of the model that the net came from."""
    # Unlike that of single nodes, this inference follows the sizes that are computed.
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    labels = {x.dim_param for each in model.graph.input for x in each.type.tensor_type.shape.dim}
    for output, found in zip(model.graph.output, inferred, strict=True):
        output.type.CopyFrom(found.type)
        if not is_tensor(output.type):
            continue
        own = output.type.tensor_type
        for dim in own.shape.dim:
            if dim.HasField("dim_param") and dim.dim_param not in labels:
                dim.ClearField("dim_param")
        if output.name in declared and declared[output.name].tensor_type.HasField("shape"):
            _adopt(own, declared[output.name].tensor_type.shape)
        if not own.HasField("shape"):
            raise Error(f"the number of axes of its output {output.name!r} cannot be worked out")


def _adopt(own: onnx.TypeProto.Tensor, declared: onnx.TensorShapeProto) -> None:
    """The net may have been changed since, so nothing is taken that is known to be untrue."""
    if not own.HasField("shape"):
        own.shape.SetInParent()
        own.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in declared.dim)
    if len(own.shape.dim) == len(declared.dim):
        for dim, theirs in zip(own.shape.dim, declared.dim, strict=True):
            if theirs.dim_param or (theirs.dim_value > 0 and not dim.WhichOneof("value")):
                dim.CopyFrom(theirs)
