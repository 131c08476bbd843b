"""Einsum, as a series of contractions of two tensors at a time."""

import functools
import itertools
import math
import re
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blobnet.ops.common import check_same_type
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.linalg.contraction import contract
from blobnet.runtime import (
    MANY,
    BlobReference,
    Error,
    Launches,
    Net,
    Numbers,
    Reals,
    Shape,
    Tensor,
    TensorSpec,
    allocate,
    operator,
)

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@operator("Einsum")
def einsum(*xs: Numbers, equation: str, out: Tensor) -> Launches:
    """Give `np.einsum(equation, *xs)`."""
    check_same_type(*xs)
    named = _Equation(equation, [x.shape for x in xs])
    yield from _evaluate(list(map(_Term.of, named.inputs, xs)), _Term.of(named.output, out))


@einsum.infer
def _(*xs: TensorSpec, equation: str) -> TensorSpec:
    return TensorSpec(_Equation(equation, [x.shape for x in xs]).shape, xs[0].dtype)


@einsum.gradient
def _(net: Net, dy: BlobReference, *, xs: Sequence[BlobReference], equation: str) -> Any:
    return net.EinsumGradient([dy, *xs], len(xs), equation=equation)


@operator("EinsumGradient", inputs=(2, MANY), outputs=(1, MANY))
def einsum_gradient(dy: Reals, *xs: Reals, equation: str, out: Sequence[Tensor]) -> Launches:
    """Give the gradients of all the inputs of Einsum."""
    check_same_type(dy, *xs)
    named = _Equation(equation, [x.shape for x in xs])
    above, terms = _Term.of(named.output, dy), list(map(_Term.of, named.inputs, xs))
    for n, dx in enumerate(out):
        below = _Term.of(named.inputs[n], dx)
        if below.view.size < dx.size:
            yield functools.partial(dx.fill, 0)
        yield from _evaluate([above, *terms[:n], *terms[n + 1 :]], below)


@einsum_gradient.infer
def _(dy: TensorSpec, *xs: TensorSpec, equation: str) -> Sequence[TensorSpec]:
    if dy.shape != (shape := _Equation(equation, [x.shape for x in xs]).shape):
        raise Error(f"the output's gradient must have shape {list(shape)}")
    return xs


def subscripts_of(equation: str, count: int) -> tuple[list[str], str]:
    """Give the subscripts of the `count` inputs and of the output, with a dot for an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != count or not all(map(_SUBSCRIPTS.fullmatch, [*inputs, output])):
        raise Error(f"{equation!r:.80} is not an equation for {count} inputs")
    if not arrow:
        output = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    if any(x not in left or output.count(x) > 1 for x in output.replace(".", "")):
        raise Error(f"each letter of the output of {equation!r:.80} must come once, from an input")
    return [each.replace("...", ".") for each in inputs], output.replace("...", ".")


class _Equation:
    """An equation with a letter for every axis, those of its ellipses too."""

    def __init__(self, equation: str, shapes: Sequence[Shape]) -> None:
        inputs, output = subscripts_of(equation, len(shapes))
        hidden = [
            len(x) - len(axes.replace(".", "")) for axes, x in zip(inputs, shapes, strict=True)
        ]
        spare = "".join(x for x in string.ascii_letters if x not in equation)[: max(hidden)]
        self.inputs = [
            axes.replace(".", spare[len(spare) - count :])
            for axes, count in zip(inputs, hidden, strict=True)
        ]
        self.output = output.replace(".", spare)
        sizes: dict[str, int] = {}
        for position, (axes, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if len(axes) != len(shape):
                raise Error(f"the equation does not fit the {len(shape)} axes of input {position}")
            own: dict[str, int] = {}
            for axis, size in zip(axes, shape, strict=True):
                other = sizes.get(axis, 1)
                if own.setdefault(axis, size) != size or (size != other and 1 not in (size, other)):
                    raise Error(f"the equation pairs axes of the sizes {other} and {size}")
                sizes[axis] = other if size == 1 else size
        self.shape = tuple(sizes[axis] for axis in self.output)


class _Term(NamedTuple):
    """A view with named axes, none of which is named twice or has size 1."""

    axes: str
    view: Tensor

    @classmethod
    def of(cls, axes: str, x: Tensor) -> Self:
        """Axes of one name become their diagonal. Those of size 1 go, which broadcasts them."""
        sizes = {axis: size for axis, size in zip(axes, x.shape, strict=True) if size != 1}
        steps = [
            sum(itertools.compress(x.strides, (each == axis for each in axes))) for axis in sizes
        ]
        return cls("".join(sizes), as_strided(x, list(sizes.values()), steps))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.view.shape, strict=True))


def _evaluate(terms: list[_Term], out: _Term) -> Launches:
    """Sum the product of `terms` into `out`, and repeat it along the axes that only `out` has."""
    for n, term in enumerate(terms):
        needed = _needed(out, terms, [n])
        if summed := tuple(k for k, axis in enumerate(term.axes) if axis not in needed):
            terms[n] = total = _result([term], needed)
            yield functools.partial(np.add.reduce, term.view, summed, term.view.dtype, total.view)
    while len(terms) > 1:
        pair = min(
            itertools.combinations(range(len(terms)), 2),
            key=lambda pair: math.prod((terms[pair[0]].sizes | terms[pair[1]].sizes).values()),
        )
        a, b = (terms[n] for n in pair)
        is_last = len(terms) == 2 and set(out.axes) <= set(a.axes + b.axes)
        product = out if is_last else _result([a, b], _needed(out, terms, pair))
        yield from contract(f"{a.axes},{b.axes}->{product.axes}", a.view, b.view, product.view)
        terms = [product, *(term for n, term in enumerate(terms) if n not in pair)]
    if (total := terms[0]) is not out:
        lacking = "".join(axis for axis in out.axes if axis not in total.axes)
        yield copy_view(
            total.view, out.view.transpose([*map(out.axes.index, lacking + total.axes)])
        )


def _needed(out: _Term, terms: Sequence[_Term], but: Collection[int]) -> str:
    return out.axes + "".join(term.axes for n, term in enumerate(terms) if n not in but)


def _result(factors: Sequence[_Term], needed: str) -> _Term:
    """Give memory for a product, summed over the axes that are not `needed`."""
    sizes = {axis: size for x in factors for axis, size in x.sizes.items() if axis in needed}
    return _Term("".join(sizes), allocate(tuple(sizes.values()), factors[0].view.dtype))
