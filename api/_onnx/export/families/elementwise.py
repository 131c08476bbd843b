"""Functions of each element of one tensor."""

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value, code_of
from blobnet.base.errors import Error, warn
from blobnet.ops.elementwise.casts import element_type

_LARGEST = float(np.finfo(np.float32).max)


@exports("Abs", "Ceil", "Erf", "Exp", "Floor", "Log", "Not", "Round", "Sign", "Sqrt")
@exports("HardSwish", "Relu", "Sigmoid", "Softplus", "Tanh")
@exports("Sin", "Cos", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")
def namesake(graph: Builder, x: Value, *, op_type: str) -> Value:
    return graph.add(op_type, x)


@exports("Copy", "CopyValue", "CopyFromCPUInput", "EnsureCPUOutput", "StopGradient")
def copy(graph: Builder, x: Value) -> Value:
    return x


@exports("Cast", ignoring="from_type")
def cast(graph: Builder, x: Value, *, to: int | str) -> Value:
    return x.cast(element_type(to))


@exports("BitCast")
def bit_cast(graph: Builder, x: Value, *, to: int | str) -> Value:
    return graph.add("BitCast", x, to=code_of(element_type(to)))


@exports("Elu", "LeakyRelu", ignoring="from_left")
def leaky(graph: Builder, x: Value, *, op_type: str, alpha: float) -> Value:
    return graph.add(op_type, x, alpha=float(alpha))


@exports("HardSigmoid")
def hard_sigmoid(graph: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return graph.add("HardSigmoid", x, alpha=float(alpha), beta=float(beta))


@exports("Gelu")
def gelu(graph: Builder, x: Value, *, approximate: str) -> Value:
    return graph.add("Gelu", x, approximate=approximate)


@exports("PRelu")
def prelu(graph: Builder, x: Value, slope: Value, *, order: str) -> Value:
    later = range(1, x.ndim - 1) if order == "NCHW" else ()
    return graph.add("PRelu", x, slope.ravel().unsqueeze(*later) if x.ndim else slope.scalar())


@exports("Negative")
def negative(graph: Builder, x: Value) -> Value:
    return 0 - x if x.dtype.kind == "u" else -x


@exports("Sqr")
def sqr(graph: Builder, x: Value) -> Value:
    return x * x


@exports("Scale", "Affine")
def affine(graph: Builder, x: Value, *, scale: float, shift: float = 0.0) -> Value:
    x = x if scale == 1 else x * scale
    return x + shift if shift else x


@exports("Expm1")
def expm1(graph: Builder, x: Value) -> Value:
    # Unlike `exp(x) - 1`, this cancels no digits.
    return graph.add("Tanh", x / 2) * (graph.add("Exp", x) + 1)


@exports("Log1p")
def log1p(graph: Builder, x: Value) -> Value:
    """Correct `log(1 + x)` by the ratio of `x` to what the sum has kept of it."""
    total = x + 1
    kept = total - 1
    corrected = graph.add("Log", total) * graph.where(kept.equals(x), 1, x / kept)
    return graph.where(kept.equals(0), x, corrected)


@exports("Clip", ignoring="inclusive")
def clip(
    graph: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float,
    max: float,
) -> Value:
    if low and high:
        return graph.add("Clip", x, low.scalar(), high.scalar())
    if low or x.dtype.kind != "f":
        raise Error("it needs both of its bounds as inputs")
    # In both, an absent bound is the type's own limit.
    return graph.add("Clip", x, None if min == -_LARGEST else min, None if max == _LARGEST else max)


@exports("Dropout")
def dropout(graph: Builder, x: Value, *, is_test: bool, ratio: float) -> list[Value]:
    if is_test:
        return [x, graph.constant([], np.bool_)]
    warn("The exported model drops elements at random. For inference, give Dropout is_test=1.")
    # Runtimes remove ONNX's own Dropout, whatever its mode.
    kept = graph.add("GreaterOrEqual", graph.add("RandomUniformLike", x), ratio)
    return [graph.where(kept, x / (1 - ratio), 0), kept]
