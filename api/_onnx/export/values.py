"""A value of the graph that is being built, with what is known of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from blobnet._onnx.files import dtype_of
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import Error
from blobnet.ops.common import axis_index

# What a node may take. A list stands for a vector of int64, and a number for a scalar.
Operand: TypeAlias = "Value | Tensor | np.generic | Sequence[int] | float"


def code_of(dtype: DTypeLike) -> int:
    """Give the member of `TensorProto.DataType` that stands for a type."""
    if np.dtype(dtype).hasobject:
        raise Error("tensors of strings are not supported")
    try:
        return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    except ValueError:
        raise Error(f"ONNX has no tensors of {np.dtype(dtype)}") from None


def type_of(dtype: DTypeLike, shape: Sequence[int | str | None] | None) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(code_of(dtype), shape)


class Graph(Protocol):
    """What a value may ask of the `Builder` that made it."""

    def add(self, op_type: str, /, *inputs: Operand | None, **attributes: Any) -> Value: ...
    def add_typed(
        self, op_type: str, types: Sequence[onnx.TypeProto], /, *inputs: Value | None, **graphs: Any
    ) -> list[Value]: ...
    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value: ...
    def full(self, shape: Operand, element: Value | Tensor | np.generic) -> Value: ...
    def is_constant(self, value: Value) -> bool: ...
    def vector(self, *parts: Operand) -> Value: ...


@dataclasses.dataclass(eq=False)
class Value:
    """Arithmetic on values adds nodes to their graph.

    Attributes:
        array: Its elements, if it is a weight or a constant.
    """

    graph: Graph
    name: str
    type: onnx.TypeProto
    array: Tensor | None = None

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type.tensor_type.elem_type)

    @property
    def has_shape(self) -> bool:
        return self.type.tensor_type.HasField("shape")

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The sizes, with None for a free one. It raises if even their number is unknown."""
        if not self.has_shape:
            raise Error("the number of an input's axes cannot be worked out")
        dims = self.type.tensor_type.shape.dim
        return tuple(x.dim_value if x.HasField("dim_value") else None for x in dims)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def require_rank(self, ndim: int) -> None:
        """Refuse another number of axes, which may have been a wrong guess at an input's."""
        if self.has_shape and self.ndim != ndim:
            raise Error(f"it needs an input of {ndim} axes, not {self.ndim}")

    def axis(self, axis: int) -> int:
        """Count an axis from the front."""
        return axis_index(axis, self.ndim) if axis < 0 or self.has_shape else axis

    def fixed_size(self, axis: int) -> int | None:
        return self.shape[self.axis(axis)] if self.has_shape else None

    def sizes(self, start: int = 0, end: int | None = None) -> Value:
        """Give the vector `shape[start:end]`."""
        if self.has_shape and None not in self.shape[start:end]:
            return self.graph.constant(np.array(self.shape[start:end], np.int64))
        if self.has_shape and (start or end is not None):
            # ONNX Runtime's optimizer breaks a Shape that has bounds and follows a Transpose.
            return self.graph.add("Shape", self).take(range(self.ndim)[start:end])
        return self.graph.add("Shape", self, start=start or None, end=end)

    def size(self, axis: int) -> Value:
        """Give the size of one axis, as a vector of one."""
        return self.sizes(axis, axis + 1 or None)

    def cast(self, to: DTypeLike) -> Value:
        if self.dtype == to:
            return self
        # Ours turns what is out of range into an infinity or NaN.
        saturate = 0 if np.dtype(to).name.startswith("float8") else None
        return self.graph.add("Cast", self, to=code_of(to), saturate=saturate)

    def reshape(self, *sizes: Operand) -> Value:
        """Each of `sizes` is a number or a vector. A size of 0 is meant as it stands."""
        shape = self.graph.vector(*sizes)
        may_be_zero = shape.array is None or not shape.array.all()
        return self.graph.add("Reshape", self, shape, allowzero=1 if may_be_zero else None)

    def scalar(self) -> Value:
        """Take the axes from a tensor of one element."""
        if self.has_shape and not self.shape:
            return self
        if self.graph.is_constant(self) and self.array is not None and self.array.size == 1:
            return self.graph.constant(self.array.reshape(()))
        return self.reshape()

    def ravel(self) -> Value:
        return self if self.has_shape and self.ndim == 1 else self.reshape(-1)

    def as_matrix(self, axis: int = 1) -> Value:
        is_matrix = self.has_shape and self.ndim == 2 and axis in (1, -1)
        return self if is_matrix else self.graph.add("Flatten", self, axis=axis)

    def by_row_of(self, other: Value) -> Value:
        """Make a vector broadcast along the first axis of `other`."""
        self.require_rank(1)
        return self.unsqueeze(*range(1, other.ndim))

    def squeeze(self, *axes: int) -> Value:
        return self.graph.add("Squeeze", self, axes) if axes else self

    def unsqueeze(self, *axes: int) -> Value:
        return self.graph.add("Unsqueeze", self, axes) if axes else self

    def transpose(self, *axes: int) -> Value:
        if axes == tuple(range(len(axes))):
            return self
        return self.graph.add("Transpose", self, perm=axes)

    def moveaxis(self, source: int, target: int) -> Value:
        axes = list(range(self.ndim))
        axes.insert(self.axis(target), axes.pop(self.axis(source)))
        return self.transpose(*axes)

    def channels_first(self, order: str) -> Value:
        return self if order == "NCHW" else self.moveaxis(-1, 1)

    def in_order(self, order: str) -> Value:
        """Undo `channels_first`."""
        return self if order == "NCHW" else self.moveaxis(1, -1)

    def take(self, ids: Operand, axis: int = 0) -> Value:
        return self.graph.add("Gather", self, ids, axis=axis)

    def pad(
        self, widths: Operand, axes: Value | Sequence[int], fill: Operand | None = None, **how: str
    ) -> Value:
        """`widths` has one before each of the `axes`, and then one after each."""
        graph, widths = self.graph, self.graph.vector(widths)
        if not self.has_shape or isinstance(axes, Value):
            return graph.add("Pad", self, widths, fill, axes, **how)
        # ONNX Runtime's optimizer overlooks `axes` when it moves a Transpose past a Pad.
        places = [side + self.axis(axis) for side in (0, self.ndim) for axis in axes]
        order = [places.index(n) if n in places else len(places) for n in range(2 * self.ndim)]
        known = graph.vector(widths, 0)
        whole = known.take(order) if known.array is None else graph.vector(known.array[order])
        return graph.add("Pad", self, whole, fill, **how)

    def sum(self, *axes: int) -> Value:
        """Sum over the axes, or by default over all, and drop them."""
        return self.graph.add("ReduceSum", self, [*map(self.axis, axes)] or None, keepdims=0)

    def equals(self, other: Operand) -> Value:
        return self.graph.add("Equal", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self.graph.add("Less", self, other)

    def __neg__(self) -> Value:
        return self.graph.add("Neg", self)

    def __add__(self, other: Operand) -> Value:
        return self.graph.add("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.graph.add("Sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.graph.add("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.graph.add("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers are truncated toward zero."""
        return self.graph.add("Div", self, other)
