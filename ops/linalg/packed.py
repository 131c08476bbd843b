"""Products with a matrix that is packed beforehand, since many products will read it."""

import functools

import numpy as np

from blobnet.ops.common import same_shapes
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.kernels.layouts import KernelCall, first_element, merged
from blobnet.ops.linalg import tile
from blobnet.ops.linalg.contraction import Epilogue, Product, Stack
from blobnet.runtime import (
    Error,
    Floats,
    Launch,
    Launches,
    Shape,
    Tensor,
    TensorSpec,
    operator,
)
from blobnet.runtime.schemas.schema import own_operators


def shape_of_panels(matrix: Shape) -> Shape:
    (depth, width), (_, columns) = matrix, tile.shape()
    return -(-width // columns), depth, columns


def _pieces(matrix: Tensor, panels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Give the parts of `panels`, each with what belongs there."""
    (depth, width), columns = matrix.shape, panels.shape[2]
    whole, rest = divmod(width, columns)
    pieces: list[tuple[Tensor, Tensor]] = [
        (matrix[:, : width - rest].reshape(depth, whole, columns).swapaxes(0, 1), panels[:whole])
    ]
    if rest:
        padding = np.zeros((depth, columns - rest), np.float32)
        pieces += (matrix[:, -rest:], panels[-1, :, :rest]), (padding, panels[-1, :, rest:])
    return pieces


def pack(matrix: Tensor, panels: Tensor) -> Launches:
    return (copy_view(*piece) for piece in _pieces(matrix, panels))


def multiply(
    x: Tensor,
    panels: Tensor,
    bias: Tensor,
    out: Tensor,
    addend: Tensor | None = None,
    *,
    relu: bool = False,
) -> Launch:
    """Set `out` to `x @ matrix + bias + addend`. No row has gaps. `addend` lies as `out` does."""
    pitches = x.strides[0] // x.itemsize, out.strides[0] // out.itemsize
    plan = _plan(out.shape, panels.shape, *pitches, Epilogue(addend is not None, relu))
    return plan.launch(
        *map(first_element, (x, panels, out, bias, out if addend is None else addend))
    )


@functools.lru_cache(maxsize=512)
def _plan(
    shape: Shape, panels: Shape, x_pitch: int, out_pitch: int, options: Epilogue
) -> KernelCall:
    (height, width), (count, depth, columns), one = shape, panels, merged([])
    product = Product(
        Stack(one, [(height, x_pitch)], [(depth, 1)]),
        Stack(one, [(depth, columns)], merged([(columns, 1), (count, depth * columns)])),
        Stack(one, [(height, out_pitch)], [(width, 1)]),
        Stack(one, [(height, 0)], [(width, 1)]),
    )
    is_one_row = height == 1 and columns == tile.shape()[1]
    return product.by_row(options) if is_one_row else product.by_tiles(options)


@operator("PackMatrix")
def pack_matrix(w: Floats, *, transposed: bool = False, out: Tensor) -> None:
    """Give a matrix, or its transpose, as the panels of PackedFC. Rewrite passes make it."""
    for source, target in _pieces(w.T if transposed else w, out):
        target[...] = source


@pack_matrix.infer
def _(w: TensorSpec, *, transposed: bool) -> TensorSpec:
    if w.ndim != 2:
        raise Error("it needs a matrix")
    return TensorSpec(shape_of_panels(w.shape[:: -1 if transposed else 1]))


own_operators["PackMatrix"].prepares_constants = True


@operator("PackedFC")
def packed_fc(
    x: Floats,
    panels: Floats,
    b: Floats,
    addend: Floats | None = None,
    *,
    relu: bool = False,
    out: Tensor,
) -> Launches:
    """Compute `x @ w + b + addend` along the last axis, and with `relu` Relu too.

    Rewrite passes make it. `panels` is `w`, cut into strips of equally many columns, of which the
    last is padded: `[strips, features, columns]`. `addend` has the shape of the result.
    """
    if out.size:
        rows = x.reshape(-1, x.shape[-1])
        yield multiply(rows, panels, b, out.reshape(-1, len(b)), addend, relu=relu)


@packed_fc.infer
def _(x: TensorSpec, panels: TensorSpec, b: TensorSpec, addend: TensorSpec | None) -> TensorSpec:
    if panels.ndim != 3 or b.ndim != 1 or not 0 < b.size * panels.shape[1] <= panels.size:
        raise Error("it needs panels of three axes, and a bias for each of their columns")
    if x.shape[-1:] != panels.shape[1:2]:
        raise Error(f"the input's last axis must have the weights' {panels.shape[1]} features")
    y = TensorSpec((*x.shape[:-1], b.size), x.dtype)
    return same_shapes(y, addend or y)
