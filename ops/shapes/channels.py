"""Where a tensor's channels lie."""

import math
from typing import Literal, TypeAlias

from blobnet.runtime import Error, Shape

Order: TypeAlias = Literal["NCHW", "NHWC"]


def around_channels(shape: Shape, order: Order) -> tuple[int, int, int]:
    """Give three axes for any rank and order: all before the channels, they, and all after."""
    if len(shape) < 2:
        raise Error("its input needs a batch axis and a channel axis")
    axis = 1 if order == "NCHW" else len(shape) - 1
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
