"""Discrete Fourier transforms, of tensors whose last axis holds real and imaginary parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.shapes.sizes import number_from
from blobnet.runtime import (
    BlobReference,
    Error,
    Net,
    Reals,
    Sizes,
    Tensor,
    TensorSpec,
    operator,
)
from blobnet.runtime.graph.inference import spec_of


class Transform(TypedDict, total=False):
    axis: int
    length: int
    inverse: bool
    onesided: bool


class _Plan(NamedTuple):
    axis: int
    length: int
    inverse: bool
    onesided: bool

    @property
    def bins(self) -> int:
        return self.length // 2 + 1 if self.onesided else self.length


@operator("DFT")
def dft(
    x: Reals,
    given_axis: Sizes | None = None,
    given_length: Sizes | None = None,
    *,
    out: Tensor,
    **how: Unpack[Transform],
) -> None:
    """Give the discrete Fourier transform of `x` along `axis`, or its `inverse`.

    The last axis of `x` has size 1 for real numbers, or 2 for complex ones, as has the result's.
    `axis`, by default -2, and `length`, to which the signal is cut or padded, are arguments or
    inputs. With `onesided`, the signal is real and the spectrum has only its first half.
    """
    axis, length, inverse, onesided = _plan_of(x, given_axis, given_length, how=how)
    transforms = (np.fft.rfft, np.fft.irfft) if onesided else (np.fft.fft, np.fft.ifft)
    _store(transforms[inverse](_joined(x), length, axis), out)


@dft.infer
def _transformed(x: TensorSpec, *given: TensorSpec, **how: Unpack[Transform]) -> TensorSpec | None:
    if (plan := _plan(x, *given, how=how)) is None:
        return None
    shape = list(x.shape)
    shape[plan.axis] = plan.length if plan.inverse else plan.bins
    shape[-1] = 1 if plan.inverse and plan.onesided else 2
    return TensorSpec(shape, x.dtype)


@dft.gradient
def _(net: Net, dy: BlobReference, *, inputs: Sequence[BlobReference], **how: Any) -> Any:
    return net.DFTGradient([dy, *inputs], **how)


@operator("DFTGradient")
def dft_gradient(
    dy: Reals,
    x: Reals,
    given_axis: Sizes | None = None,
    given_length: Sizes | None = None,
    *,
    out: Tensor,
    **how: Unpack[Transform],
) -> None:
    """Give the gradient of DFT's `x`, from `dy`, that of its output."""
    axis, length, inverse, onesided = plan = _plan_of(x, given_axis, given_length, how=how)
    above = np.moveaxis(_joined(dy), axis, -1)
    # A transform's adjoint is its inverse, but for the scale.
    below = (np.fft.fft if inverse else np.fft.ifft)(above, length, norm="forward")
    if inverse and onesided:
        # These bins stood for their mirror images too.
        below = below[..., : plan.bins]
        below[..., 1 : (length + 1) // 2] *= 2
    used = min(below.shape[-1], x.shape[axis])
    out.fill(0)
    _store(below[..., :used], np.moveaxis(out, axis, -2)[..., :used, :])


@dft_gradient.infer
def _(dy: TensorSpec, x: TensorSpec, *given: TensorSpec, **how: Unpack[Transform]) -> TensorSpec:
    if (y := _transformed(x, *given, **how)) is not None and y.shape != dy.shape:
        raise Error(f"the output's gradient must be {y}")
    return x


def _plan(
    x: TensorSpec,
    given_axis: TensorSpec | None = None,
    given_length: TensorSpec | None = None,
    *,
    how: Transform,
) -> _Plan | None:
    inverse, onesided = how.get("inverse", False), how.get("onesided", False)
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise Error("its input needs a last axis of size 1 for real numbers, or 2 for complex ones")
    if onesided and not inverse and x.shape[-1] == 2:
        raise Error("only a real signal has a one-sided spectrum")
    if (axis := number_from(given_axis, how.get("axis", -2), "axis")) is None:
        return None
    if (axis := axis_index(axis, x.ndim)) == x.ndim - 1:
        raise Error("it cannot transform the last axis, which holds the parts of numbers")
    whole = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    if (length := number_from(given_length, how.get("length", whole), "length")) is None:
        return None
    if length < 1:
        raise Error(f"the signal's length must be at least 1, not {length}")
    return _Plan(axis, length, inverse, onesided)


def _plan_of(*inputs: Tensor | None, how: Transform) -> _Plan:
    plan = _plan(*(spec_of(each) for each in inputs if each is not None), how=how)
    assert plan is not None
    return plan


def _joined(x: Tensor) -> Tensor:
    """View the parts in the last axis as single numbers."""
    return (x.view(np.result_type(x, np.complex64)) if x.shape[-1] == 2 else x)[..., 0]


def _store(numbers: Tensor, out: Tensor) -> None:
    out[..., 0] = numbers.real
    if out.shape[-1] == 2:
        out[..., 1] = numbers.imag
