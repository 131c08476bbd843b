"""Values that the file holds, or that are handed on as they are."""

from collections.abc import Sequence

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import translates
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error


@translates("Constant")
def constant(
    net: Builder,
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> str:
    options = [(value, None), (value_float, np.float32), (value_floats, np.float32)]
    for given, dtype in [*options, (value_int, np.int64), (value_ints, np.int64)]:
        if given is not None:
            return net.constant(given, dtype)
    raise Error("it has no value")


@translates("Identity")
def identity(net: Builder, x: str) -> str:
    return x
