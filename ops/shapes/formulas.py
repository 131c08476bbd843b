"""SizesOf, which does in one step the arithmetic on shapes that exporters spell out."""

import operator as arithmetic
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blobnet.ops.common import axis_index
from blobnet.ops.kernels.copies import tells_sizes, write_sizes
from blobnet.runtime import Error, Launches, Tensor, TensorSpec, no_gradient, operator


def _broadcast(a: int, b: int) -> int:
    return b if a == 1 else a


def evaluate(
    formula: Sequence[str],
    shapes: Sequence[Sequence[Any]],
    broadcast: Callable[[Any, Any], Any] = _broadcast,
    number: Callable[[int], Any] = int,
) -> list[Any]:
    """Give the numbers that a formula of SizesOf leaves. Sizes may be anything that adds."""
    operations, stack = {"+": arithmetic.add, "*": arithmetic.mul, "|": broadcast}, list[Any]()
    try:
        for word in formula:
            if word in operations:
                last = stack.pop()
                stack[-1] = operations[word](stack[-1], last)
            elif "." in word:
                position, axis = map(int, word.split("."))
                stack.append(shapes[position][axis_index(axis, len(shapes[position]))])
            else:
                stack.append(number(int(word)))
    except (IndexError, ValueError):
        raise Error(f"its formula makes no sense at {word!r:.80}") from None
    return stack


@operator("SizesOf")
def sizes_of(
    *xs: Tensor,
    formula: Sequence[str],
    ranks: Sequence[int],
    shape: Sequence[int] = (),
    out: Tensor,
) -> Launches:
    """Give int64s of this `shape` that follow from the shapes of `xs`. Rewrite passes make it.

    `formula` is in postfix. "1.2" is the size of input 1 along axis 2, and "3" is that number.
    "+" adds, "*" multiplies, and "|" gives the size to which two sizes broadcast. The inputs
    must have these `ranks`.
    """
    yield from write_sizes(evaluate(formula, [x.shape for x in xs]), out)


@sizes_of.infer
def _(
    *xs: TensorSpec, formula: Sequence[str], ranks: Sequence[int], shape: Sequence[int]
) -> TensorSpec:
    if [x.ndim for x in xs] != list(ranks):
        raise Error(f"the model was made for inputs with {list(ranks)} axes here")
    spec = TensorSpec(shape, np.int64, evaluate(formula, [x.shape for x in xs]))
    if min(shape, default=0) < 0 or len(spec.values or ()) != spec.size:
        raise Error(f"its formula does not give the numbers of shape {list(shape)}")
    return spec


sizes_of.gradient(no_gradient)
tells_sizes(sizes_of, 0)
