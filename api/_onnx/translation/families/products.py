"""Products of matrices and of tensors."""

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMBERS, REALS, translates
from blobnet.base.errors import Error
from blobnet.ops.linalg.einsum import subscripts_of


@translates("MatMul", takes=NUMBERS)
def matmul(net: Builder, a: str, b: str) -> str:
    may_be_vectors = all(len(net.shape(x) or ()) < 2 for x in (a, b))
    return net.add("BatchMatMul", a, b, broadcast=True, scalar=may_be_vectors or None)


@translates("Gemm", takes=NUMBERS)
def gemm(
    net: Builder,
    a: str,
    b: str,
    c: str | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    version: int,
) -> str:
    # From this version on, `a` may have any number of axes.
    any_rank = version >= 29 or None
    is_layer = (alpha, beta, transA, transB) == (1, 1, 0, 1) and net.dtype(a) == np.float32
    if is_layer and c and _is_bias(net, c, b):
        return net.add("FC", a, b, c, axis=any_rank and -1)
    product = net.add("BatchMatMul", a, b, trans_a=transA, trans_b=transB, broadcast=any_rank)
    product = _scaled(net, product, alpha, like=a)
    return net.add("Add", product, _scaled(net, c, beta, like=a)) if c and beta else product


def _is_bias(net: Builder, bias: str, weights: str) -> bool:
    units = (net.shape(weights) or (None,))[0]
    return units is not None and net.shape(bias) == (units,)


def _scaled(net: Builder, x: str, factor: float, like: str) -> str:
    if factor == 1:
        return x
    if (dtype := net.dtype(like)).kind == "f":
        return net.add("Scale", x, scale=factor)
    if factor % 1 or abs(factor) >= 2**31:
        raise Error(f"it cannot scale integers by {factor}")
    return net.add("Mul", x, net.constant(factor, dtype))


@translates("Einsum", takes=NUMBERS)
def einsum(net: Builder, *xs: str, equation: str) -> str:
    subscripts_of(equation, len(xs))
    return net.add("Einsum", *xs, equation=equation)


@translates("Det", takes=REALS)
def det(net: Builder, x: str) -> str:
    return net.add("Det", x)


@translates("MatMulInteger")
def matmul_integer(
    net: Builder, a: str, b: str, a_zero: str | None = None, b_zero: str | None = None
) -> str:
    if b_zero and not a_zero:
        a_zero = net.constant(0, net.dtype(a))
    return net.add("MatMulInteger", a, b, a_zero, b_zero)
