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
    """What is known of a tensor before it is computed.

    `values` holds the elements of a small integer tensor that describes shapes, such as the second
    output of Reshape, where a rule can tell them. It lets inference see through such tensors.
    Floats have them only where an operator declares that they decide shapes, as scales do.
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
        return cls(tensor.shape, tensor.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return dtypes.describe_tensor(self.dtype, self.shape)
