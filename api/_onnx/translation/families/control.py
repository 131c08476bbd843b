"""If, Loop and Scan, whose graphs become nets that are run as functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.graphs import Subgraph
from blobnet._onnx.translation.kinds import common_type, shape_in, without_shape
from blobnet._onnx.translation.rules import translates
from blobnet.base.errors import Error
from blobnet.ops.common import axis_index
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef

_NO_LIMIT = np.iinfo(np.int64).max


@translates("If")
def branch(
    net: Builder, condition: str, *, then_branch: Subgraph, else_branch: Subgraph
) -> list[str]:
    if len(then_branch.proto.output) != len(else_branch.proto.output):
        raise Error("its branches differ in their number of outputs")
    if (fixed := net.constants.get(condition)) is not None and fixed.size == 1:
        return then_branch() if fixed.item() else else_branch()
    with net.nested("then") as then:
        then.external_output.extend(then_branch())
    with net.nested("else") as otherwise:
        otherwise.external_output.extend(else_branch())
    captured = dataflow.captured_by(then, otherwise)
    nets = {"then_net": then, "else_net": otherwise, "captured": captured}
    results = net.add_many("Cond", len(then.external_output), condition, *captured, **nets)
    for result, *choices in zip(
        results, then.external_output, otherwise.external_output, strict=True
    ):
        _declare_either(net, result, *choices)
    return results


@translates("Loop")
def loop(
    net: Builder,
    limit: str | None = None,
    condition: str | None = None,
    *state: str,
    body: Subgraph,
) -> list[str]:
    if not (limit or condition):
        raise Error("it has neither a trip count nor a condition, and would never end")
    inputs, outputs = body.proto.input, body.proto.output
    if len(inputs) != 2 + len(state) or len(outputs) <= len(state):
        raise Error(f"its graph does not take and give the {len(state)} values that it carries")
    with net.nested("body") as function:
        number = net.declare(net.temporary(), np.int64, ())
        carried = [_carried(net, *pair) for pair in zip(state, inputs[2:], strict=True)]
        counters = map(_as_declared, (net, net), (number, net.constant(True)), inputs)
        again, *results = body(*counters, *carried)
        function.external_input.extend([number, *carried])
        # Without a condition to start with, ONNX ignores the one that the body gives.
        function.external_output.extend([again if condition else net.constant(True), *results])
    return _add_loop(net, function, limit, condition, state, (), outputs[1 + len(state) :])


@translates("Scan", since=9)
def scan(
    net: Builder,
    *values: str,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[str]:
    count, inputs, outputs = len(values) - num_scan_inputs, body.proto.input, body.proto.output
    if not (0 <= count < len(values) == len(inputs) and count <= len(outputs)):
        raise Error(f"its graph does not fit its inputs, of which it scans {num_scan_inputs}")
    state = values[:count]
    scanned = [
        _reversed(net, _moved(net, x, axis, 0), is_backward)
        for x, axis, is_backward in _each(values[count:], scan_input_axes, scan_input_directions)
    ]
    with net.nested("body") as function:
        carried = [_carried(net, *pair) for pair in zip(state, inputs, strict=False)]
        rows = [_row_of(net, x) for x in scanned]
        function.external_input.extend([net.temporary(), *carried, *rows])
        function.external_output.extend([net.constant(True), *body(*carried, *rows)])
    results = _add_loop(net, function, None, None, state, scanned, outputs[count:])
    return results[:count] + [
        _moved(net, _reversed(net, x, is_backward), 0, axis)
        for x, axis, is_backward in _each(results[count:], scan_output_axes, scan_output_directions)
    ]


def _add_loop(
    net: Builder,
    body: NetDef,
    limit: str | None,
    condition: str | None,
    state: Sequence[str],
    scanned: Sequence[str],
    declared_rows: Sequence[onnx.ValueInfoProto],
) -> list[str]:
    _, *results = body.external_output
    rows, captured = results[len(state) :], dataflow.captured_by(body)
    empties = [_empty_stack(net, *pair) for pair in zip(rows, declared_rows, strict=True)]
    bounds = limit or net.constant(_NO_LIMIT), condition or net.constant(True)
    counts = {"carried": len(state), "scanned": len(scanned)}
    inputs = *bounds, *state, *scanned, *empties, *captured
    outputs = net.add_many("Loop", len(results), *inputs, body=body, captured=captured, **counts)
    for output, first, last in zip(outputs, state, results, strict=False):
        _declare_either(net, output, last, first)
    for stack, row in zip(outputs[len(state) :], rows, strict=True):
        shape = net.shape(row)
        net.declare(stack, net.dtype(row), None if shape is None else (None,) * (1 + len(shape)))
    return outputs


def _declare_either(net: Builder, value: str, first: str, second: str) -> None:
    if first in net.types and second in net.types:
        net.types[value] = common_type(net.types[first], net.types[second])


def _carried(net: Builder, first: str, declared: onnx.ValueInfoProto) -> str:
    """Give a parameter of the body. Its sizes may change, whatever an exporter's example had."""
    parameter = net.temporary()
    if first in net.types:
        net.types[parameter] = without_shape(net.types[first])
    shape, given = shape_in(declared.type), net.shape(first)
    if shape is not None and given is not None and len(shape) == len(given):
        net.declare(parameter, net.dtype(first), (None,) * len(shape))
    return parameter


def _as_declared(net: Builder, scalar: str, declared: onnx.ValueInfoProto) -> str:
    """Some exporters count iterations in a vector of one element."""
    if len(shape_in(declared.type) or ()) != 1:
        return scalar
    return net.declare(net.add("ExpandDims", scalar, dims=[0]), net.dtype(scalar), (1,))


def _row_of(net: Builder, x: str) -> str:
    shape = net.shape(x)
    return net.declare(net.temporary(), net.dtype(x), shape[1:] if shape else None)


def _empty_stack(net: Builder, row: str, declared: onnx.ValueInfoProto) -> str:
    """As in ONNX Runtime, a size that only running the body would tell is 0."""
    shape = net.shape(row) if (sizes := shape_in(declared.type)) is None else sizes
    try:
        return net.constant(np.empty([0, *(max(n or 0, 0) for n in shape or ())], net.dtype(row)))
    except ValueError:
        raise Error(f"its graph's output {declared.name!r:.80} is too large") from None


def _each(values: Sequence[str], *attributes: Sequence[int]) -> list[tuple[Any, ...]]:
    if any(len(given) not in (0, len(values)) for given in attributes):
        raise Error("it needs one axis and one direction for each tensor that it scans or stacks")
    return list(zip(values, *(given or [0] * len(values) for given in attributes), strict=True))


def _moved(net: Builder, x: str, source: int, target: int) -> str:
    if source == target:
        return x
    if (shape := net.shape(x)) is None:
        raise Error("the number of axes of what it scans or stacks cannot be worked out")
    axes = list(range(len(shape)))
    axes.insert(axis_index(target, len(shape)), axes.pop(axis_index(source, len(shape))))
    moved = net.add("Transpose", x, axes=axes)
    return net.declare(moved, net.dtype(x), tuple(shape[axis] for axis in axes))


def _reversed(net: Builder, x: str, is_backward: int) -> str:
    if not is_backward:
        return x
    flipped = net.add("SliceAxes", x, axes=[0], starts=[-1], ends=[-_NO_LIMIT], steps=[-1])
    return net.declare(flipped, net.dtype(x), net.shape(x))
