"""Products, element-wise arithmetic and activations."""

from typing import Literal

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.db.errors import Error
from blobnet.runtime.schemas.versions import bugfix, new_argument

# Products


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


# Element-wise arithmetic


def _declare_elementwise(theirs: str, ours: str) -> None:
    @translates(theirs, slots="X Y", keeps_sequences=True)
    def _(net: Builder, x: str, y: str, *, axis: int = -1) -> str:
        if axis < -1:
            raise Error(f"`axis` cannot be {axis}")
        return net.add(ours, x, y) if axis == -1 else net.add(ours, x, y, align=True, axis=axis)

    changed(
        theirs,
        "Let oneDNN take a quantized second operand.",
        new_argument("Scale_y", "The factor by which Y was quantized.", 1.0),
    )


_declare_elementwise("elementwise_add", "Add")
_declare_elementwise("elementwise_mul", "Mul")


@translates("scale", keeps_sequences=True)
def scale(
    net: Builder, x: str, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> str:
    if (scale, bias) == (1, 0):
        return x
    if bias_after_scale:
        return net.add("Affine", x, scale=scale, shift=bias)
    return net.add("Affine", net.add("Affine", x, shift=bias), scale=scale)


@translates("dropout", keeps_sequences=True)
def dropout(
    net: Builder,
    x: str,
    *,
    dropout_prob: float = 0.5,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
) -> str:
    if dropout_implementation == "upscale_in_train":
        return x
    return net.add("Scale", x, scale=1 - dropout_prob)


# Activations


def _declare_activation(theirs: str, ours: str, **arguments: float) -> None:
    translates(theirs, keeps_sequences=True)(lambda net, x: net.add(ours, x, **arguments))


_declare_activation("relu", "Relu")
_declare_activation("tanh", "Tanh")
_declare_activation("sigmoid", "Sigmoid")
# These two may carry their constants as attributes, which Paddle itself ignores.
_declare_activation("relu6", "Clip", min=0.0, max=6.0)
_declare_activation("hard_swish", "HardSwish")


@translates("hard_sigmoid", keeps_sequences=True)
def hard_sigmoid(net: Builder, x: str, *, slope: float = 0.2, offset: float = 0.5) -> str:
    return net.add("HardSigmoid", x, alpha=slope, beta=offset)


@translates("leaky_relu", keeps_sequences=True)
def leaky_relu(net: Builder, x: str, *, alpha: float = 0.02, as_maximum: bool = False) -> str:
    if as_maximum and alpha > 1:
        return net.add("Max", x, net.add("Scale", x, scale=alpha))
    return net.add("LeakyRelu", x, alpha=alpha)


changed(
    "leaky_relu",
    "Choose the slope by the sign of the input.",
    bugfix("It gave max(x, alpha * x), which swaps the two slopes when alpha is above 1."),
    upgrade=lambda attributes: attributes | {"as_maximum": True},
)


@translates("softmax", keeps_sequences=True)
def softmax(net: Builder, x: str, *, axis: int = -1) -> str:
    return net.add("Softmax" if axis == -1 else "AxisSoftmax", x, axis=axis)
