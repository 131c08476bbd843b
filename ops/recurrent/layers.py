"""RNN, GRU and LSTM, whose inputs, outputs and arguments are those of ONNX."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from blobnet.ops.common import ZERO
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.recurrent.activations import functions_of
from blobnet.ops.recurrent.cells import Cell, Gru, Lstm, Rnn, Weights
from blobnet.runtime import (
    BlobReference,
    Error,
    Floats,
    Indices,
    Launches,
    Net,
    Operator,
    Shape,
    Tensor,
    TensorSpec,
    operator,
    scratch,
)

_CELLS: dict[str, type[Cell]] = {"RNN": Rnn, "GRU": Gru, "LSTM": Lstm}
_INPUTS = ("x", "w", "r", "b", "lengths", "h", "c", "peepholes")
_ABSENT = np.empty(0, np.float32)


class Recurrence(TypedDict, total=False):
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    activations: Sequence[str]
    activation_alpha: Sequence[float]
    activation_beta: Sequence[float]
    clip: float


class GruRecurrence(Recurrence, total=False):
    linear_before_reset: bool


class LstmRecurrence(Recurrence, total=False):
    input_forget: bool


class AnyRecurrence(GruRecurrence, LstmRecurrence):
    pass


@operator("RNN", outputs=(2, 3))
def rnn(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats = _ABSENT,
    lengths: Indices = _ABSENT,
    h: Floats = _ABSENT,
    *,
    out: Sequence[Tensor],
    **how: Unpack[Recurrence],
) -> Launches:
    """Repeat `h = tanh(x[t] @ w.T + h @ r.T + b)`, and give every `h`, and the last one.

    `x` is [steps, batch, inputs]. Each of `w`, `r`, `b` and `h` has a first axis for the one or two
    directions, and `b` holds the bias for `w` and then that for `r`. The first output is
    [steps, directions, batch, hidden], with zeros past a sequence's length. An optional input that
    is empty counts as absent.

    `activations` names other functions, for each direction in turn. Those that have parameters take
    them in order from `activation_alpha` and `activation_beta`. `clip` bounds the gates' sums.
    `hidden_size` is only checked. An export needs it if the shape of `r` is computed.

    One more output may be asked for: a trace of the steps, which spares the gradient from running
    them again.
    """
    yield from _forward("RNN", [x, w, r, b, lengths, h], how, out)


@operator("GRU", outputs=(2, 3))
def gru(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats = _ABSENT,
    lengths: Indices = _ABSENT,
    h: Floats = _ABSENT,
    *,
    out: Sequence[Tensor],
    **how: Unpack[GruRecurrence],
) -> Launches:
    """Run a gated recurrent unit, with the inputs and outputs of RNN.

    The weights are those of the update gate, the reset gate and the new state, in that order. With
    `linear_before_reset`, as in PyTorch, the reset gate applies after the product with `r`.
    """
    yield from _forward("GRU", [x, w, r, b, lengths, h], how, out)


@operator("LSTM", outputs=(3, 4))
def lstm(
    x: Floats,
    w: Floats,
    r: Floats,
    b: Floats = _ABSENT,
    lengths: Indices = _ABSENT,
    h: Floats = _ABSENT,
    c: Floats = _ABSENT,
    peepholes: Floats = _ABSENT,
    *,
    out: Sequence[Tensor],
    **how: Unpack[LstmRecurrence],
) -> Launches:
    """Run a long short-term memory. It is like RNN, but also takes and gives the cell state `c`.

    The weights are those of the input, output and forget gates and of the content, in that order.
    `peepholes` lets the three gates see `c`. With `input_forget`, the forget gate is one less the
    input gate.
    """
    yield from _forward("LSTM", [x, w, r, b, lengths, h, c, peepholes], how, out)


@operator("RecurrentGradient", inputs=(5, 12), outputs=(1, len(_INPUTS)))
def recurrent_gradient(
    *given: Tensor,
    cell: Literal["RNN", "GRU", "LSTM"],
    traced: bool = False,
    out: Sequence[Tensor],
    **how: Unpack[AnyRecurrence],
) -> Launches:
    """Give a gradient for each input of `cell`, from those of its outputs and then its inputs.

    With `traced`, the layer's trace stands between the two.
    """
    count = 1 + _CELLS[cell].parts
    above, inputs = given[:count], given[count + traced :]
    trace = given[count] if traced else scratch(_trace(cell, above[0].shape).shape)
    layer = _Layer(cell, inputs, how, trace)
    if not traced:
        yield from layer.forward(*(scratch(x.shape) for x in above))
    yield from layer.backward(above, out)


@recurrent_gradient.infer
def _(*given: TensorSpec, cell: str, traced: bool, **how: Any) -> Sequence[TensorSpec]:
    count = 1 + _CELLS[cell].parts + traced
    above, inputs = list(given[:count]), given[count:]
    if not 3 <= len(inputs) <= len(_INPUTS) or above != _outputs(cell, inputs, how)[:count]:
        raise Error(f"it needs the gradients of the outputs of {cell}, and then its inputs")
    if any(
        x.dtype != np.float32 for name, x in zip(_INPUTS, inputs, strict=False) if name != "lengths"
    ):
        raise Error("its inputs must be float32, but for the lengths")
    return inputs


def _declare_rules(layer: Operator) -> None:
    @layer.infer
    def _(*inputs: TensorSpec, **how: Any) -> Sequence[TensorSpec]:
        return _outputs(layer.name, inputs, how)

    @layer.gradient
    def _(
        net: Net,
        *above: BlobReference | None,
        inputs: Sequence[BlobReference],
        out: Sequence[BlobReference],
        **how: Any,
    ) -> Sequence[BlobReference | None]:
        count = 1 + _CELLS[layer.name].parts
        if any(above[count:]):
            raise Error("its trace has no gradient. Compute the loss from its other outputs")
        whole = [dy or net.ZerosLike(y) for dy, y in zip(above[:count], out, strict=False)]
        given, how = [*whole, *out[count:], *inputs], how | {"traced": len(out) > count}
        below = net.RecurrentGradient(given, len(inputs), cell=layer.name, **how)
        return [None if name == "lengths" else x for name, x in zip(_INPUTS, below, strict=False)]


for _layer in (rnn, gru, lstm):
    _declare_rules(_layer)


def activations_of(kind: str, how: Mapping[str, Any]) -> Tensor:
    """Give the functions of each direction, or refuse the arguments that name them."""
    usual, directions = _CELLS[kind].activations, len(_reversals(how))
    names, clip = how.get("activations") or usual * directions, how.get("clip", math.inf)
    if len(names) not in (len(usual) * directions, len(usual) * 2):
        raise Error(f"it needs {len(usual)} activations for each direction, and has {len(names)}")
    if not clip > 0:
        raise Error(f"clip must be positive, not {clip}")
    parameters = how.get("activation_alpha", ()), how.get("activation_beta", ())
    functions = functions_of(names, *parameters, clip).reshape(-1, len(usual), 4)
    # The third function is LSTM's for its cell state, which is not a gate's sum.
    functions[:, 2:, -1] = math.inf
    return functions[:directions]


def _reversals(how: Mapping[str, Any]) -> list[bool]:
    direction = how.get("direction", "forward")
    return [False, True] if direction == "bidirectional" else [direction == "reverse"]


def _outputs(kind: str, inputs: Sequence[TensorSpec], how: Mapping[str, Any]) -> list[TensorSpec]:
    x, _, r = inputs[:3]
    if x.ndim != 3 or r.ndim != 3:
        raise Error("`x` must be [steps, batch, inputs], and `r` [directions, gates, hidden]")
    (steps, batch, width), hidden, directions = x.shape, r.shape[2], len(_reversals(how))
    if how.get("hidden_size", hidden) != hidden:
        raise Error(f"its hidden_size is {how['hidden_size']}, but its weights are for {hidden}")
    rows, state = _CELLS[kind].gates * hidden, (directions, batch, hidden)
    shapes = [x.shape, (directions, rows, width), (directions, rows, hidden)]
    shapes += [(directions, 2 * rows), (batch,), state, state, (directions, 3 * hidden)]
    for position, (given, shape) in enumerate(zip(inputs, shapes, strict=False)):
        if given.shape != shape and (position < 3 or given.size):
            raise Error(f"`{_INPUTS[position]}` must have shape {list(shape)}")
    y = TensorSpec((steps, *state))
    return [y, *[TensorSpec(state)] * _CELLS[kind].parts, _trace(kind, y.shape)]


def _trace(kind: str, y: Shape) -> TensorSpec:
    steps, directions, batch, hidden = y
    return TensorSpec((directions, _CELLS[kind].trace_size(steps, batch, hidden)))


def _forward(
    kind: str, inputs: Sequence[Tensor], how: Mapping[str, Any], out: Sequence[Tensor]
) -> Launches:
    count = 1 + _CELLS[kind].parts
    return _Layer(kind, inputs, how, *out[count:]).forward(*out[:count])


class _Layer:
    """A cell for each direction."""

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        how: Mapping[str, Any],
        trace: Tensor | None = None,
    ) -> None:
        self._inputs, self._kind = inputs, _CELLS[kind]
        self._x, _, _, _, self._lengths, *self._first, _ = _padded(inputs)
        self._live = np.ones(self._x.shape[:2], np.bool_)
        variant = bool(how.get("linear_before_reset") or how.get("input_forget"))
        directions = self._weights(inputs), activations_of(kind, how), _reversals(how)
        traces = itertools.repeat(None) if trace is None else trace
        self._cells = [
            self._kind(weights, functions, self._live, own, reverse=reverse, variant=variant)
            for weights, functions, reverse, own in zip(*directions, traces, strict=False)
        ]

    def _weights(self, inputs: Sequence[Tensor]) -> Iterator[Weights]:
        """Give each direction's views of the inputs, or of their gradients."""
        _, w, r, b, *_, peepholes = _padded(inputs)
        shape = self._kind.gates, r.shape[2]
        for d in range(len(r)):
            yield Weights(
                w[d].reshape(*shape, w.shape[2]),
                r[d].reshape(*shape, r.shape[2]),
                b[d].reshape(2, *shape) if b.size else np.zeros((2, *shape), np.float32),
                peepholes[d].reshape(3, -1) if peepholes.size else _ABSENT.reshape(3, 0),
            )

    def _mark_live(self) -> None:
        steps = len(self._live)
        if self._lengths.min() < 0 or self._lengths.max() > steps:
            raise Error(f"its lengths must be from 0 to {steps}, the number of steps")
        np.less(np.arange(steps)[:, None], self._lengths, self._live)

    def _start(self) -> None:
        if self._lengths.size:
            self._mark_live()
        for d, cell in enumerate(self._cells):
            for part, first in zip(cell.state, self._first, strict=False):
                part[...] = first[d] if first.size else 0
            self._clear_empty(cell.state)

    def _clear_empty(self, state: Tensor) -> None:
        """A sequence of no steps ends with zeros, as it does in ONNX Runtime."""
        if self._lengths.size:
            state[:, self._lengths == 0] = 0

    def forward(self, y: Tensor, *last: Tensor) -> Launches:
        yield self._start
        for d, cell in enumerate(self._cells):
            yield from cell.forward(self._x, y[:, d])
            for part, out in zip(cell.state, last, strict=True):
                yield copy_view(part, out[d])

    def backward(self, above: Sequence[Tensor], out: Sequence[Tensor]) -> Launches:
        unwanted = (scratch(x.shape, x.dtype) for x in self._inputs[len(out) :])
        (dy, *dlast), below = above, [*out, *unwanted]
        x, (dx, _, _, _, dlengths, *dfirst, _) = self._x, _padded(below)
        if self._lengths.size:
            yield self._mark_live
            x = scratch(x.shape)
            yield functools.partial(dlengths.fill, 0)
            # Padding may hold anything, and NaN would survive a product with zero.
            yield lambda: np.copyto(x, np.where(self._live[..., None], self._x, ZERO))
        so_far = None
        for d, (cell, found) in enumerate(zip(self._cells, self._weights(below), strict=True)):
            dstate = scratch(cell.state.shape)
            yield from (copy_view(last[d], part) for last, part in zip(dlast, dstate, strict=True))
            total = dx if cell is self._cells[-1] else scratch(dx.shape)
            yield from cell.backward(x, dy[:, d], dstate, found, total, so_far)
            so_far = total
            if self._lengths.size:
                yield functools.partial(self._clear_empty, dstate)
            firsts = zip(dstate, dfirst, strict=False)
            yield from (copy_view(part, first[d]) for part, first in firsts if first.size)


def _padded(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [*inputs, *[_ABSENT] * (len(_INPUTS) - len(inputs))]
