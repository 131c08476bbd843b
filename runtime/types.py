"""The types in which operators and their rules are written."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.base.dtypes import Tensor as Tensor

Shape: TypeAlias = tuple[int, ...]

# One call that does part of an operator's work, on arrays that were fixed beforehand.
Launch: TypeAlias = Callable[[], object]
Launches: TypeAlias = Iterator[Launch]


class Elements:
    """In an annotation, the element types that an input may have."""

    def __init__(self, *allowed: DTypeLike, decide_shapes: bool = False) -> None:
        self.decide_shapes = decide_shapes
        self.allowed = tuple(np.dtype(kind) for kind in allowed)

    def __str__(self) -> str:
        return " or ".join(dtype.name for dtype in self.allowed)


Floats: TypeAlias = Annotated[Tensor, Elements(np.float32)]
Reals: TypeAlias = Annotated[Tensor, Elements(np.float32, np.float64)]
Numbers: TypeAlias = Annotated[Tensor, Elements(np.float32, np.float64, np.int32, np.int64)]
Ints: TypeAlias = Annotated[Tensor, Elements(np.int32)]
Longs: TypeAlias = Annotated[Tensor, Elements(np.int64)]
Indices: TypeAlias = Annotated[Tensor, Elements(np.int32, np.int64)]
Bools: TypeAlias = Annotated[Tensor, Elements(np.bool_)]
# Small, and its values decide shapes: the operator is planned anew whenever they change.
Sizes: TypeAlias = Annotated[Tensor, Elements(np.int32, np.int64, decide_shapes=True)]


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """A tensor's shape and element type, as used in shape inference. It is immutable.

    Each argument is kept as an attribute of the same name.

    Args:
        shape: The size of each axis.
        dtype: The element type.
        values: The elements, if they are known, of a small integer tensor that describes a shape,
            such as the second output of Reshape. They let inference see through such tensors.
            Floats have them only where an operator declares that they decide shapes, as scales do.
            Comparisons ignore them.
    """

    shape: Shape
    dtype: DType
    values: tuple[Any, ...] | None = dataclasses.field(compare=False)

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike = np.float32,
        values: Iterable[float] | None = None,
    ) -> None:
        object.__setattr__(self, "shape", tuple(map(int, shape)))
        object.__setattr__(self, "dtype", np.dtype(dtype))
        number = float if self.dtype.kind == "f" else int
        object.__setattr__(self, "values", None if values is None else tuple(map(number, values)))

    @classmethod
    def of(cls, tensor: Tensor) -> TensorSpec:
        """Return a spec with the shape and dtype of the array `tensor`."""
        return cls(tensor.shape, tensor.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return dtypes.describe_tensor(self.dtype, self.shape)
