"""The net that a model is being translated into, with what is known of its values."""

from collections.abc import Container
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from blobnet._onnx.translation import kinds
from blobnet._translation import NetBuilder
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import Error
from blobnet.runtime.schemas.schema import own_operators


class Builder(NetBuilder):
    """Types are known for the model's own values, and for what `constant` and `cast` give.

    Attributes:
        types: By blob, as ONNX's inference found them.
        constants: By blob, the values that the file fixes. Parameters may be changed after the
            load, so only those that hold integers are among these.
        unrounded: By blob of float16, the float32 result that it was rounded from.
    """

    def __init__(self, taken: Container[str]) -> None:
        super().__init__("onnx", taken)
        self.types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, Tensor] = {}
        self.parameters: dict[str, Tensor] = {}
        self.unrounded: dict[str, str] = {}

    def dtype(self, value: str) -> DType:
        return kinds.dtype_in(self.types.get(value, onnx.TypeProto()))

    def shape(self, value: str) -> tuple[int | None, ...] | None:
        """Give the sizes, with None for a free one; or None, if even their number is unknown."""
        return kinds.shape_in(self.types.get(value, onnx.TypeProto()))

    def copy_into(self, name: str, value: str) -> None:
        is_tensor = kinds.is_tensor(self.types.get(value, onnx.TypeProto()))
        self.add_into("Copy" if is_tensor else "CopyValue", [name], value)

    def declare(
        self, value: str, dtype: DTypeLike, shape: tuple[int | None, ...] | None = None
    ) -> str:
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.types[value] = onnx.helper.make_tensor_type_proto(code, shape)
        return value

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array = np.asarray(value, dtype)
        self.constants[blob := super().constant(array)] = array
        return self.declare(blob, array.dtype, array.shape)

    def parameter(self, blob: str, array: Tensor) -> str:
        self.parameters[blob] = array
        if array.dtype.kind in "iub":
            self.constants[blob] = array
        return self.declare(blob, array.dtype, array.shape)

    def cast(self, value: str, to: DTypeLike, given: DTypeLike | None = None) -> str:
        """`given` is the type of a value for which that is not known."""
        source, target = self.dtype(value) if given is None else np.dtype(given), np.dtype(to)
        if source == target:
            return value
        result = self.add("Cast", value, to=target.name, from_type=source.name)
        return self.declare(result, target, self.shape(value))

    def narrow(self, value: str, to: DType, given: DType) -> str:
        """Cast back a result that was computed in a wider type."""
        result = self.cast(value, to, given)
        if to == np.float16 and given == np.float32:
            self.unrounded[result] = value
        return result

    def widen(self, value: str, to: DType) -> str:
        """As in ONNX Runtime, a chain of operators on float16 is rounded only at its end."""
        if value in self.unrounded:
            value = self.declare(self.unrounded[value], np.float32, self.shape(value))
        return self.cast(value, to)

    def add_into(
        self, op_type: str, outputs: list[str], /, *inputs: str | None, **arguments: Any
    ) -> None:
        """Refuses now the element types that the operator would refuse when it runs."""
        for position, value in enumerate(inputs):
            elements = own_operators[op_type].signature.input_at(position).elements
            if (
                elements
                and value
                and value in self.types
                and self.dtype(value) not in elements.allowed
            ):
                raise Error(f"it is not supported for {self.dtype(value)}")
        super().add_into(op_type, outputs, *inputs, **arguments)
