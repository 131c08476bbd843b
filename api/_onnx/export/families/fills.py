"""Operators that make a tensor of constants, or of random values."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value, code_of
from blobnet.ops.constants import tensor_from
from blobnet.ops.fills import Extent, constant_fill
from blobnet.runtime.schemas.schema import own_operators


def _shape(graph: Builder, like: Value | None, extent: Extent) -> Value:
    if like is None:
        return graph.vector(extent.get("shape", ()))
    sizes = like if extent.get("input_as_shape") else like.sizes()
    return graph.vector(sizes, extent.get("extra_shape", ()))


@exports("Constant")
def constant(graph: Builder, *, data: bytes, dtype: str, shape: Sequence[int]) -> Value:
    return graph.constant(tensor_from(data, dtype, shape))


@exports("ConstantFill")
def filled(
    graph: Builder,
    like: Value | None = None,
    source: Value | None = None,
    *,
    value: Any,
    dtype: int | None,
    **extent: Unpack[Extent],
) -> Value:
    element = source.scalar() if source else constant_fill(value=value, dtype=dtype)
    return graph.full(_shape(graph, like, extent), element)


@exports("ZerosLike", "OnesLike")
def filled_like(graph: Builder, x: Value, *, op_type: str) -> Value:
    return graph.full(x.sizes(), graph.constant(op_type == "OnesLike", x.dtype))


@exports(*(f"GivenTensor{kind}Fill" for kind in ("", "Bool", "Double", "Int", "Int16", "Int64")))
@exports("GivenTensorByteStringToUInt8Fill")
def given(graph: Builder, *, op_type: str, **arguments: Any) -> Value:
    return graph.constant(own_operators[op_type].function(**arguments))


@exports("UniformFill")
def uniform(
    graph: Builder, like: Value | None = None, *, min: float, max: float, **extent: Unpack[Extent]
) -> Value:
    zeros = graph.full(_shape(graph, like, extent), np.float32(0))
    return graph.add("RandomUniformLike", zeros, low=float(min), high=float(max))


@exports("UniformIntFill")
def uniform_integers(
    graph: Builder, like: Value | None = None, *, min: int, max: int, **extent: Unpack[Extent]
) -> Value:
    zeros = graph.full(_shape(graph, like, extent), np.float64(0))
    drawn = graph.add("Floor", graph.add("RandomUniformLike", zeros) * (max + 1 - min)) + min
    return graph.add("Min", drawn, max).cast(np.int32)


@exports("GaussianFill")
def gaussian(
    graph: Builder, like: Value | None = None, *, mean: float, std: float, **extent: Unpack[Extent]
) -> Value:
    zeros = graph.full(_shape(graph, like, extent), np.float32(0))
    return graph.add("RandomNormalLike", zeros) * std + mean


@exports("Multinomial")
def multinomial(graph: Builder, logits: Value, *, samples: int) -> Value:
    how = {"sample_size": samples, "dtype": code_of(np.int64)}
    return graph.add("Multinomial", logits.cast(np.float32), **how)


@exports("Range")
def count_range(graph: Builder, start: Value, limit: Value, step: Value) -> Value:
    return graph.add("Range", start.scalar(), limit.scalar(), step.scalar())
