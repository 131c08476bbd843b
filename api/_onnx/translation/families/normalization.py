"""Normalisation over layers, groups, batches and neighbouring channels.

`stash_type` names the type in which statistics are computed. Ours are summed in float64, and so
serve for any.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import FLOATS, REALS, translates
from blobnet.base.errors import Error


@translates("LayerNormalization", takes=REALS)
def layer_norm(
    net: Builder,
    x: str,
    scale: str,
    bias: str | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> list[str]:
    count, dtype = _axes_from(net, x, axis), net.dtype(x)
    if outputs > 1 and count is None:
        return NotImplemented  # type: ignore[no-any-return]
    how = {"axis": axis, "epsilon": epsilon}
    if (size := _size_of_row(net, scale, count)) and (
        bias is None or _size_of_row(net, bias, count)
    ):
        shift = bias or net.constant(np.zeros(size, dtype))
        y, mean, std = net.add_many("LayerNorm", 3, x, scale, shift, elementwise_affine=True, **how)
    else:
        y, mean, std = net.add_many("LayerNorm", 3, x, **how)
        y = net.add("Mul", y, scale)
        y = net.add("Add", y, bias) if bias else y
    statistics = [mean, net.add("Div", net.constant(1, dtype), std)] if outputs > 1 else []
    if count and count > 1:
        statistics = [net.add("ExpandDims", each, dims=range(1 - count, 0)) for each in statistics]
    return [y, *(net.cast(each, dtype_of(stash_type), given=dtype) for each in statistics)]


@translates("RMSNormalization")
def rms_norm(
    net: Builder, x: str, scale: str, *, axis: int, epsilon: float, stash_type: int
) -> str:
    """The result has the type of `scale`, which may differ from that of `x`."""
    own = net.dtype(scale)
    wide = REALS[np.float64 in (own, net.dtype(x))]
    x, scale = net.cast(x, wide), net.cast(scale, wide)
    if _size_of_row(net, scale, _axes_from(net, x, axis)):
        y = net.add("RMSNorm", x, scale, axis=axis, epsilon=epsilon)
    else:
        y = net.add("Mul", net.add("RMSNorm", x, axis=axis, epsilon=epsilon), scale)
    return net.cast(y, own, given=wide)


def _axes_from(net: Builder, x: str, axis: int) -> int | None:
    """Count `axis` and the later axes of `x`, if that can be done."""
    shape = net.shape(x)
    return -axis if axis < 0 else None if shape is None else len(shape) - axis


def _size_of_row(net: Builder, weight: str, count: int | None) -> int | None:
    """Give the size of a weight that surely has an element for each in `count` last axes."""
    shape = net.shape(weight)
    if shape is None or len(shape) != count:
        return None
    sizes = [size or 0 for size in shape]
    # A size of 1 may be broadcast, whatever sizes the file declares for the input.
    return math.prod(sizes) if min(sizes, default=0) > 1 else None


@translates("GroupNormalization", takes=REALS)
def group_norm(
    net: Builder,
    x: str,
    scale: str,
    bias: str,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
) -> str:
    return net.add("GroupNorm", x, scale, bias, group=num_groups, epsilon=epsilon)


@translates("InstanceNormalization", takes=REALS)
def instance_norm(net: Builder, x: str, scale: str, bias: str, *, epsilon: float) -> str:
    return net.add("InstanceNorm", x, scale, bias, epsilon=epsilon)


@translates("BatchNormalization")
def batch_norm(
    net: Builder,
    *inputs: str,
    epsilon: float,
    momentum: float,
    training_mode: int | None = None,
    outputs: int,
) -> list[str]:
    """Before `training_mode` came, a node was in training if it gave its statistics."""
    types = [net.dtype(each) for each in inputs]
    wide = REALS[np.float64 in types]
    x, *vectors = (net.cast(each, wide) for each in inputs)
    if len(net.shape(x) or ()) == 1:
        raise Error("its input needs an axis of channels")
    if outputs > 1 if training_mode is None else training_mode:
        how = {"is_test": False, "momentum": momentum, "unbiased": False}
        results = net.add_many("SpatialBN", 5, x, *vectors, epsilon=epsilon, **how)[:3]
    else:
        results = [net.add("SpatialBN", x, *vectors, epsilon=epsilon, is_test=True)]
    wanted = zip(results[:outputs], [types[0], *types[3:]], strict=False)
    return [net.cast(result, dtype, given=wide) for result, dtype in wanted]


@translates("MeanVarianceNormalization", takes=REALS)
def mean_variance_norm(net: Builder, x: str, *, axes: Sequence[int], epsilon: float = 1e-9) -> str:
    """Older definitions take the variance as a difference of means, which cancels to noise."""
    centred = net.add("Sub", x, net.add("ReduceMean", x, axes=axes))
    variance = net.add("ReduceMean", net.add("Mul", centred, centred), axes=axes)
    deviation = net.add("Add", net.add("Sqrt", variance), net.constant(epsilon, net.dtype(x)))
    return net.add("Div", centred, deviation)


@translates("LpNormalization", takes=REALS)
def lp_norm(net: Builder, x: str, *, axis: int, p: Literal[1, 2]) -> str:
    """Where the norm is 0, so is the result."""
    dtype = net.dtype(x)
    if p == 1:
        norm = net.add("ReduceSum", net.add("Abs", x), axes=[axis])
    else:
        norm = net.add("ReduceL2", x, axes=[axis])
    is_zero = net.cast(net.add("EQ", norm, net.constant(0, dtype)), dtype, given=np.bool_)
    return net.add("Div", x, net.add("Add", norm, net.add("StopGradient", is_zero)))


@translates("LRN", takes=FLOATS)
def lrn(net: Builder, x: str, *, size: int, alpha: float, beta: float, bias: float) -> str:
    return net.add("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
