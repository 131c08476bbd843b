"""Products of matrices, of stacks of matrices, and of rows."""

import functools
import math
import string
from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from blobnet.ops.common import as_rows, broadcast_shape, check_same_type, matrix_shape, same_shapes
from blobnet.ops.linalg.contraction import contract
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Numbers,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    operator,
)


class Transposes(TypedDict, total=False):
    trans_a: bool
    trans_b: bool


class Flattening(Transposes, total=False):
    axis_a: int
    axis_b: int
    keep_axes: bool


class Stacking(Transposes, total=False):
    broadcast: bool
    scalar: bool


class _Product:
    """Names the axes of a product's operands, so that it and its gradients are contractions."""

    def __init__(self, a: Shape, b: Shape, transposes: Transposes) -> None:
        if not a or not b:
            raise Error("its inputs must have at least one dimension")
        if (stack := broadcast_shape(a[:-2], b[:-2])) is None:
            raise Error("the dimensions before the last two cannot be broadcast together")
        self._stack = string.ascii_uppercase[: len(stack)]
        self.a, self._a_shape = self._name(a, "ki" if transposes.get("trans_a") else "ik", stack)
        self.b, self._b_shape = self._name(b, "jk" if transposes.get("trans_b") else "kj", stack)
        of_a = dict(zip(self.a, self._a_shape, strict=True))
        of_b = dict(zip(self.b, self._b_shape, strict=True))
        if of_a["k"] != of_b["k"]:
            raise Error(
                f"it cannot multiply rows of {of_a['k']} by columns of {of_b['k']}. "
                "Check `trans_a` and `trans_b`"
            )
        sizes = dict(zip(self._stack, stack, strict=True)) | of_a | of_b
        self.y = "".join(axis for axis in f"{self._stack}ij" if axis in sizes)
        self.shape = tuple(sizes[axis] for axis in self.y)

    def _name(self, shape: Shape, matrix: str, stack: Shape) -> tuple[str, Shape]:
        """Give an operand's axes and shape, without the axes along which it is broadcast."""
        axes = zip(self._stack[::-1], shape[-3::-1], stack[::-1], strict=False)
        kept = {name: size for name, size, full in reversed(list(axes)) if size == full}
        return "".join(kept) + (matrix if len(shape) > 1 else "k"), (*kept.values(), *shape[-2:])

    def forward(self, a: Tensor, b: Tensor, y: Tensor) -> Launches:
        check_same_type(a, b)
        a, b, y = a.reshape(self._a_shape), b.reshape(self._b_shape), y.reshape(self.shape)
        return contract(f"{self.a},{self.b}->{self.y}", a, b, y)

    def backward(self, a: Tensor, b: Tensor, dy: Tensor, da: Tensor, db: Tensor) -> Launches:
        check_same_type(a, b, dy)
        a, b, dy = a.reshape(self._a_shape), b.reshape(self._b_shape), dy.reshape(self.shape)
        yield from contract(f"{self.y},{self.b}->{self.a}", dy, b, da.reshape(a.shape))
        yield from contract(f"{self.a},{self.y}->{self.b}", a, dy, db.reshape(b.shape))


def _flattened(a: Shape, b: Shape, arguments: Flattening) -> _Product:
    if not a or not b:
        raise Error("its inputs must have at least one dimension")
    axis_a, axis_b = arguments.get("axis_a", 1), arguments.get("axis_b", 1)
    return _Product(matrix_shape(a, axis_a), matrix_shape(b, axis_b), arguments)


def _stacked(a: Shape, b: Shape, arguments: Stacking) -> _Product:
    if min(len(a), len(b)) > 1 and a[:-2] != b[:-2] and not arguments.get("broadcast"):
        raise Error("the dimensions before the last two differ. To broadcast, pass broadcast=1")
    return _Product(a, b, arguments)


def product_shape(a: Shape, b: Shape) -> Shape:
    """Give the shape of `np.matmul`'s result."""
    return _Product(a, b, {}).shape


def _check_gradient(dy: TensorSpec, shape: Shape) -> None:
    if dy.size != math.prod(shape):
        raise Error(f"the output's gradient must have shape {list(shape)}")


@operator("MatMul")
def matmul(
    a: Floats, b: Floats, like: Tensor | None = None, *, out: Tensor, **how: Unpack[Flattening]
) -> Launches:
    """Multiply two matrices, transposing each first if `trans_a` or `trans_b` says so.

    The inputs are flattened to matrices at `axis_a` and `axis_b`, both 1 by default. Caffe2's
    backward passes add a third input, `like`, whose shape the output then takes. With `keep_axes`,
    the output's rows and columns have the axes that were flattened into them.
    """
    yield from _flattened(a.shape, b.shape, how).forward(a, b, out)


