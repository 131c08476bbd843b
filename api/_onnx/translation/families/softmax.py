"""Softmax and its kin. Before opset 13, `axis` stands for itself and all later axes together."""

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import REALS, translates


@translates("Softmax", takes=REALS)
def softmax(net: Builder, x: str, *, axis: int, version: int) -> str:
    return net.add("Softmax" if version < 13 else "AxisSoftmax", x, axis=axis)


def _declare(op_type: str) -> None:
    @translates(op_type, takes=REALS)
    def along_axis(net: Builder, x: str, *, axis: int, version: int) -> str:
        if version >= 13 or axis in (-1, len(net.shape(x) or ()) - 1):
            return net.add(op_type, x, axis=axis)
        return net.add("ResizeLike", net.add(op_type, net.add("Flatten", x, axis=axis)), x)


_declare("LogSoftmax")
_declare("Hardmax")
