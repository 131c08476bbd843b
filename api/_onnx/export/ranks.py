"""The number of axes of a node's results, where ONNX's inference gives up on unknown sizes."""

from collections.abc import Sequence

from blobnet._onnx.export.values import Value

_KEEP_RANK = {"DFT", "Pad", "Resize", "Slice", "Split", "Tile", "TopK"}


def rank_of(op_type: str, inputs: Sequence[Value], keepdims: bool) -> int | None:
    if op_type == "MelWeightMatrix":
        return 2
    own = inputs[0].ndim if inputs and inputs[0].has_shape else None
    if op_type in _KEEP_RANK or (op_type.startswith("Reduce") and keepdims):
        return own
    if len(inputs) < 2 or not inputs[1].has_shape or inputs[1].ndim != 1:
        return None
    listed = inputs[1].fixed_size(0)
    if op_type == "Reshape":
        return listed
    if own is None or not listed:
        return None
    if op_type == "Squeeze" or op_type.startswith("Reduce"):
        return own - listed
    return {"Expand": max(own, listed), "Unsqueeze": own + listed}.get(op_type)
