"""One direction of a recurrent layer: the launches of its steps, and the way back through them."""

import abc
import functools
import math
from collections.abc import Callable, Generator
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from blobnet.ops.common import ZERO, as_matrix
from blobnet.ops.elementwise.arithmetic import add_into
from blobnet.ops.elementwise.exponentials import EXP_COST
from blobnet.ops.kernels.copies import copy_view
from blobnet.ops.linalg import packed
from blobnet.ops.linalg.bias import bias_gradient
from blobnet.ops.linalg.contraction import contract
from blobnet.ops.recurrent import steps, steps_back
from blobnet.ops.recurrent.steps import FORGET, INPUT, NEW, OUTPUT
from blobnet.runtime import Launch, Launches, Tensor, scratch

# With fewer steps than this, packing the weights costs more than it saves.
_STEPS_WORTH_PACKING = 4

# Sets its second matrix to the first times some weights, plus the third if that is given.
_Product: TypeAlias = Callable[..., list[Launch]]
# From a step's number and its output, or that output's gradient, to its launches.
_TimeStep: TypeAlias = Callable[[int, Tensor], list[Launch]]
_Prepared: TypeAlias = Generator[Launch, None, _TimeStep]


class Weights(NamedTuple):
    """The weights of one direction, or their gradients."""

    w: Tensor  # [gates, hidden, inputs]
    r: Tensor  # [gates, hidden, hidden]
    b: Tensor  # [2, gates, hidden]
    peepholes: Tensor  # [3, hidden], or [3, 0] if there are none


class _Way(NamedTuple):
    """What the steps back work on, as `steps_back.py` describes. The first two are by step."""

    history: Tensor
    dsums: Tensor
    mixed: Tensor
    dstate: Tensor
    work: Tensor


