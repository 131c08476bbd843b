"""Products of matrices."""

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.base.errors import Error
from blobnet.runtime.schemas.versions import new_argument


@translates("mul", slots="X Y", keeps_sequences=True)
def mul(net: Builder, x: str, y: str, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> str:
    if min(x_num_col_dims, y_num_col_dims) < 1:
        raise Error("`x_num_col_dims` and `y_num_col_dims` must be positive")
    if net.is_stored_matrix(y) and y_num_col_dims == 1:
        return _layer(net, x, net.add("Transpose", y), axis=x_num_col_dims)
    return net.add("MatMul", x, y, axis_a=x_num_col_dims, axis_b=y_num_col_dims, keep_axes=True)


@translates("matmul", slots="X Y", keeps_sequences=True)
def matmul(
    net: Builder,
    x: str,
    y: str,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
) -> str:
    if transpose_X and transpose_Y and _are_vectors(net, x, y):
        # Unlike matmul_v2, it transposes a vector too: here into a column and a row.
        product = net.add("Mul", net.add("ExpandDims", x, dims=[1]), y)
    else:
        product = _product(net, x, y, transpose_X, transpose_Y)
    return product if alpha == 1 else net.add("Scale", product, scale=alpha)


changed(
    "matmul",
    "Let oneDNN reshape the second operand.",
    new_argument("fused_reshape_Y", "The shape that oneDNN gives to Y first.", []),
)


@translates("matmul_v2", slots="X Y")
def matmul_v2(net: Builder, x: str, y: str, *, trans_x: bool = False, trans_y: bool = False) -> str:
    return _product(net, x, y, trans_x, trans_y)


def _product(net: Builder, x: str, y: str, transpose_x: bool, transpose_y: bool) -> str:
    if net.is_stored_matrix(y) and not transpose_x:
        return _layer(net, x, y if transpose_y else net.add("Transpose", y), axis=-1)
    product = net.add("BatchMatMul", x, y, trans_a=transpose_x, trans_b=transpose_y, broadcast=True)
    return net.add("Squeeze", product, dims=[0]) if _are_vectors(net, x, y) else product


def _are_vectors(net: Builder, x: str, y: str) -> bool:
    return len(net.dims(x)) == len(net.dims(y)) == 1


def _layer(net: Builder, x: str, w: str, axis: int) -> str:
    """Multiply by FC, into whose bias of zeros the passes fold what follows."""
    zeros = net.add("ConstantFill", net.add("Shape", w, axes=[0]), input_as_shape=True)
    return net.add("FC", x, w, zeros, axis=axis)
