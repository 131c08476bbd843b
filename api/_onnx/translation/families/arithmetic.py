"""Operators that combine tensors element by element."""

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMBERS, translates


def _declare(op_type: str, ours: str) -> None:
    @translates(op_type, takes=NUMBERS)
    def combine(net: Builder, a: str, b: str) -> str:
        return net.add(ours, a, b)


for _name in ("Add", "Sub", "Mul", "Div"):
    _declare(_name, _name)