class Cell(abc.ABC):
    """`live` is [steps, batch], and tells where the sequences have not ended.

    A *trace* is a vector with what the way back needs of the way forward: the gates' sums at each
    step, the state before each step, and the last state.

    Attributes:
        state: [parts, batch, hidden], which each step updates. The first part is the hidden state.
    """

    gates: ClassVar[int]
    parts: ClassVar[int] = 1
    activations: ClassVar[tuple[str, ...]]

    @classmethod
    def trace_size(cls, length: int, batch: int, hidden: int) -> int:
        return (length * cls.gates + (length + 1) * cls.parts) * batch * hidden

    def __init__(
        self,
        weights: Weights,
        functions: Tensor,
        live: Tensor,
        trace: Tensor | None,
        *,
        reverse: bool,
        variant: bool,
    ) -> None:
        self._weights, self._functions, self._live = weights, functions, live
        # LSTM's `input_forget`, or GRU's `linear_before_reset`.
        self._variant = variant
        (length, batch), hidden = live.shape, weights.r.shape[-1]
        self._order = range(length)[:: -1 if reverse else 1]
        self._cost = self.gates * hidden * (EXP_COST + 2)
        self._mixed = scratch((batch, self.gates, hidden))
        shape, self._history = (length, *self._mixed.shape), None
        if trace is None:
            self._sums, self.state = scratch(shape), scratch((self.parts, batch, hidden))
        else:
            sums, states = np.split(trace, [math.prod(shape)])
            self._sums, states = (
                sums.reshape(shape),
                states.reshape(length + 1, self.parts, batch, hidden),
            )
            self._history, self.state = states[:-1], states[-1]

    def forward(self, x: Tensor, y: Tensor) -> Launches:
        w, _, b, _ = self._weights
        yield from contract("tni,ghi->tngh", x, w, self._sums, bias=b[0])
        step = yield from self._plan_step()
        for t in self._order:
            if self._history is not None:
                yield copy_view(self.state, self._history[t])
            yield from step(t, y[t])

    def backward(
        self,
        x: Tensor,
        dy: Tensor,
        dstate: Tensor,
        found: Weights,
        dx: Tensor,
        addend: Tensor | None,
    ) -> Launches:
        """From the trace, fill `found`, and `dx` with the gradient of `x` plus `addend`.

        `dstate` comes with the gradient of the last state, and is left with that of the first.
        """
        assert self._history is not None
        (_, batch, _, hidden), sums = self._sums.shape, self._sums
        work = scratch((batch, steps_back.WORK_ROWS, hidden))
        way = _Way(self._history, scratch(sums.shape), scratch((batch, hidden)), dstate, work)
        yield copy_view(np.array(ZERO), way.mixed)
        step_back = yield from self._plan_step_back(way)
        for t in reversed(self._order):
            yield from step_back(t, dy[t])
        yield from add_into(dstate[0], way.mixed, dstate[0])
        yield from contract("tngh,tni->ghi", way.dsums, x, found.w)
        yield bias_gradient(as_matrix(way.dsums, 2), 1, found.b[0].ravel())
        yield copy_view(found.b[0], found.b[1])
        yield from self._finish(way, found)
        yield from contract("tngh,ghi->tni", way.dsums, self._weights.w, dx, addend=addend)

    @abc.abstractmethod
    def _plan_step(self) -> _Prepared: ...

    @abc.abstractmethod
    def _plan_step_back(self, way: _Way) -> _Prepared: ...

    def _finish(self, way: _Way, found: Weights) -> Launches:
        """Find the gradients of the weights that multiply the state."""
        yield from contract("tngh,tnk->ghk", way.dsums, way.history[:, 0], found.r)

    def _times(self, matrix: Tensor, bias: Tensor) -> Generator[Launch, None, _Product]:
        if len(self._order) < _STEPS_WORTH_PACKING or not self._mixed.size:
            return lambda x, out, addend=None: list(
                contract("nk,kj->nj", x, matrix, out, bias=bias, addend=addend)
            )
        panels = scratch(packed.shape_of_panels(matrix.shape))
        yield from packed.pack(matrix, panels)
        return lambda x, out, addend=None: [packed.multiply(x, panels, bias, out, addend)]

    def _mix(
        self, hidden: Tensor, gates: slice = slice(None)
    ) -> Generator[Launch, None, list[Launch]]:
        """Every step repeats these same launches, so a long sequence is as quick to plan."""
        _, r, b, _ = self._weights
        product = yield from self._times(as_matrix(r[gates], 2).T, b[1, gates].ravel())
        return product(hidden, as_matrix(self._mixed[:, gates], 1))

    def _unmix(self, gates: slice = slice(None)) -> Generator[Launch, None, _Product]:
        """Give the product from the gradient of what `_mix` makes to that of its `hidden`."""
        r = as_matrix(self._weights.r[gates], 2)
        return (yield from self._times(r, np.zeros(r.shape[1], np.float32)))

    def _arguments(self, t: int, y: Tensor) -> tuple[int, *tuple[Tensor, ...]]:
        return len(y), self._live[t], self._sums[t], y, self._mixed, self.state, self._functions

    def _arguments_back(self, t: int, dy: Tensor, way: _Way) -> tuple[Any, ...]:
        known = self._live[t], self._sums[t], way.history[t], dy
        return len(dy), *known, way.mixed, way.dstate, way.dsums[t], way.work, self._functions


class Rnn(Cell):
    gates, activations = 1, ("Tanh",)

    def _plan_step(self) -> _Prepared:
        mix = yield from self._mix(self.state[0])
        return lambda t, y: [*mix, steps.rnn.over(*self._arguments(t, y), cost=self._cost)]

    def _plan_step_back(self, way: _Way) -> _Prepared:
        unmix = yield from self._unmix()
        return lambda t, dy: [
            steps_back.rnn.over(*self._arguments_back(t, dy, way), cost=self._cost),
            *unmix(way.dsums[t, :, 0], way.mixed),
        ]


