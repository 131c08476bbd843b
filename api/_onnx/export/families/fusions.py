"""The operators that rewrite passes make in nets that are trained, spelled out again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports, refuses
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error
from blobnet.ops.elementwise.chains import BINARY, WORDS
from blobnet.ops.shapes.formulas import evaluate

refuses(
    *("ConvAdd", "PackFilters", "PackMatrix", "PackedConv", "PackedFC"),
    because="a Predictor makes it for its own use. Export the model that it came from",
)


@exports("SizesOf", ignoring="ranks")
def sizes_of(graph: Builder, *xs: Value, formula: Sequence[str], shape: Sequence[int]) -> Value:
    def broadcast(a: Value, b: Value) -> Value:
        return graph.where(graph.add("Equal", a, 1), b, a)

    shapes = [list(map(x.size, range(x.ndim))) for x in xs]
    sizes = graph.vector(*evaluate(formula, shapes, broadcast, graph.vector))
    return sizes if len(shape) == 1 else sizes.reshape(*shape)


@exports("Attention")
def attention(graph: Builder, *xs: Value, **how: Any) -> Value:
    def transposed(x: Value, axes: Sequence[int] | None) -> Value:
        return graph.add("Transpose", x, perm=axes) if axes else x

    (q, k, v), masks = xs[:3], list(xs[3:])
    *stack, positions, features = how.get("k_axes") or range(k.ndim)
    q, k = transposed(q, how.get("q_axes")), transposed(k, [*stack, features, positions])
    scores = graph.add("MatMul", q, k) * how.get("scale", 1.0)
    if how.get("overwrites"):
        scores = graph.where(graph.add("Equal", masks[0], 0), scores, masks.pop(0))
    weights = graph.add("Softmax", scores + masks[0] if masks else scores, axis=-1)
    if how.get("zero_nans"):
        weights = graph.where(graph.add("IsNaN", weights), 0, weights)
    y = graph.add("MatMul", weights, transposed(v, how.get("v_axes")))
    return transposed(y, how.get("out_axes"))


@exports("Elementwise")
def elementwise(graph: Builder, *xs: Value, formula: Sequence[str]) -> Value:
    stack: list[Value] = []
    for word in formula:
        if word.endswith("Gradient"):
            raise Error("it belongs to a backward pass")
        if word not in WORDS:
            stack.append(xs[int(word[1:])] if word[0] == "x" else graph.constant(word, np.float32))
            continue
        last = stack.pop()
        first = stack.pop() if word in BINARY else last
        match word:
            case "Sqr":
                stack.append(last * last)
            case "LeakyRelu":
                stack.append(graph.where(graph.add("Less", first, 0), first * last, first))
            case "TanhGelu":
                stack.append(graph.add("Gelu", last, approximate="tanh"))
            case _:
                operands = (first, last) if word in BINARY else (last,)
                stack.append(graph.add({"Negative": "Neg"}.get(word, word), *operands))
    return stack[0]