@matmul.infer
def _(
    a: TensorSpec, b: TensorSpec, like: TensorSpec | None, **how: Unpack[Flattening]
) -> TensorSpec:
    y = TensorSpec(_flattened(a.shape, b.shape, how).shape, a.dtype)
    if how.get("keep_axes"):
        axis_a, axis_b = how.get("axis_a", 1), how.get("axis_b", 1)
        rows = a.shape[axis_a:] if how.get("trans_a") else a.shape[:axis_a]
        columns = b.shape[:axis_b] if how.get("trans_b") else b.shape[axis_b:]
        y = TensorSpec(rows + columns, a.dtype)
    if like is not None and like.size != y.size:
        raise Error(f"the product is {y}, which cannot take the third input's shape")
    return y if like is None else TensorSpec(like.shape, y.dtype)


@matmul.gradient
def _(
    net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference, **how: Unpack[Flattening]
) -> Sequence[BlobReference]:
    return tuple(net.MatMulGradient([a, b, dy], 2, **how))


@operator("MatMulGradient", outputs=2)
def matmul_gradient(
    a: Floats, b: Floats, dy: Floats, *, out: Sequence[Tensor], **how: Unpack[Flattening]
) -> Launches:
    """Give the gradients of both inputs of MatMul."""
    yield from _flattened(a.shape, b.shape, how).backward(a, b, dy, *out)


@matmul_gradient.infer
def _(
    a: TensorSpec, b: TensorSpec, dy: TensorSpec, **how: Unpack[Flattening]
) -> Sequence[TensorSpec]:
    _check_gradient(dy, _flattened(a.shape, b.shape, how).shape)
    return a, b


@operator("BatchMatMul")
def batch_matmul(a: Numbers, b: Numbers, *, out: Tensor, **how: Unpack[Stacking]) -> Launches:
    """Multiply stacks of matrices as `np.matmul` does, after `trans_a` and `trans_b`.

    The dimensions before the last two must be equal, unless `broadcast` is set. The product of two
    vectors has shape [1], unless `scalar` is set.
    """
    yield from _stacked(a.shape, b.shape, how).forward(a, b, out)


@batch_matmul.infer
def _(a: TensorSpec, b: TensorSpec, **how: Unpack[Stacking]) -> TensorSpec:
    shape = _stacked(a.shape, b.shape, how).shape
    return TensorSpec(shape if shape or how.get("scalar") else (1,), a.dtype)


@batch_matmul.gradient
def _(
    net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference, **how: Unpack[Stacking]
) -> Sequence[BlobReference]:
    return tuple(net.BatchMatMulGradient([a, b, dy], 2, **how))


@operator("BatchMatMulGradient", outputs=2)
def batch_matmul_gradient(
    a: Reals, b: Reals, dy: Reals, *, out: Sequence[Tensor], **how: Unpack[Stacking]
) -> Launches:
    """Give the gradients of both inputs of BatchMatMul."""
    yield from _stacked(a.shape, b.shape, how).backward(a, b, dy, *out)


@batch_matmul_gradient.infer
def _(
    a: TensorSpec, b: TensorSpec, dy: TensorSpec, **how: Unpack[Stacking]
) -> Sequence[TensorSpec]:
    _check_gradient(dy, _stacked(a.shape, b.shape, how).shape)
    return a, b


@operator("DotProduct")
def dot_product(a: Floats, b: Floats, *, out: Tensor) -> Launches:
    """Give `sum(a[n] * b[n])` for each `n` of the first axis."""
    yield from contract("nk,nk->n", as_rows(a), as_rows(b), out)


@dot_product.infer
def _(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return TensorSpec(same_shapes(a, b).shape[:1] or (1,), a.dtype)


@dot_product.gradient
def _(
    net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference
) -> Sequence[BlobReference]:
    return tuple(net.DotProductGradient([a, b, dy], 2))


@operator("DotProductGradient", outputs=2)
def dot_product_gradient(a: Floats, b: Floats, dy: Floats, *, out: Sequence[Tensor]) -> Launches:
    """Give the gradients of both inputs of DotProduct."""
    for other, gradient in zip((b, a), out, strict=True):
        yield functools.partial(np.multiply, as_rows(other), dy.reshape(-1, 1), as_rows(gradient))


@dot_product_gradient.infer
def _(a: TensorSpec, b: TensorSpec, dy: TensorSpec) -> Sequence[TensorSpec]:
    _check_gradient(dy, same_shapes(a, b).shape[:1] or (1,))
    return a, b
