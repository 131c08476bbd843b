"""Operators that pick or replace elements by their indices, and those that make indices."""

from typing import Literal

import numpy as np

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMBERS, translates
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error
from blobnet.ops.common import axis_index
from blobnet.ops.sparse.element_indices import Reduction


@translates("Gather")
def gather(net: Builder, x: str, ids: str, *, axis: int) -> str:
    # A dense gradient is PyTorch's. Sparse updates would step once for each repeat of an id.
    return net.add("Gather", x, ids, axis=axis, wrap_indices=True, dense_gradient=True)


@translates("GatherElements")
def gather_elements(net: Builder, x: str, ids: str, *, axis: int) -> str:
    return net.add("GatherElements", x, ids, axis=axis)


@translates("GatherND")
def gather_nd(net: Builder, x: str, ids: str, *, batch_dims: int = 0) -> str:
    return net.add("GatherND", x, ids, batch_dims=batch_dims)


@translates("Scatter", "ScatterElements")
def scatter_elements(
    net: Builder, x: str, ids: str, updates: str, *, axis: int, reduction: Reduction = "none"
) -> str:
    return net.add("ScatterElements", x, ids, updates, axis=axis, reduction=reduction)


@translates("ScatterND")
def scatter_nd(
    net: Builder, x: str, ids: str, updates: str, *, reduction: Reduction = "none"
) -> str:
    return net.add("ScatterND", x, ids, updates, reduction=reduction)


@translates("TensorScatter")
def tensor_scatter(
    net: Builder,
    cache: str,
    update: str,
    starts: str | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> str:
    if (shape := net.shape(cache) or net.shape(update)) is None:
        raise Error("the number of its input's axes cannot be worked out")
    if not (axis := axis_index(axis, len(shape))):
        raise Error("its `axis` cannot be the batch's")

    def along(place: int, vector: str) -> str:
        return net.add("ExpandDims", vector, dims=[n for n in range(len(shape)) if n != place])

    def indices_of(x: str) -> str:
        return net.add("Range", net.constant(0), net.add("Shape", x, axes=[axis]), net.constant(1))

    places = along(axis, indices_of(update))
    if starts:
        places = net.add("Add", along(0, starts), places)
    if mode == "circular":
        size = net.add("Shape", cache, axes=[axis])
        places = net.add("Sub", places, net.add("Mul", net.add("Div", places, size), size))
    else:
        # This refuses a negative place, which the scatter would count from the end.
        places = net.add("Gather", indices_of(cache), places, wrap_indices=False)
    ids = net.add("Expand", places, net.add("Shape", update))
    return net.add("ScatterElements", cache, ids, update, axis=axis)


@translates("NonZero")
def non_zero(net: Builder, x: str) -> str:
    return net.add("NonZero", x)


@translates("Compress")
def compress(net: Builder, x: str, condition: str, *, axis: int | None = None) -> str:
    ids = net.add("Squeeze", net.add("NonZero", condition), dims=[0])
    return gather(net, net.add("FlattenToVec", x) if axis is None else x, ids, axis=axis or 0)


@translates("Unique")
def unique(net: Builder, x: str, *, sorted: int, axis: int | None = None) -> list[str]:
    distinct, *found = net.add_many("Unique", 4, x, sorted=bool(sorted), axis=axis)
    places, firsts, counts = (net.cast(each, np.int64, given=np.int32) for each in found)
    return [distinct, firsts, places, counts]


@translates("OneHot")
def one_hot(net: Builder, ids: str, depth: str, values: str, *, axis: int) -> str:
    ids, depth = net.cast(ids, np.int64), net.cast(depth, np.int64)
    marks = net.add("OneHot", ids, depth, axis=axis, strict=False)
    return gather(net, values, net.cast(marks, np.int32, given=np.float32), axis=0)


@translates("Range", takes=NUMBERS)
def count_range(net: Builder, start: str, limit: str, delta: str) -> str:
    return net.add("Range", start, limit, delta)


@translates("ConstantOfShape")
def constant_of_shape(net: Builder, shape: str, *, value: Tensor | None = None) -> str:
    if value is not None and value.size != 1:
        raise Error("its `value` must be one element")
    element = net.constant(np.float32(0) if value is None else value.reshape(()))
    return net.add("Expand", element, shape)


@translates("Trilu")
def trilu(net: Builder, x: str, k: str | None = None, *, upper: int) -> str:
    return net.add("Trilu", x, k, upper=bool(upper))


@translates("EyeLike")
def eye_like(net: Builder, x: str, *, k: int, dtype: int | None = None) -> str:
    one = net.constant(1, net.dtype(x) if dtype is None else dtype_of(dtype))
    ones, diagonal = net.add("Expand", one, net.add("Shape", x)), net.constant(k)
    return net.add("Trilu", net.add("Trilu", ones, diagonal), diagonal, upper=False)
