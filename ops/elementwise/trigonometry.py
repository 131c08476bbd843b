"""The circular and hyperbolic functions, and their inverses. Tanh is among the activations."""

import functools
from collections.abc import Callable

import numpy as np

from blobnet.ops.common import like_input
from blobnet.runtime import BlobReference, Launches, Net, Reals, Tensor, operator

Slope = Callable[[Net, BlobReference], BlobReference]


def _declare(name: str, ufunc: np.ufunc, what: str, slope: Slope) -> None:
    def apply(x: Reals, *, out: Tensor) -> Launches:
        yield functools.partial(ufunc, x, out)

    def gradient(net: Net, dy: BlobReference, *, x: BlobReference) -> BlobReference:
        return net.Mul([dy, slope(net, x)])

    apply.__doc__ = f"Give the {what} of `x`."
    declared = operator(name, in_place=True)(apply)
    declared.infer(like_input)
    declared.gradient(gradient)


def _quadratic(scale: float, shift: float, power: float) -> Slope:
    """The slope of every inverse is `(scale * x**2 + shift) ** power`, up to its sign."""
    return lambda net, x: net.Pow(net.Affine(net.Sqr(x), scale=scale, shift=shift), exponent=power)


_ARCSINE_SLOPE = _quadratic(-1, 1, -0.5)

_declare("Sin", np.sin, "sine", lambda net, x: net.Cos(x))
_declare("Cos", np.cos, "cosine", lambda net, x: net.Negative(net.Sin(x)))
_declare("Tan", np.tan, "tangent", lambda net, x: net.Pow(net.Cos(x), exponent=-2.0))
_declare("Sinh", np.sinh, "hyperbolic sine", lambda net, x: net.Cosh(x))
_declare("Cosh", np.cosh, "hyperbolic cosine", lambda net, x: net.Sinh(x))
_declare("Asin", np.arcsin, "arcsine", _ARCSINE_SLOPE)
_declare("Acos", np.arccos, "arccosine", lambda net, x: net.Negative(_ARCSINE_SLOPE(net, x)))
_declare("Atan", np.arctan, "arctangent", _quadratic(1, 1, -1))
_declare("Asinh", np.arcsinh, "inverse hyperbolic sine", _quadratic(1, 1, -0.5))
_declare("Acosh", np.arccosh, "inverse hyperbolic cosine", _quadratic(1, -1, -0.5))
_declare("Atanh", np.arctanh, "inverse hyperbolic tangent", _quadratic(-1, 1, -1))