class Gru(Cell):
    gates, activations = 3, ("Sigmoid", "Tanh")
    _GATES, _NEW = slice(NEW), slice(NEW, None)

    def _plan_step(self) -> _Prepared:
        hidden, mixed, cost = self.state[0], self._mixed, self._cost
        if self._variant:
            resettable = reset = mixed[:, NEW]
            before, between = (yield from self._mix(hidden)), []
        else:
            resettable, reset = hidden, scratch(hidden.shape)
            before = yield from self._mix(hidden, self._GATES)
            between = yield from self._mix(reset, self._NEW)
        shared = mixed, resettable, reset, self._functions
        return lambda t, y: [
            *before,
            steps.gru_gates.over(len(y), self._sums[t], *shared, cost=cost),
            *between,
            steps.gru.over(*self._arguments(t, y), cost=cost),
        ]

    def _plan_step_back(self, way: _Way) -> _Prepared:
        unmix_gates, unmix_new = (
            (yield from self._unmix(self._GATES)),
            (yield from self._unmix(self._NEW)),
        )
        resettable = hidden = way.history[:, 0]
        self._gated, by_new = scratch(hidden.shape), scratch(way.mixed.shape)
        if self._variant:
            (_, r, b, _), resettable = self._weights, scratch(hidden.shape)
            yield from contract("tnk,hk->tnh", hidden, r[NEW], resettable, bias=b[1, NEW])

        def step_back(t: int, dy: Tensor) -> list[Launch]:
            dgates, dnew = as_matrix(way.dsums[t, :, self._GATES], 1), way.dsums[t, :, NEW]
            given = self._sums[t], resettable[t], dnew if self._variant else by_new
            found = way.dstate, way.dsums[t], self._gated[t], way.work
            how = self._functions, self._variant
            update = steps_back.gru.over(*self._arguments_back(t, dy, way), cost=self._cost)
            reset = steps_back.gru_reset.over(len(dy), *given, *found, *how, cost=self._cost)
            if self._variant:
                new = unmix_new(self._gated[t], by_new)
                return [update, reset, *new, *unmix_gates(dgates, way.mixed, by_new)]
            return [update, *unmix_new(dnew, by_new), reset, *unmix_gates(dgates, way.mixed)]

        return step_back

    def _finish(self, way: _Way, found: Weights) -> Launches:
        hidden, dgates = way.history[:, 0], way.dsums[:, :, self._GATES]
        yield from contract("tngh,tnk->ghk", dgates, hidden, found.r[self._GATES])
        a, b = (self._gated, hidden) if self._variant else (way.dsums[:, :, NEW], self._gated)
        yield from contract("tnh,tnk->hk", a, b, found.r[NEW])
        if self._variant:
            yield bias_gradient(self._gated, 2, found.b[1, NEW])


class Lstm(Cell):
    gates, parts, activations = 4, 2, ("Sigmoid", "Tanh", "Tanh")

    def _plan_step(self) -> _Prepared:
        mix, own = (yield from self._mix(self.state[0])), (self._weights.peepholes, self._variant)
        return lambda t, y: [*mix, steps.lstm.over(*self._arguments(t, y), *own, cost=self._cost)]

    def _plan_step_back(self, way: _Way) -> _Prepared:
        unmix, own = (yield from self._unmix()), (self._weights.peepholes, self._variant)
        return lambda t, dy: [
            steps_back.lstm.over(*self._arguments_back(t, dy, way), *own, cost=self._cost),
            *unmix(as_matrix(way.dsums[t], 1), way.mixed),
        ]

    def _finish(self, way: _Way, found: Weights) -> Launches:
        yield from super()._finish(way, found)
        if found.peepholes.size:
            yield functools.partial(self._find_peepholes, way, found.peepholes)

    def _find_peepholes(self, way: _Way, found: Tensor) -> None:
        before, order = way.history[:, 1], list(self._order)
        after = np.empty_like(before)
        after[order[:-1]], after[order[-1:]] = before[order[1:]], self.state[1]
        for gate, cells in (INPUT, before), (OUTPUT, after), (FORGET, before):
            found[gate] = (way.dsums[:, :, gate] * cells).sum((0, 1), np.float64)
