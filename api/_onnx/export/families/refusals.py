"""The operators that have no place in an ONNX model."""

from blobnet._onnx.export.rules import refuses

refuses(
    *("CoalesceSlices", "JoinSlices", "KeepWhereEqual", "SpreadOverBags", "Unfold"),
    "caffe2_backward",
    because="it belongs to a backward pass",
)
refuses("OptionalEmpty", because="ONNX needs the type of an absent value, which the net lacks")
refuses("optimizers", "ScatterWeightedSum", because="it belongs to an optimizer")
refuses("MSRAFill", "XavierFill", because="it draws new weights, and belongs in the init net")
refuses("control.counters", because="it keeps state, and an ONNX model has none")
refuses("control.python", because="it calls a Python function")
refuses("collectives", because="it works with other ranks")
refuses("files", "printers", because="it reads or writes outside the net")
refuses("GivenTensorStringFill", because="tensors of strings are not supported")
