"""Arithmetic, comparisons, functions of each element, and products."""

import functools
from typing import Any

import numpy as np

from blobnet.base.dtypes import DType
from blobnet.base.errors import Error
from blobnet.nn._values import Value, as_value, call, implements

_FLOAT = np.dtype(np.float32)
_WEAKEST: tuple[DType, ...] = np.dtype(np.bool_), np.dtype(np.int64), _FLOAT
_OF_FLOATS = {
    np.exp: "Exp", np.expm1: "Expm1", np.log: "Log", np.log1p: "Log1p", np.sqrt: "Sqrt",
    np.sin: "Sin", np.cos: "Cos", np.tan: "Tan", np.arcsin: "Asin", np.arccos: "Acos",
    np.arctan: "Atan", np.sinh: "Sinh", np.cosh: "Cosh", np.tanh: "Tanh",
    np.floor: "Floor", np.ceil: "Ceil", np.rint: "Round", np.round: "Round",
}  # fmt: skip
_OF_NUMBERS = {np.absolute: "Abs", np.negative: "Negative", np.sign: "Sign"}
_OF_PAIRS = {
    np.remainder: "Mod", np.equal: "EQ", np.not_equal: "NE", np.less: "LT", np.less_equal: "LE",
    np.greater: "GT", np.greater_equal: "GE",
}  # fmt: skip
# For bools, and for integers.
_LOGIC = {
    (np.bitwise_and, np.logical_and): ("And", "BitwiseAnd"),
    (np.bitwise_or, np.logical_or): ("Or", "BitwiseOr"),
    (np.bitwise_xor, np.logical_xor): ("NE", "BitwiseXor"),
}


def alike(*operands: Any, least: str = "b") -> list[Value]:
    """Give values of one type, whose kind is at least `least`.

    As in PyTorch and JAX, a float wins over any integer, and Python's numbers widen nothing.
    """
    rank = {"b": 0, "u": 1, "i": 1, "f": 2}
    types = [as_value(x).dtype for x in operands]
    top = max(rank[least], *(rank[dtype.kind] for dtype in types))
    firm = [x for x, given in zip(types, operands, strict=True) if not _is_number(given)]
    best: list[DType] = [dtype for dtype in firm if rank[dtype.kind] == top]
    dtype = np.result_type(*best or [_WEAKEST[top]])
    if dtype.kind in "iu":
        for number in filter(_is_number, operands):
            if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                raise Error(f"{dtype} cannot hold {number}. Convert the value with `astype`.")
    return [as_value(x, dtype) for x in operands]


def _is_number(x: object) -> bool:
    return isinstance(x, int | float)


def as_floats(x: Any) -> Value:
    return alike(x, least="f")[0]


def _applied(op_type: str, least: str, *operands: Any, **arguments: Any) -> Value:
    return call(op_type, *alike(*operands, least=least), **arguments)


def _logic(of_bools: str, of_integers: str, a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    return call(of_bools if a.dtype == np.bool_ else of_integers, a, b)


def _on_truths(op_type: str, *operands: Any) -> Value:
    return call(op_type, *(as_value(x, np.bool_) for x in operands))


for _table, _least in ((_OF_FLOATS, "f"), (_OF_NUMBERS, "i"), (_OF_PAIRS, "b")):
    for _function, _op_type in _table.items():
        implements(_function)(functools.partial(_applied, _op_type, _least))
for (_bitwise, _logical), _op_types in _LOGIC.items():
    implements(_bitwise)(functools.partial(_logic, *_op_types))
    implements(_logical)(functools.partial(_on_truths, _op_types[0]))
implements(np.logical_not)(functools.partial(_on_truths, "Not"))
implements(np.true_divide)(functools.partial(_applied, "Div", "f"))
implements(np.positive)(as_value)


def _with_number(a: Any, b: Any) -> tuple[Value, float] | None:
    """A number as an argument spares the net a constant, and a broadcast."""
    x, number = (b, a) if _is_number(a) else (a, b)
    if _is_number(number) and isinstance(x, Value) and x.dtype == _FLOAT:
        return x, float(number)
    return None


@implements(np.add)
def add(a: Any, b: Any) -> Value:
    if found := _with_number(a, b):
        return call("Affine", found[0], shift=found[1])
    return _applied("Add", "i", a, b)


@implements(np.subtract)
def subtract(a: Any, b: Any) -> Value:
    return add(a, -b) if _is_number(b) and _with_number(a, b) else _applied("Sub", "i", a, b)


@implements(np.multiply)
def multiply(a: Any, b: Any) -> Value:
    if found := _with_number(a, b):
        return call("Scale", found[0], scale=found[1])
    a, b = alike(a, b)
    return call("And" if a.dtype == np.bool_ else "Mul", a, b)


@implements(np.floor_divide)
def floor_divide(a: Any, b: Any) -> Value:
    a, b = alike(a, b, least="i")
    if a.dtype.kind == "f":
        return call("Floor", a / b)
    return call("Div", a - a % b, b)


@implements(np.power)
def power(a: Any, b: Any) -> Value:
    if _is_number(b) and b == 2:
        return square(a)
    if _is_number(b) and (found := _with_number(a, b)):
        return call("Pow", found[0], exponent=found[1])
    return _applied("Pow", "i", a, b)


@implements(np.square)
def square(x: Any) -> Value:
    (x,) = alike(x, least="i")
    return call("Sqr", x) if x.dtype.kind == "f" else call("Mul", x, x)


@implements(np.invert)
def invert(x: Value) -> Value:
    return call("Not", x) if x.dtype == np.bool_ else _logic("", "BitwiseXor", x, ~x.dtype.type(0))


@implements(np.maximum)
def maximum(a: Any, b: Any) -> Value:
    return _applied("Max", "i", a, b, share_ties=True)


@implements(np.minimum)
def minimum(a: Any, b: Any) -> Value:
    return _applied("Min", "i", a, b, share_ties=True)


@implements(np.clip)
def clip(x: Any, min: Any = None, max: Any = None) -> Value:
    if _is_number(min) and _is_number(max):
        return _applied("Clip", "i", x, min, max, inclusive=True)
    x = x if min is None else where(x < min, min, x)
    return as_value(x if max is None else where(x > max, max, x))


@implements(np.isnan)
def isnan(x: Value) -> Value:
    return call("NE", x, x)


@implements(np.where)
def where(condition: Any, a: Any, b: Any) -> Value:
    return call("Where", as_value(condition, np.bool_), *alike(a, b))


@implements(np.matmul)
def matmul(a: Any, b: Any) -> Value:
    return _applied("BatchMatMul", "i", a, b, broadcast=True, scalar=True)


@implements(np.einsum)
def einsum(equation: str, *operands: Any) -> Value:
    return _applied("Einsum", "i", *operands, equation=equation)
