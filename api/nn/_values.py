"""Values, and their free sizes. What NumPy's functions do with them is declared in `_numpy/`."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from blobnet.base.dtypes import DType
from blobnet.base.errors import Error, did_you_mean
from blobnet.db.state.host_arrays import host_array
from blobnet.nn import _samples
from blobnet.nn._nodes import Node, Result, Specs, describe, inferred, refusal, sizes_of
from blobnet.runtime.graph.inference import spec_of
from blobnet.runtime.schemas.schema import Schema, operators, own_operators
from blobnet.runtime.types import TensorSpec

Axes: TypeAlias = int | Sequence[int] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])

_implementations: dict[object, Callable[..., Any]] = {}
_ON_SIZES = {np.add: "+", np.subtract: "-", np.multiply: "*", np.floor_divide: "//"}
# What those who come from PyTorch may look for.
_INSTEAD = {
    "view": "x.reshape",
    "permute": "x.transpose",
    "unsqueeze": "x[:, None] or np.expand_dims",
    "unflatten": "x.reshape",
    "expand": "np.broadcast_to",
    "chunk": "np.split",
    "masked_fill": "np.where",
    "gather": "np.take_along_axis",
    "clamp": "x.clip",
    "detach": "nn.stop_gradient",
    **dict.fromkeys(["float", "long", "to"], "x.astype"),
    **dict.fromkeys(["item", "numpy", "backward"], "nn.build, and run the net that it gives"),
    **{name: f"nn.{name}" for name in ("relu", "sigmoid", "softmax", "log_softmax")},
}


def implements(*functions: object) -> Callable[[_Function], _Function]:
    def declare(implementation: _Function) -> _Function:
        _implementations.update(dict.fromkeys(functions, implementation))
        return implementation

    return declare


def _call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    if (implementation := _implementations.get(function)) is None:
        raise Error(
            f"np.{function.__name__} does not take blobnet's values. "
            "`nn.apply` applies any operator of the reference."
        )
    if keywords and (unknown := keywords.keys() - inspect.signature(implementation).parameters):
        raise Error(f"On blobnet's values, np.{function.__name__} takes no `{min(unknown)}`.")
    return implementation(*arguments, **keywords)


class _Symbol(NDArrayOperatorsMixin):
    """What stands for numbers that only running the net will tell."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        # `x += y` gives a new value, as in JAX.
        if keywords.get("out", (None,))[0] is self is inputs[0]:
            del keywords["out"]
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(
        self, function: Any, types: object, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        return _call(function, *arguments, **keywords)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Error(
            f"{self!r} is not known until the net runs, so Python cannot take it for a number, an "
            "array or a condition. Use np.where to choose, and nn.arange to count."
        )

    __bool__ = __index__ = __float__ = __array__ = _refuse


class Size(_Symbol):
    """A free size, as `Value.shape` gives it. Two are equal if they always will be."""

    def __init__(self, samples: _samples.Samples, vector: Callable[[], Value]) -> None:
        self._samples, self._vector = samples, functools.cache(vector)

    def __repr__(self) -> str:
        return _samples.label_of(self._samples)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        return isinstance(other, Size) and self._samples == other._samples

    def __ne__(self, other: object) -> Any:
        return NotImplemented if isinstance(other, Value) else not self == other

    def __hash__(self) -> int:
        return hash(self._samples)

    def __call__(self, *_: object) -> NoReturn:
        raise Error("As in NumPy, `size` is the number of elements. For an axis, use `shape`.")

    def __neg__(self) -> Any:
        return 0 - self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if ufunc not in _ON_SIZES or not all(
            isinstance(x, int | np.integer | Size) for x in inputs
        ):
            return super().__array_ufunc__(ufunc, method, *inputs, **keywords)
        first, second = ufunc(*(np.array(samples_of(x), object) for x in inputs))
        if first == second:
            return int(first)
        terms = (f"({x})" if " " in str(x) else str(x) for x in inputs)
        _samples.remember((first, second), f" {_ON_SIZES[ufunc]} ".join(terms))
        return Size((first, second), lambda: _call(ufunc, *(vector([x]) for x in inputs)))


Length: TypeAlias = int | Size


class Value(Result, _Symbol):
    """A symbolic tensor that a net will compute, with NumPy's operators, indexing and methods.

    Many NumPy functions accept values too, such as `np.exp`, `np.where` and `np.concatenate`.
    Values are not constructed directly: they result from operations on `Input`s and `Parameter`s. A
    value has no elements until the net runs, so Python cannot branch on it. It is immutable, and
    `x += y` makes a new one.

    Attributes:
        shape: The size of each axis. A dynamic size prints as its name, and can be used in
            arithmetic, shapes and slices.
    """

    __hash__ = object.__hash__

    @functools.cached_property
    def shape(self) -> tuple[Length, ...]:
        """The sizes. A free one prints as its name, and serves in arithmetic, shapes and slices."""
        return tuple(
            a if a == b else Size((a, b), functools.partial(call, "Shape", self, axes=[axis]))
            for axis, (a, b) in enumerate(sizes_of(self._specs))
        )

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self._specs[0].dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._specs[0].ndim

    @property
    def size(self) -> Length:
        """The number of elements, which is dynamic if the size of any axis is."""
        return math.prod(self.shape)

    @property
    def T(self) -> Value:
        """The value with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Value:
        """The value with its last two axes swapped."""
        return self.swapaxes(-1, -2)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe(self._specs)})"

    def __getattr__(self, name: str) -> NoReturn:
        """Never returns: raises `AttributeError` for `name`, with a hint at what to use instead."""
        instead = f"np.{name}" if vars(np).get(name) in _implementations else _INSTEAD.get(name)
        hint = f" Use {instead}." if instead else did_you_mean(name, dir(Value))
        raise AttributeError(f"A value has no attribute {name!r}.{hint}")

    def __getitem__(self, index: Any) -> Value:
        """Return the part at `index`: integers, slices, `...`, `None`, integer arrays or masks."""
        return self._by(operator.getitem, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise Error("A value cannot be changed. Make a new one, with np.where or np.concatenate.")

    def __len__(self) -> int:
        """Return the size of the first axis, which must not be dynamic."""
        if not self.ndim:
            raise TypeError(f"{self!r} has no axes, and so no length.")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Value]:
        """Return an iterator over the first axis, whose size must not be dynamic."""
        return iter(call_many("Split", len(self), self, axis=0, add_axis=True))

    def _by(self, function: object, *arguments: Any) -> Value:
        result: Value = _implementations[function](self, *arguments)
        return result

    def astype(self, dtype: DTypeLike) -> Value:
        """Return the value converted to `dtype`. Python's `float` means float32."""
        if (target := element_type(dtype)) == self.dtype:
            return self
        return call("Cast", self, to=target.name, from_type=self.dtype.name)

    def reshape(self, *shape: Length | Sequence[Length]) -> Value:
        """Return the value with the new `shape`, in which one size may be -1."""
        return self._by(np.reshape, _unpacked(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        """Return the value with its axes in the order `axes`, as in NumPy; by default reversed.

        On a matrix, `transpose(0, 1)` raises `Error`: unlike in PyTorch, it would change nothing.
        """
        if self.ndim == 2 and axes in ((0, 1), (-2, -1)):
            raise refusal("transpose", "as in NumPy, that order changes nothing. Use `T`", self)
        return self._by(np.transpose, _unpacked(axes) or None)

    def swapaxes(self, first: int, second: int) -> Value:
        """Return the value with the axes `first` and `second` swapped."""
        return self._by(np.swapaxes, first, second)

    def squeeze(self, axis: Axes = None) -> Value:
        """Return the value without `axis`, of size 1; by default without all axes of size 1."""
        return self._by(np.squeeze, axis)

    def flatten(self, start: int = 0, end: int = -1) -> Value:
        """Return the value with the axes from `start` through `end` merged; by default all."""
        return call("MergeAxes", self, first=start, last=end)

    def ravel(self) -> Value:
        """Return the elements as a vector."""
        return self.flatten()

    def clip(self, min: Any = None, max: Any = None) -> Value:
        """Return the elements limited to the range from `min` to `max`. Either may be None."""
        return self._by(np.clip, min, max)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return the sum along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.sum, axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return the product along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.prod, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return the mean along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.mean, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Value:
        """Return the variance along `axis`. `keepdims` and `ddof` are as in NumPy."""
        return self._by(np.var, axis, keepdims, ddof)

    def std(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Value:
        """Return the standard deviation along `axis`. `keepdims` and `ddof` are as in NumPy."""
        return self._by(np.std, axis, keepdims, ddof)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return the maximum along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.max, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return the minimum along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.min, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return whether any element is true along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.any, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Value:
        """Return whether all elements are true along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.all, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Value:
        """Return the index of the maximum along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.argmax, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Value:
        """Return the index of the minimum along `axis`. `keepdims` is as in NumPy."""
        return self._by(np.argmin, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Value:
        """Return the cumulative sum along `axis`; by default that of the flattened value."""
        return self._by(np.cumsum, axis)


def _unpacked(items: Sequence[Any]) -> Sequence[Any]:
    return items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items


def element_type(dtype: DTypeLike) -> DType:
    try:
        found = np.dtype(np.float32 if dtype is float else dtype)
    except TypeError:
        raise Error(f"{dtype!r:.80} is not one of NumPy's types, such as np.float32.") from None
    if found.kind not in "biuf":
        raise Error(f"A value holds numbers or bools, not {found}.")
    return found


def samples_of(length: Length) -> _samples.Samples:
    return length._samples if isinstance(length, Size) else (operator.index(length),) * 2


def specs_for(shape: Sequence[Length], dtype: DTypeLike) -> Specs:
    first, second = (TensorSpec((samples_of(x)[n] for x in shape), dtype) for n in (0, 1))
    return first, second


def as_array(given: object, dtype: DTypeLike | None = None) -> np.ndarray:
    """Floats become float32, unless `dtype` says otherwise."""
    array = host_array(given)
    if array.dtype.kind in "OSUc":
        raise Error(f"Expected a value, a number or an array of numbers, not {given!r:.80}.")
    return array.astype(dtype or (array.dtype if array.dtype.kind in "biu" else np.float32))


def as_value(given: object, dtype: DTypeLike | None = None) -> Value:
    if isinstance(given, Size):
        given = call("Squeeze", given._vector())
    if isinstance(given, Value):
        return given if dtype is None else given.astype(dtype)
    array = as_array(given, dtype)
    arguments = {"data": array.tobytes(), "dtype": array.dtype.name, "shape": array.shape}
    return Value(Node(own_operators["Constant"], (), arguments), (spec_of(array),) * 2)


def vector(lengths: Sequence[Length]) -> Value:
    """Give sizes as a vector of int64, whose elements inference knows."""
    if not any(isinstance(x, Size) for x in lengths):
        return as_value(lengths, np.int64)
    parts = [x._vector() if isinstance(x, Size) else vector([x]) for x in lengths]
    whole = parts[0] if len(parts) == 1 else call("Concat", *parts, axis=0)
    first, second = (
        TensorSpec([len(parts)], np.int64, (samples_of(x)[n] for x in lengths)) for n in (0, 1)
    )
    return Value(whole._node, (first, second))


def _results(schema: Schema, inputs: Sequence[Any], count: int, arguments: Any) -> list[Value]:
    values = list(map(as_value, inputs))
    node = Node(schema, values, arguments, max(count, schema.min_output))
    results = []
    for position, specs in enumerate(inferred(node)[:count]):
        if specs is None:
            raise refusal(schema.name, "its `infer` rule does not tell the result's shape", *values)
        results.append(Value(node, specs, position))
    return results


def call(op_type: str, /, *inputs: Any, **arguments: Any) -> Value:
    """Apply one of blobnet's own operators, whatever users have declared under its name."""
    return call_many(op_type, 1, *inputs, **arguments)[0]


def call_many(op_type: str, count: int, /, *inputs: Any, **arguments: Any) -> list[Value]:
    return _results(own_operators[op_type], inputs, count, arguments)


def apply(op_type: str, /, *inputs: Any, outputs: int | None = None, **arguments: Any) -> Any:
    """Apply any registered operator, such as one of your own, to values.

    Args:
        op_type: The operator's name, as `blobnet ops` lists it. It needs an `infer` rule.
        inputs: Values, arrays or numbers.
        outputs: How many of the operator's outputs to return.
        arguments: The operator's arguments.

    Returns:
        The first output as a `Value`; or a list of values, if `outputs` is given.

    Raises:
        Error: There is no such operator, or it rejects the inputs or the arguments.
    """
    if op_type not in operators:
        raise Error(f"There is no operator {op_type!r}.{did_you_mean(op_type, operators)}")
    results = _results(operators[op_type], inputs, outputs or 1, arguments)
    return results if outputs else results[0]
