"""Mod."""

import functools

import numpy as np

from blobnet.ops.common import check_same_type
from blobnet.ops.elementwise.arithmetic import check_divisor
from blobnet.ops.elementwise.broadcasts import broadcast_spec
from blobnet.ops.elementwise.elements import Numeric
from blobnet.runtime import BlobReference, Launches, Net, Tensor, TensorSpec, operator


@operator("Mod")
def mod(a: Numeric, b: Numeric, *, fmod: bool = False, out: Tensor) -> Launches:
    """Give the remainder of `a / b`, which has the sign of `b`, or with `fmod` that of `a`.

    The inputs broadcast as in NumPy.
    """
    check_same_type(a, b)
    if b.dtype.kind != "f":
        yield functools.partial(check_divisor, b, out)
    yield functools.partial(np.fmod if fmod else np.mod, a, b, out)


@mod.infer
def _(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return broadcast_spec(a, b)


@mod.gradient
def _(
    net: Net, dy: BlobReference, *, a: BlobReference, b: BlobReference, out: BlobReference
) -> list[BlobReference]:
    minus_quotient = net.Round(net.Div([net.Sub([out, a]), b]))
    by_divisor = net.Mul([dy, minus_quotient])
    return [net.ExpandGradient([dy, a]), net.ExpandGradient([by_divisor, b])]
