"""The operators with which the runtime makes constants and combines gradients."""

from collections.abc import Sequence

import numpy as np

from blobnet.base import dtypes
from blobnet.runtime import BlobReference, Error, Gradient, GradientSlice, Net, Tensor
from blobnet.runtime.autodiff.gradients import add_gradient_operators
from blobnet.runtime.graph.dataflow import walk
from blobnet.runtime.graph.references import Targets
from blobnet.runtime.net import implementations
from blobnet.runtime.proto.net_pb2 import OperatorDef

_FILLS = {
    np.dtype(np.float32): "GivenTensorFill",
    np.dtype(np.float64): "GivenTensorDoubleFill",
    np.dtype(np.int32): "GivenTensorIntFill",
    np.dtype(np.int64): "GivenTensorInt64Fill",
    np.dtype(np.bool_): "GivenTensorBoolFill",
    dtypes.STRING: "GivenTensorStringFill",
}


class _UnreadStopError(Error, ValueError):
    """Caffe2 raises ValueError for this."""


class _Primitives:
    constant_sources = frozenset({"Constant", "Range", "Shape", "Size", "SizesOf"})

    def constant(self, net: Net, value: Tensor, out: str | None) -> BlobReference:
        dtype = value.dtype.newbyteorder("=") if value.dtype.kind != "O" else value.dtype
        if dtype not in dtypes.CAFFE2_CODES:
            raise Error(f"A constant cannot be of type {dtype}. Feed it to the workspace instead.")
        if dtype in _FILLS:
            fill = _FILLS[dtype]
            made: BlobReference = net.add(fill, [], out or 1, shape=value.shape, values=value)
        else:
            wider = self.constant(net, value.astype("f4" if dtype.kind == "f" else "i4"), None)
            made = net.Cast(wider, out, to=dtypes.CAFFE2_CODES[dtype])
        return made

    def differentiate(self, net: Net, ys: Targets, skip: int) -> dict[BlobReference, Gradient]:
        return add_gradient_operators(net, ys, skip)

    def copy(self, net: Net, x: BlobReference, out: BlobReference) -> BlobReference:
        return net.Copy(x, out)

    def ones_like(self, net: Net, x: BlobReference) -> BlobReference:
        return net.OnesLike(x)

    def add(self, net: Net, terms: Sequence[BlobReference]) -> BlobReference:
        return net.Sum(terms)

    def join(self, net: Net, slices: Sequence[GradientSlice]) -> GradientSlice:
        return GradientSlice(*net.JoinSlices([blob for part in slices for blob in part], 2))

    def densify(self, net: Net, sparse: GradientSlice, like: BlobReference) -> BlobReference:
        return net.SparseToDense([sparse.indices, sparse.values, like])

    def check_differentiable(self, ops: Sequence[OperatorDef]) -> None:
        read = {name for op in walk(ops) for name in op.input}
        for op in ops:
            if op.type == "StopGradient" and op.output[0] not in read:
                raise _UnreadStopError(
                    f"Nothing reads {op.output[0]!r}, the output of StopGradient, so it stops no "
                    f"gradient. Apply it in place: StopGradient({op.input[0]!r}, {op.input[0]!r})."
                )


implementations.add("default", _Primitives())
