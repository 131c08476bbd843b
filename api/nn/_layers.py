"""Layers. Their parameters have PyTorch's names, layouts and first values."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from blobnet.base.errors import Error
from blobnet.nn._functions import attention, dropout, window
from blobnet.nn._leaves import weight
from blobnet.nn._modules import Module
from blobnet.nn._nodes import refusal
from blobnet.nn._numpy.shapes import expand_dims, split
from blobnet.nn._values import Value, as_value, call


def _affine(what: str, x: Value, matrix: Value, bias: Value | None) -> Value:
    if (x := as_value(x)).shape[-1:] != matrix.shape[1:]:
        raise refusal(what, f"the last axis must have {matrix.shape[1]} features", x)
    if bias is None:
        return call("BatchMatMul", x, matrix, trans_b=True, broadcast=True)
    return call("FC", x, matrix, bias, axis=x.ndim - 1)


class Linear(Module):
    """A fully connected layer, which computes `x @ weight.T + bias`.

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        bias: Whether to add a bias.

    Attributes:
        weight: A parameter of shape `(outputs, inputs)`.
        bias: A parameter of shape `(outputs,)`, or None.
    """

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self.weight = weight(outputs, inputs, fan_in=inputs)
        self.bias = weight(outputs, fan_in=inputs) if bias else None

    def forward(self, x: Value) -> Value:
        """Return a value of shape `(..., outputs)` for `x` of shape `(..., inputs)`."""
        return _affine(f"Linear{self.weight.shape[::-1]}", x, self.weight, self.bias)


class Embedding(Module):
    """A lookup table from integer ids to vectors.

    Args:
        count: The number of rows.
        width: The number of features in a row.
        sparse: Have optimizers update only the rows that a step has read, as large tables need.

    Attributes:
        weight: The table, a parameter of shape `(count, width)`.
    """

    def __init__(self, count: int, width: int, *, sparse: bool = False) -> None:
        self.weight, self._is_sparse = weight(count, width, std=1.0), sparse

    def forward(self, ids: Value) -> Value:
        """Return the rows for the integers `ids`, as a value of shape `(*ids.shape, width)`."""
        if (ids := as_value(ids)).dtype.kind not in "iu":
            raise refusal("Embedding", "ids are integers. Give their Input the dtype `int`", ids)
        ids = ids if ids.dtype == np.int32 else ids.astype(np.int64)
        how = {"wrap_indices": False, "dense_gradient": not self._is_sparse}
        return call("Gather", self.weight, ids, **how)


class Conv(Module):
    """A convolution over 1 to 3 spatial axes, for inputs of shape `(batch, channels, ...)`.

    Args:
        inputs: The number of input channels.
        outputs: The number of output channels.
        kernel: A number for a square 2-D kernel, or a size for each spatial axis, such as `(3,)`.
        stride: The step between windows: one number, or one for each axis.
        padding: Zeros on both sides of each axis, or "same" to keep the sizes if `stride` is 1.
        dilation: The spacing between the kernel's elements.
        groups: The number of groups of channels that are convolved separately. It must divide both
            `inputs` and `outputs`.
        bias: Whether to add a bias.

    Attributes:
        weight: A parameter of shape `(outputs, inputs // groups, *kernel)`.
        bias: A parameter of shape `(outputs,)`, or None.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | Literal["same"] = 0,
        *,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        sizes = tuple(kernel) if isinstance(kernel, Sequence) else (kernel, kernel)
        if groups < 1 or inputs % groups or outputs % groups:
            raise Error(f"{inputs} and {outputs} channels do not divide into {groups} groups.")
        fan_in = inputs // groups * math.prod(sizes)
        self.weight = weight(outputs, inputs // groups, *sizes, fan_in=fan_in)
        self.bias = weight(outputs, fan_in=fan_in) if bias else None
        pads = 0 if padding == "same" else padding
        self._how = window(len(sizes), pads, kernels=sizes, strides=stride, dilations=dilation)
        self._how |= {"group": groups, "same_pad": padding == "same" or None}

    def forward(self, x: Value) -> Value:
        """Return a value of shape `(batch, outputs, ...)` for `x` of `(batch, inputs, ...)`."""
        if (x := as_value(x)).ndim != self.weight.ndim:
            kernel = self.weight.shape[2:]
            reason = f"a kernel of {kernel} needs a batch, channels and {len(kernel)} more axes"
            raise refusal("Conv", f"{reason}. For one axis, give the kernel as (3,)", x)
        return call("Conv", x, self.weight, *[] if self.bias is None else [self.bias], **self._how)


class Dropout(Module):
    """Zeroes random elements in a training net, and scales the rest by `1 / (1 - rate)`.

    Args:
        rate: The probability that an element is zeroed: at least 0, and below 1.
    """

    def __init__(self, rate: float = 0.5) -> None:
        self._rate = rate

    def forward(self, x: Value) -> Value:
        """Return `x` with dropout applied in a training net, and unchanged in an evaluation net."""
        return dropout(x, self._rate)


class Attention(Module):
    """Multi-head attention, like PyTorch's `MultiheadAttention` with `batch_first=True`.

    Args:
        width: The number of features, which `heads` must divide.
        heads: The number of attention heads.
        causal: Let each position attend only to itself and those before it.
        dropout: The fraction of the attention weights that is dropped in training.
        bias: Whether the projections have biases.

    Attributes:
        in_proj_weight: The stacked query, key and value projections, of shape `(3 * width, width)`.
        in_proj_bias: Their biases, of shape `(3 * width,)`, or None.
        out_proj: The output projection, a `Linear`.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        if heads < 1 or width % heads:
            raise Error(f"A width of {width} does not divide into {heads} heads.")
        self.in_proj_weight = weight(3 * width, width, fan_in=2 * width / 3)
        self.in_proj_bias = weight(3 * width) if bias else None
        self.out_proj = Linear(width, width, bias=False)
        self.out_proj.bias = weight(width) if bias else None
        self._heads, self._is_causal, self._rate = heads, causal, dropout

    def forward(
        self, x: Value, context: Value | None = None, *, mask: Value | None = None
    ) -> Value:
        """Attend from `x` to `context`, and return a value of the shape of `x`.

        Args:
            x: The source of the queries, of shape `(batch, queries, width)`.
            context: The source of the keys and values, of shape `(batch, keys, width)`. By default,
                `x`.
            mask: Bools of shape `(batch, keys)`, `(batch, queries, keys)` or
                `(batch, heads, queries, keys)`. They are true where a key may be attended to, which
                is the opposite of PyTorch's `key_padding_mask`.
        """
        if x.ndim != 3 or (context is not None and context.ndim != 3):
            raise refusal("Attention", "it needs the axes (batch, positions, width)", x)
        width = x.shape[-1]
        if context is None:
            parts = split(self._projected(x, slice(None)), 3, -1)
        else:
            queries = self._projected(x, slice(width))
            parts = [queries, *split(self._projected(context, slice(width, None)), 2, -1)]
        q, k, v = (y.reshape(*y.shape[:2], self._heads, -1).swapaxes(1, 2) for y in parts)
        if mask is not None:
            mask = expand_dims(mask := as_value(mask), list(range(1, 5 - mask.ndim)))
        y = attention(q, k, v, mask, causal=self._is_causal, dropout_rate=self._rate)
        return self.out_proj.forward(y.swapaxes(1, 2).flatten(2))

    def _projected(self, x: Value, rows: slice) -> Value:
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        return _affine("Attention", x, self.in_proj_weight[rows], bias)
