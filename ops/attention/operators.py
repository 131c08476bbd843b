"""Attention and its gradient, which read and write transposed tensors where they lie."""

import string
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from blobnet.ops.attention import kernels
from blobnet.ops.common import broadcast_shape
from blobnet.ops.elementwise.broadcasts import sum_into
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.kernels.simd import LANES
from blobnet.ops.linalg.contraction import broadcast, contract
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Launches,
    Net,
    Shape,
    Tensor,
    TensorSpec,
    operator,
    scratch,
)


class Arguments(TypedDict, total=False):
    scale: float
    overwrites: bool
    zero_nans: bool
    q_axes: Sequence[int]
    k_axes: Sequence[int]
    v_axes: Sequence[int]
    out_axes: Sequence[int]


@operator("Attention", inputs=(3, 5))
def attention(
    q: Floats, k: Floats, v: Floats, *masks: Floats, out: Tensor, **how: Unpack[Arguments]
) -> Launches:
    """Give `softmax(scale * q @ k.T + mask) @ v` for stacks of matrices. Rewrite passes make it.

    All leading axes broadcast. With `overwrites`, a first mask comes before the one that is added,
    if there is that: where it is not 0, it takes the score's place. With `zero_nans`, a query whose
    weights are NaN, as when it may see no key, gets weights of 0.

    `q_axes`, `k_axes` and `v_axes` transpose those inputs first, and `out_axes` the result.
    """
    layer = _Layer([q, k, v], masks, out, how)
    yield from layer.weigh()
    yield from layer.product("ij,jf->if", layer.weights, layer.v, layer.y)


@operator("AttentionGradient", inputs=(4, 6), outputs=(3, 4))
def attention_gradient(
    dy: Floats, *inputs: Floats, out: Sequence[Tensor], **how: Unpack[Arguments]
) -> Launches:
    """Give the gradients of Attention's `q`, `k` and `v`, and optionally of the mask that is added.

    It takes the gradient of the output, and then the inputs. The weights are computed anew.
    """
    layer, (dq, dk, dv) = _Layer(inputs[:3], inputs[3:], dy, how), _transposed(out[:3], how)
    padded, weights = scratch(layer.padded.shape), layer.weights
    slopes = padded[..., : weights.shape[-1]]
    yield from layer.weigh()
    yield from _gathered(lambda x: layer.product("ij,if->jf", weights, layer.y, x), layer.v, dv)
    yield from layer.product("if,jf->ij", layer.y, layer.v, slopes)
    if weights.size:
        yield kernels.go_back(layer.padded, padded, weights.shape, layer.masks, how)
    if len(out) > 3:
        yield from _gathered(lambda x: iter([copy_view(weights, x)]), weights, out[3])
    yield from _gathered(lambda x: layer.product("ij,jf->if", slopes, layer.k, x), layer.q, dq)
    yield from _gathered(lambda x: layer.product("ij,if->jf", slopes, layer.q, x), layer.k, dk)


