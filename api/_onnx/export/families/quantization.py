"""From floats to small integers."""

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.ops.elementwise.elements import limits_of


@exports("Quantize")
def quantize(graph: Builder, x: Value, scale: Value, zero: Value) -> Value:
    if all(each.has_shape and set(each.shape) <= {1} for each in (scale, zero)):
        return graph.add("QuantizeLinear", x, scale.scalar(), zero.scalar())
    limits = limits_of(zero.dtype)
    levels = graph.add("Round", x / scale) + zero.cast(np.float32)
    return graph.add("Clip", levels, int(limits.min), int(limits.max)).cast(zero.dtype)


@exports("DynamicQuantize")
def dynamic_quantize(graph: Builder, x: Value) -> list[Value]:
    return graph.add_many("DynamicQuantizeLinear", 3, x)
