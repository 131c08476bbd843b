"""Products of matrices and of tensors."""

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value
from blobnet.ops.linalg.einsum import subscripts_of


@exports("FC", "FCRelu")
def fully_connected(
    graph: Builder,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    op_type: str,
    axis: int,
    axis_w: int,
) -> Value:
    w = w.as_matrix(axis_w)
    y = graph.add("Gemm", x.as_matrix(axis), w, b, transB=1)
    if axis != 1 and not (axis == -1 and x.has_shape and x.ndim == 2):
        y = y.reshape(x.sizes(0, axis), w.size(0))
    return graph.add("Relu", y) if op_type == "FCRelu" else y


@exports("MatMul")
def matmul(
    graph: Builder,
    a: Value,
    b: Value,
    like: Value | None = None,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    axis_a: int = 1,
    axis_b: int = 1,
    keep_axes: bool = False,
) -> Value:
    matrices = a.as_matrix(axis_a), b.as_matrix(axis_b)
    y = graph.add("Gemm", *matrices, transA=int(trans_a), transB=int(trans_b))
    if like:
        return y.reshape(like.sizes())
    if not keep_axes or (axis_a, axis_b, b.ndim, trans_a) == (1, 1, 2, False):
        return y
    rows = a.sizes(axis_a) if trans_a else a.sizes(0, axis_a)
    return y.reshape(rows, b.sizes(0, axis_b) if trans_b else b.sizes(axis_b))


@exports("BatchMatMul", ignoring="broadcast")
def batch_matmul(
    graph: Builder,
    a: Value,
    b: Value,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    scalar: bool = False,
) -> Value:
    a = a.moveaxis(-1, -2) if trans_a and a.ndim > 1 else a
    b = b.moveaxis(-1, -2) if trans_b and b.ndim > 1 else b
    y = graph.add("MatMul", a, b)
    has_matrix = any(x.has_shape and x.ndim > 1 for x in (a, b))
    return y if scalar or has_matrix or y.ndim else y.ravel()


@exports("DotProduct", "SquaredL2Distance")
def by_rows(graph: Builder, a: Value, b: Value, *, op_type: str) -> Value:
    b.require_rank(a.ndim)
    if op_type == "SquaredL2Distance":
        difference = a - b
        a, b = difference, difference / 2
    return (a * b).as_matrix(min(a.ndim, 1)).sum(1)


@exports("Einsum")
def einsum(graph: Builder, *xs: Value, equation: str) -> Value:
    inputs, output = subscripts_of(equation, len(xs))
    output = output if "..." in equation else output.replace(".", "")
    return graph.add("Einsum", *xs, equation=f"{','.join(inputs)}->{output}".replace(".", "..."))


@exports("Det", "MatMulInteger")
def namesake(graph: Builder, *inputs: Value, op_type: str) -> Value:
    return graph.add(op_type, *inputs)
