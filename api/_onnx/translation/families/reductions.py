"""Reductions over axes, running sums, and the places of the largest elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import NUMBERS, REALS, translates
from blobnet.base.dtypes import DType
from blobnet.ops.reductions.axes import ORDERED

# `step(net, value)` adds what comes before a reduction, or after it.
_Step = Callable[[Builder, str], str]


def _declare_reduction(
    op_type: str,
    ours: str,
    takes: Sequence[DType] = NUMBERS,
    before: _Step = lambda _, x: x,
    after: _Step = lambda _, y: y,
    **fixed: Any,
) -> None:
    @translates(op_type, takes=takes)
    def reduce(
        net: Builder,
        x: str,
        given_axes: str | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int,
        noop_with_empty_axes: int = 0,
    ) -> str:
        if given_axes and given_axes in net.constants:
            axes, given_axes = net.constants[given_axes].ravel().tolist(), None
        # Left out where it means nothing, so that the operator is the one that Caffe2 knows.
        noop = None if axes else noop_with_empty_axes or None
        how = {"axes": axes or None, "keepdims": keepdims, "noop_with_empty_axes": noop}
        return after(net, net.add(ours, before(net, x), given_axes, **how, **fixed))


for _name in ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceL2", "ReduceLogSumExp"):
    _declare_reduction(_name, _name)
for _name in ("ReduceMax", "ReduceMin"):
    _declare_reduction(_name, _name, ORDERED.allowed, finite=False, share_ties=True)
_declare_reduction("ReduceL1", "ReduceSum", before=lambda net, x: net.add("Abs", x))
_declare_reduction("ReduceSumSquare", "ReduceSum", before=lambda net, x: net.add("Mul", x, x))
_declare_reduction("ReduceLogSum", "ReduceSum", REALS, after=lambda net, y: net.add("Log", y))


def _declare_search(op_type: str) -> None:
    @translates(op_type, takes=ORDERED.allowed)
    def find(net: Builder, x: str, *, axis: int, keepdims: int, select_last_index: int = 0) -> str:
        last = select_last_index or None
        return net.add(op_type, x, axis=axis, keepdims=keepdims, select_last_index=last)


_declare_search("ArgMax")
_declare_search("ArgMin")


@translates("TopK", takes=ORDERED.allowed)
def top_k(
    net: Builder,
    x: str,
    given_k: str | None = None,
    *,
    axis: int,
    k: int | None = None,
    largest: int = 1,
    sorted: int = 1,
) -> list[str]:
    """Without `sorted` any order will do, and so a sorted one does."""
    given_k, k = _number(net, given_k, k)
    return net.add_many("TopK", 2, x, given_k, k=k, axis=axis, largest=largest, pad=False)


def _declare_scan(op_type: str) -> None:
    @translates(op_type, takes=NUMBERS)
    def scan(net: Builder, x: str, axis: str, *, exclusive: int, reverse: int) -> str:
        given, fixed = _number(net, axis)
        return net.add(op_type, x, given, axis=fixed, exclusive=exclusive, reverse=reverse)


_declare_scan("CumSum")
_declare_scan("CumProd")


def _number(
    net: Builder, given: str | None, argument: int | None = None
) -> tuple[str | None, int | None]:
    """Give an input and an argument, of which the second takes the place of a constant first."""
    if given and given in net.constants and np.size(net.constants[given]) == 1:
        return None, int(net.constants[given].item())
    return given, argument
