"""Determinants, by elimination in float64. LAPACK's would depend on its number of threads."""

import numpy as np

from blobnet.runtime import BlobReference, Error, Net, Reals, Tensor, TensorSpec, operator


@operator("Det")
def det(x: Reals, *, out: Tensor) -> None:
    """Give the determinant of each square matrix in the last two axes of `x`."""
    out.ravel()[:] = _eliminate(_stack(x, out.size))


@det.infer
def _determinants_of(x: TensorSpec) -> TensorSpec:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Error("its last two axes must hold square matrices")
    return TensorSpec(x.shape[:-2], x.dtype)


@det.gradient
def _(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
    return net.DetGradient([dy, x])


@operator("DetGradient")
def det_gradient(dy: Reals, x: Reals, *, out: Tensor) -> None:
    """Give the gradient of Det's `x`, which is `dy` times the matrix of cofactors."""
    matrices, size = _stack(x, dy.size), x.shape[-1]
    both = np.concatenate([matrices, np.broadcast_to(np.eye(size), matrices.shape)], 2)
    determinants = _eliminate(both)
    cofactors = determinants[:, None, None] * both[..., size:].swapaxes(1, 2)
    # A singular matrix has no inverse to take them from.
    singular = matrices[determinants == 0]
    for i, j in np.ndindex(size, size) if singular.size else ():
        minors = np.delete(np.delete(singular, i, 1), j, 2)
        cofactors[determinants == 0, i, j] = (-1) ** (i + j) * _eliminate(minors)
    out[...] = (dy.reshape(-1, 1, 1) * cofactors).reshape(x.shape)


@det_gradient.infer
def _(dy: TensorSpec, x: TensorSpec) -> TensorSpec:
    if dy.size != _determinants_of(x).size:
        raise Error("the gradient must have an element for each matrix")
    return x


def _stack(x: Tensor, count: int) -> Tensor:
    return x.reshape(count, *x.shape[-2:]).astype(np.float64)


def _eliminate(rows: Tensor) -> Tensor:
    """Reduce each matrix's leading square to the identity, in place, and give its determinant."""
    determinants, each = np.ones(len(rows)), np.arange(len(rows))
    for k in range(rows.shape[1]):
        best = k + np.abs(rows[:, k:, k]).argmax(1)
        leading = rows[each, best]
        rows[each, best] = rows[:, k]
        pivots = leading[:, k, None].copy()
        determinants *= np.where(best == k, 1, -1) * pivots[:, 0]
        leading /= np.where(pivots == 0, 1, pivots)
        rows -= rows[:, :, k, None] * leading[:, None]
        rows[:, k] = leading
    return determinants
