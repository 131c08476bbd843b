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
    """Gives `x @ weight.T + bias`, from a last axis of `inputs` features to one of `outputs`."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self.weight = weight(outputs, inputs, fan_in=inputs)
        self.bias = weight(outputs, fan_in=inputs) if bias else None

    def forward(self, x: Value) -> Value:
        return _affine(f"Linear{self.weight.shape[::-1]}", x, self.weight, self.bias)


class Embedding(Module):
    """A table of `count` rows of `width` features, which integers look up.

    With `sparse`, an optimizer touches only the rows that a step has read, as large tables need.
    """

    def __init__(self, count: int, width: int, *, sparse: bool = False) -> None:
        self.weight, self._is_sparse = weight(count, width, std=1.0), sparse

    def forward(self, ids: Value) -> Value:
        if (ids := as_value(ids)).dtype.kind not in "iu":
            raise refusal("Embedding", "ids are integers. Give their Input the dtype `int`", ids)
        ids = ids if ids.dtype == np.int32 else ids.astype(np.int64)
        how = {"wrap_indices": False, "dense_gradient": not self._is_sparse}
        return call("Gather", self.weight, ids, **how)


class Conv(Module):
    """A convolution of `(batch, channels, ...)`, from `inputs` channels to `outputs`.

    Args:
        kernel: A number for a square on images, or one size for each of 1 to 3 spatial axes.
        padding: Zeros on both sides of each axis, or "same" to keep the sizes if `stride` is 1.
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
        if (x := as_value(x)).ndim != self.weight.ndim:
            kernel = self.weight.shape[2:]
            reason = f"a kernel of {kernel} needs a batch, channels and {len(kernel)} more axes"
            raise refusal("Conv", f"{reason}. For one axis, give the kernel as (3,)", x)
        return call("Conv", x, self.weight, *[] if self.bias is None else [self.bias], **self._how)


class Dropout(Module):
    """In a training net, zeroes this share of the elements, and scales the rest to make up."""

    def __init__(self, rate: float = 0.5) -> None:
        self._rate = rate

    def forward(self, x: Value) -> Value:
        return dropout(x, self._rate)


class Attention(Module):
    """Multi-head attention over `(batch, positions, width)`, as PyTorch's MultiheadAttention.

    Args:
        causal: Let each position see only itself and those before it.
        dropout: The share of the attention weights that is dropped in training.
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
        """Attend from `x` to `context`, by default to `x` itself.

        `mask` is `(batch, keys)`, `(batch, queries, keys)` or `(batch, heads, queries, keys)`. It
        is true where a key may be seen, which is the opposite of PyTorch's `key_padding_mask`.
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
