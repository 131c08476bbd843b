"""Operators that draw at random. They follow ONNX's distributions, which fix no numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import REALS, translates
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error


def _drawn(net: Builder, op_type: str, like: str | None, seed: float | None, **how: Any) -> str:
    """With a seed, the operator has a stream of its own."""
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return net.add(op_type, like, random_seed=bits, **how)


def _type(net: Builder, code: int | None, like: str | None) -> DType:
    return net.dtype(like) if like and code is None else dtype_of(code or onnx.TensorProto.FLOAT)


@translates("RandomNormal", "RandomNormalLike")
def normal(
    net: Builder,
    like: str | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> str:
    values = _drawn(net, "GaussianFill", like, seed, shape=shape, mean=mean, std=abs(scale))
    return net.cast(values, _type(net, dtype, like), given=np.float32)


@translates("RandomUniform", "RandomUniformLike")
def uniform(
    net: Builder,
    like: str | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> str:
    if not low < high:
        raise Error(f"`low` must be below `high`, but they are {low} and {high}")
    values = _drawn(net, "UniformFill", like, seed, shape=shape, min=low, max=high)
    return net.cast(values, _type(net, dtype, like), given=np.float32)


@translates("Bernoulli")
def bernoulli(net: Builder, p: str, *, dtype: int | None = None, seed: float | None = None) -> str:
    hits = net.add("LT", _drawn(net, "UniformFill", p, seed), net.cast(p, np.float32))
    return net.cast(hits, _type(net, dtype, p), given=np.bool_)


@translates("Multinomial", takes=REALS)
def multinomial(
    net: Builder, logits: str, *, sample_size: int, dtype: int, seed: float | None = None
) -> str:
    classes = _drawn(net, "Multinomial", logits, seed, samples=sample_size)
    return net.cast(classes, dtype_of(dtype), given=np.int64)


@translates("Dropout")
def dropout_in_inference(
    net: Builder, x: str, *, ratio: float = 0.5, outputs: int, version: int
) -> list[str]:
    if outputs == 1:
        return [x]
    kept = net.constant(1, np.bool_ if version >= 10 else net.dtype(x))
    return [x, net.add("Expand", kept, net.add("Shape", x))]


@translates("Dropout", since=12, takes=REALS)
def dropout(
    net: Builder,
    x: str,
    ratio: str | None = None,
    training: str | None = None,
    *,
    seed: int | None = None,
    outputs: int,
    version: int,
) -> list[str]:
    if not training or not np.any(net.constants.get(training, True)):
        return dropout_in_inference(net, x, outputs=outputs, version=version)
    dtype, stream = net.dtype(x), None if seed is None else seed % 2**32
    ratio = ratio or net.constant(0.5, dtype)
    if training in net.constants and ratio in net.constants and dtype == np.float32:
        fixed = float(net.constants[ratio].max(initial=0))
        return net.add_many("Dropout", 2, x, is_test=False, ratio=fixed, random_seed=stream)
    ratio = net.add("StopGradient", net.cast(ratio, dtype))
    ratio = net.add("Where", training, ratio, zero := net.constant(0, dtype))
    draws = net.cast(net.add("UniformFill", x, random_seed=stream), dtype, given=np.float32)
    kept = net.add("GE", draws, ratio)
    scaled = net.add("Div", x, net.add("Sub", net.constant(1, dtype), ratio))
    return [net.add("Where", kept, scaled, zero), kept]