class _Layer:
    """The tensors of one attention, as stacks of one shape. `y` is the output or its gradient."""

    def __init__(
        self, inputs: Sequence[Tensor], masks: Sequence[Tensor], y: Tensor, how: Arguments
    ) -> None:
        axes, (q, k, v) = how.get("out_axes"), _transposed(inputs, how)
        self.y = y.transpose(sorted(range(y.ndim), key=axes.__getitem__)) if axes else y
        (*stack, queries, _), keys = self.y.shape, v.shape[-2]
        self.q = _spread(q, (*stack, queries, q.shape[-1]))
        self.k, self.v = (_spread(x, (*stack, keys, x.shape[-1])) for x in (k, v))
        # Rows of whole vectors spare the softmax a last, partial one.
        self.padded = scratch((*stack, queries, -(-keys // LANES) * LANES))
        self.weights, self.masks = self.padded[..., :keys], list(masks)
        self._stack, self._how = string.ascii_uppercase[: len(stack)], how

    def product(self, formula: str, a: Tensor, b: Tensor, out: Tensor) -> Launches:
        stacked = formula.replace(",", f",{self._stack}").replace(">", f">{self._stack}")
        return contract(self._stack + stacked, a, b, out)

    def weigh(self) -> Launches:
        yield from self.product("if,jf->ij", self.q, self.k, self.weights)
        if not self.weights.size:
            return
        for n, mask in enumerate(self.masks):
            if mask.shape[-1:] != self.weights.shape[-1:]:
                self.masks[n] = scratch((*mask.shape[:-1], self.weights.shape[-1]))
                yield copy_view(mask, self.masks[n])
        yield kernels.weigh(self.padded, self.weights.shape, self.masks, self._how)


def _orders(how: Arguments) -> list[Sequence[int] | None]:
    return [how.get("q_axes"), how.get("k_axes"), how.get("v_axes")]


def _transposed(qkv: Sequence[Tensor], how: Arguments) -> list[Tensor]:
    return [x.transpose(axes) if axes else x for x, axes in zip(qkv, _orders(how), strict=True)]


def _spread(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else broadcast(x, shape)


def _gathered(fill: Callable[[Tensor], Launches], spread: Tensor, gradient: Tensor) -> Launches:
    """Have `fill` give the gradient of a tensor as it was `spread`, and sum that to its shape."""
    whole = gradient if gradient.shape == spread.shape else scratch(spread.shape)
    yield from fill(whole)
    if whole is not gradient:
        aligned = gradient[(np.newaxis,) * (whole.ndim - gradient.ndim) + (...,)]
        yield from (
            sum_into(whole, aligned)
            if whole.shape != aligned.shape
            else [copy_view(whole, aligned)]
        )


@attention.infer
def _attended(*xs: TensorSpec, **how: Unpack[Arguments]) -> TensorSpec:
    q, k, v = (_permuted(x.shape, axes) for x, axes in zip(xs, _orders(how), strict=False))
    masks, overwrites = [x.shape for x in xs[3:]], how.get("overwrites", False)
    if not overwrites <= len(masks) <= overwrites + 1:
        raise Error("it takes a mask to add, if any, after one more with `overwrites`")
    if min(map(len, (q, k, v))) < 2 or q[-1] != k[-1]:
        raise Error("queries and keys must be matrices, with equally many features")
    if (scores := broadcast_shape((*q[:-1], 1), (*k[:-2], 1, k[-2]), *masks)) is None:
        raise Error("the shapes of the queries, the keys and the masks do not broadcast")
    if scores[-1] != v[-2] or (stack := broadcast_shape(scores[:-2], v[:-2])) is None:
        raise Error(f"scores of shape {list(scores)} cannot weigh values of shape {list(v)}")
    return TensorSpec(_permuted((*stack, scores[-2], v[-1]), how.get("out_axes")))


@attention_gradient.infer
def _(dy: TensorSpec, *xs: TensorSpec, outputs: int, **how: Unpack[Arguments]) -> list[TensorSpec]:
    if dy != (y := _attended(*xs, **how)):
        raise Error(f"the output's gradient must be {y}")
    if len(found := [*xs[:3], *xs[3 + how.get("overwrites", False) :]]) < outputs:
        raise Error("with no mask to add, it has three outputs")
    return found


@attention.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
    overwriting = [None] * how.get("overwrites", False)
    found = net.AttentionGradient([dy, *inputs], len(inputs) - len(overwriting), **how)
    return [*found[:3], *overwriting, *found[3:]]


def _permuted(shape: Shape, axes: Sequence[int] | None) -> Shape:
    if axes and sorted(axes) != list(range(len(shape))):
        raise Error(f"axes {list(axes)} must name each of the {len(shape)} axes once")
    return tuple(shape[axis] for axis in axes) if axes else shape
