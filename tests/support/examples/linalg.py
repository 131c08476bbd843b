import numpy as np

from support.examples import below, example, normal

LAYER = {"x": normal(4, 5), "w": normal(3, 5), "b": normal(3)}
# Small weights, since ONNX Runtime saturates pairs of products at 16 bits on AVX2 without VNNI.
BYTES = {"a": below(256, 2, 3, 5, dtype="u1"), "b": below(64, 5, 4, dtype="i1")}


def product(op_type, a, b, **arguments):
    return example(op_type, {"a": normal(*a), "b": normal(*b)}, grad="a b", **arguments)


EXAMPLES = [
    example("FC", LAYER, grad="x w b"),
    example("FC", LAYER | {"x": normal(2, 3, 5)}, grad="x w b", axis=2),
    example("FCRelu", LAYER, grad="x w b"),
    product("MatMul", (5, 4), (4, 6)),
    product("MatMul", (2, 2, 5), (6, 4), axis_a=2, trans_a=1, trans_b=1),
    product("BatchMatMul", (2, 5, 4), (2, 6, 4), trans_b=1),
    product("BatchMatMul", (2, 1, 4, 5), (3, 4, 6), trans_a=1, broadcast=1),
    product("BatchMatMul", (4,), (2, 4, 3)),
    product("BatchMatMul", (2, 3, 4), (4,)),
    product("BatchMatMul", (4,), (4,)),
    product("BatchMatMul", (4,), (4,), scalar=True),
    product("DotProduct", (4, 3), (4, 3)),
    product("DotProduct", (), ()),
    product("Einsum", (2, 3, 4), (2, 5, 4), equation="bik,bjk->bij"),
    product("Einsum", (2, 3, 3), (1, 4), equation="...ii,ij"),
    product("Einsum", (3, 2), (4,), equation="ij,k->ki"),
    example("Einsum", {"a": normal(3, 3)}, grad="a", equation="ii"),
    example("Einsum", LAYER, grad="x w b", equation="ni,oi,o->n"),
    example("Det", {"x": normal(2, 3, 3)}, grad="x"),
    example("Det", {"x": np.float32([[1, 2], [2, 4]])}, grad="x"),
    example("MatMulInteger", BYTES),
    example(
        "MatMulInteger", BYTES | {"a_zero": below(9, dtype="u1"), "b_zero": below(9, 4, dtype="i1")}
    ),
]
