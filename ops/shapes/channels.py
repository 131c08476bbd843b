"""Where a tensor's channels lie."""

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from blobnet.runtime import Error, Shape

Order: TypeAlias = Literal["NCHW", "NHWC"]


def around_channels(shape: Shape, order: Order) -> tuple[int, int, int]:
    """Give three axes for any rank and order: all before the channels, they, and all after."""
    if len(shape) < 2:
        raise Error("its input needs a batch axis and a channel axis")
    axis = 1 if order == "NCHW" else len(shape) - 1
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def is_channels_last(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("order") == "NHWC"
