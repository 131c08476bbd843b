"""Element types for which ONNX, or ONNX Runtime, lacks an operator. Wider ones stand in."""

from collections.abc import Mapping

import numpy as np

from blobnet.base.dtypes import DType

# These only move or compare elements, so a wider type gives the same ones.
_CHOOSY = {
    *("ArgMax", "ArgMin", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "TopK"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("NonZero", "Pad", "Size", "Tile", "Trilu", "Where"),
}
_USUAL = tuple(map(np.dtype, ("int32", "int64", "float32", "float64")))


def widened(op_type: str, given: Mapping[str, DType]) -> dict[str, DType]:
    """Give the types to use in place of those `given`. Both are by the schema's names for them."""
    if "T" not in given or not (op_type in _CHOOSY or op_type == "Unique"):
        return {}
    own = given["T"]
    taken = _USUAL[1:] if op_type == "Unique" else _USUAL
    # NumPy calls it safe to make floats of 64-bit integers.
    if own in taken or own == np.uint64:
        return {}
    return next(({"T": wide} for wide in taken if np.can_cast(own, wide)), {})
