"""Elementwise, which takes a block of elements through many operators while it is in the cache.

One kernel follows any formula, so a new chain compiles nothing. It rounds as the operators do.
"""

import functools
from collections.abc import Sequence

import numpy as np

from blobnet.ops.common import ONE, ZERO
from blobnet.ops.elementwise import gaussian
from blobnet.ops.elementwise.broadcasts import common_shape
from blobnet.ops.elementwise.exponentials import EXP_COST, hyperbolic_tangent, logistic
from blobnet.ops.kernels import simd
from blobnet.ops.kernels.layouts import (
    KernelCall,
    first_element,
    merged,
    offset_of,
    rest_of_run,
    table_of,
)
from blobnet.ops.kernels.simd import LANES, Pointer, address, least
from blobnet.runtime import Error, Floats, Launches, Shape, Tensor, TensorSpec, kernel, operator

MOST_INPUTS, MOST_WORDS = 4, 16
_UNARY = "Negative", "Sqr", "Relu", "Sigmoid", "Tanh", "Gelu", "TanhGelu"
BINARY = "Add", "Sub", "Mul", "Div", "LeakyRelu", "ReluGradient", "SigmoidGradient", "TanhGradient"
WORDS = *_UNARY, *BINARY
# A kernel knows a word by its position among those. The inputs follow, and then any number.
_NEGATIVE, _SQR, _RELU, _SIGMOID, _TANH, _GELU, _TANH_GELU = range(len(_UNARY))
_ADD, _SUB, _MUL, _DIV, _LEAKY, _RELU_BACK, _SIGMOID_BACK, _TANH_BACK = range(
    len(_UNARY), len(WORDS)
)
_INPUT, _NUMBER = len(WORDS), len(WORDS) + MOST_INPUTS
_CODES = {word: code for code, word in enumerate([*WORDS, *(f"x{n}" for n in range(MOST_INPUTS))])}

_BLOCK = 512
# Each word has a block of its own, since a loop whose two arrays are one is not vectorized.
_PITCH = _BLOCK + LANES
_BLOCKS = MOST_WORDS * _PITCH


@operator("Elementwise", inputs=(1, MOST_INPUTS))
def elementwise(*xs: Floats, formula: Sequence[str], out: Tensor) -> Launches:
    """Compute a `formula` of the inputs, which broadcast as in NumPy. Rewrite passes make it.

    It is in postfix, as in `["x0", "x1", "Add", "0.5", "Mul"]`, and has up to 16 words. Besides
    inputs and numbers, they are Negative, Sqr, Relu, Sigmoid, Tanh, Gelu and TanhGelu; and
    with two operands Add, Sub, Mul, Div, LeakyRelu, ReluGradient, SigmoidGradient and TanhGradient.
    """
    if out.size:
        plan = _plan(tuple(formula), tuple(x.shape for x in xs), out.shape)
        yield plan.launch(*map(first_element, (*xs, *xs[:1] * (MOST_INPUTS - len(xs)), out)))


@elementwise.infer
def _(*xs: TensorSpec, formula: Sequence[str]) -> TensorSpec:
    _compiled(tuple(formula), len(xs))
    return TensorSpec(common_shape(*xs))


@functools.lru_cache(maxsize=512)
def _compiled(formula: tuple[str, ...], inputs: int) -> tuple[Tensor, Tensor]:
    """Give each word's code, and its value if it is a number."""
    codes, depth = [_CODES.get(word, _NUMBER) for word in formula], 0
    for word, code in zip(formula, codes, strict=True):
        depth += 1 if code >= _INPUT else -(code >= _ADD)
        if depth < 1 or _INPUT + inputs <= code < _NUMBER:
            raise Error(f"{word!r} in its formula lacks an operand")
    if depth != 1 or len(codes) > MOST_WORDS or codes[-1] >= _INPUT:
        raise Error(f"its formula must compute one result, in at most {MOST_WORDS} words")
    try:
        numbers = [0 if word in _CODES else float(word) for word in formula]
    except ValueError as error:
        raise Error(f"its formula has an unknown word ({error})") from None
    return np.array(codes, np.int64), np.array(numbers, np.float32)


