"""The wider sets of element types that operators on single elements take."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from blobnet.base.dtypes import DType
from blobnet.db.records.floats import is_float
from blobnet.runtime import Elements, Tensor

_INTEGERS = (np.int32, np.int64, np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64)

Integers: TypeAlias = Annotated[Tensor, Elements(*_INTEGERS)]
Numeric: TypeAlias = Annotated[Tensor, Elements(np.float32, np.float64, *_INTEGERS)]
Comparable: TypeAlias = Annotated[Tensor, Elements(np.float32, np.float64, *_INTEGERS, np.bool_)]


def limits_of(dtype: DType) -> Any:
    """Give the `min`, `max` and `bits` of a type of integers or floats, NumPy's or narrower."""
    import ml_dtypes

    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return describe(dtype)
