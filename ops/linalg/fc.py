"""Fully connected layers."""

from collections.abc import Sequence

from blobnet.ops.common import as_matrix, axis_index, matrix_shape
from blobnet.ops.linalg.bias import bias_gradient
from blobnet.ops.linalg.contraction import contract
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Tensor,
    TensorSpec,
    operator,
)


@operator("FC")
def fc(x: Floats, w: Floats, b: Floats, *, out: Tensor, axis: int = 1, axis_w: int = 1) -> Launches:
    """Compute `x @ w.T + b`, with `x` flattened to a matrix at `axis`, and `w` at `axis_w`.

    The output keeps the dimensions of `x` before `axis`, and ends with one for the rows of `w`.
    """
    yield from _layer(as_matrix(x, axis), as_matrix(w, axis_w), b, out, relu=False)


@operator("FCRelu")
def fc_relu(
    x: Floats, w: Floats, b: Floats, *, out: Tensor, axis: int = 1, axis_w: int = 1
) -> Launches:
    """Compute FC and then Relu, in one pass. Rewrite passes make it."""
    yield from _layer(as_matrix(x, axis), as_matrix(w, axis_w), b, out, relu=True)


def _layer(x: Tensor, w: Tensor, b: Tensor, out: Tensor, *, relu: bool) -> Launches:
    return contract("ni,oi->no", x, w, out.reshape(len(x), len(w)), bias=b, relu=relu)


def _output(x: TensorSpec, w: TensorSpec, axis: int, axis_w: int) -> TensorSpec:
    (_, given), (units, taken) = matrix_shape(x.shape, axis), matrix_shape(w.shape, axis_w)
    if given != taken:
        raise Error(
            f"the input has {given} features from axis {axis} on, but the weights take {taken}. "
            f"Weights are [outputs, inputs], so here [{units}, {given}]"
        )
    return TensorSpec((*x.shape[: axis_index(axis, x.ndim, past_end=True)], units), x.dtype)


@fc.infer
@fc_relu.infer
def _(x: TensorSpec, w: TensorSpec, b: TensorSpec, *, axis: int, axis_w: int) -> TensorSpec:
    y = _output(x, w, axis, axis_w)
    if b.shape != y.shape[-1:]:
        raise Error(f"the bias must have shape [{y.shape[-1]}], one value for each output")
    return y


@fc.gradient
def _fc_gradient(
    net: Net, dy: BlobReference, *, x: BlobReference, w: BlobReference, **axes: int
) -> Sequence[BlobReference]:
    dw, db, dx = net.FCGradient([x, w, dy], 3, **axes)
    return dx, dw, db


@fc_relu.gradient
def _(
    net: Net,
    dy: BlobReference,
    *,
    x: BlobReference,
    w: BlobReference,
    out: BlobReference,
    **axes: int,
) -> Sequence[BlobReference]:
    return _fc_gradient(net, net.ReluGradient([out, dy]), x=x, w=w, **axes)


@operator("FCGradient", outputs=(2, 3))
def fc_gradient(
    x: Floats, w: Floats, dy: Floats, *, out: Sequence[Tensor], axis: int = 1, axis_w: int = 1
) -> Launches:
    """Give the gradients of FC's weights, of its bias and, optionally, of its input."""
    x, w = as_matrix(x, axis), as_matrix(w, axis_w)
    dy = dy.reshape(len(x), len(w))
    yield from contract("no,ni->oi", dy, x, out[0].reshape(w.shape))
    yield bias_gradient(dy, 1, out[1])
    if len(out) == 3:
        yield from contract("no,oi->ni", dy, w, out[2].reshape(x.shape))


@fc_gradient.infer
def _(
    x: TensorSpec, w: TensorSpec, dy: TensorSpec, *, axis: int, axis_w: int
) -> Sequence[TensorSpec]:
    y = _output(x, w, axis, axis_w)
    if dy.size != y.size:
        raise Error(f"the output's gradient must be {y}")
    return w, TensorSpec(y.shape[-1:], w.dtype), x