@functools.lru_cache(maxsize=512)
def _plan(formula: tuple[str, ...], shapes: tuple[Shape, ...], whole: Shape) -> KernelCall:
    layouts, count = [], 1
    for shape in shapes:
        axes, step = [], 1
        for size, own in zip(whole[::-1], (*shape[::-1], *[1] * len(whole)), strict=False):
            axes.append((size, step * (own > 1)))
            step *= own
        layouts.append(merged(axis for axis in axes if axis[0] > 1))
    for size in whole:
        count *= size
    codes, numbers = _compiled(formula, len(shapes))
    cost = sum(EXP_COST if _SIGMOID <= code <= _TANH_GELU else 0.5 for code in codes.tolist())
    return KernelCall(_follow, count, cost, (table_of([layouts]), codes, numbers))


@kernel
def _follow(
    start: int,
    stop: int,
    x0: Tensor,
    x1: Tensor,
    x2: Tensor,
    x3: Tensor,
    out: Tensor,
    layouts: Tensor,
    codes: Tensor,
    numbers: Tensor,
) -> None:
    simd.keep_loops_plain()
    inputs = address(x0, 0), address(x1, 0), address(x2, 0), address(x3, 0)
    blocks, stack = simd.reserve(_BLOCKS), simd.reserve_pointers(MOST_WORDS)
    for n in range(len(codes)):
        for i in range(0, least(_BLOCK, stop - start) if codes[n] == _NUMBER else 0, LANES):
            simd.store(blocks, n * _PITCH + i, simd.splat(numbers[n]))
    for first in range(start, stop, _BLOCK):
        count, depth = least(_BLOCK, stop - first), 0
        for n in range(len(codes)):
            code = codes[n]
            result = address(out, first) if n == len(codes) - 1 else address(blocks, n * _PITCH)
            if code < _INPUT:
                last = stack[depth - 1]
                depth -= 2 if code >= _ADD else 1
                _apply(code, stack[depth], last, result, count)
            elif code < _NUMBER:
                axes = address(layouts, (code - _INPUT) * layouts.shape[2])
                result = _block_of(inputs[code - _INPUT], axes, first, count, result)
            stack[depth] = result
            depth += 1


@kernel
def _block_of(x: Pointer, axes: Pointer, first: int, count: int, copy: Pointer) -> Pointer:
    """Point to an input's elements as they are broadcast: where they lie, or in `copy`."""
    simd.keep_loops_plain()
    done, end = 0, rest_of_run(axes[0], first)
    if axes[1] and end >= count:
        return address(x, offset_of(axes, first))
    while done < count:
        run, length = address(x, offset_of(axes, first + done)), least(end, count) - done
        for i in range(0, length, LANES):
            lanes = least(LANES, length - i)
            part = simd.load_lanes(run, i, 0, lanes) if axes[1] else simd.splat(run[0])
            simd.store(copy, done + i, part)
        done, end = end, end + axes[0]
    return copy


@kernel
def _apply(code: int, a: Pointer, b: Pointer, y: Pointer, count: int) -> None:
    simd.never_inline()
    simd.prefer_wide_vectors()
    if code == _ADD:
        for i in range(count):
            y[i] = a[i] + b[i]
    elif code == _SUB:
        for i in range(count):
            y[i] = a[i] - b[i]
    elif code in (_MUL, _SQR):
        for i in range(count):
            y[i] = a[i] * b[i]
    elif code == _DIV:
        for i in range(count):
            y[i] = a[i] / b[i]
    elif code == _NEGATIVE:
        for i in range(count):
            y[i] = -a[i]
    elif code == _RELU:
        for i in range(count):
            y[i] = ZERO if a[i] < 0 else a[i] + ZERO
    elif code == _LEAKY:
        for i in range(count):
            slope = b[i]
            y[i] = a[i] * (slope if a[i] < 0 else ONE)
    elif code == _SIGMOID:
        for i in range(count):
            y[i] = logistic(a[i])
    elif code == _TANH:
        for i in range(count):
            y[i] = hyperbolic_tangent(a[i])
    elif code == _GELU:
        for i in range(count):
            y[i] = gaussian.gelu_of(a[i])
    elif code == _TANH_GELU:
        for i in range(count):
            y[i] = gaussian.tanh_gelu_of(a[i])
    elif code == _RELU_BACK:
        for i in range(count):
            above = b[i] + ZERO
            y[i] = above if a[i] > 0 else ZERO
    elif code == _SIGMOID_BACK:
        for i in range(count):
            y[i] = b[i] * a[i] * (ONE - a[i])
    else:
        for i in range(count):
            y[i] = b[i] * (ONE - a[i] * a[i])
