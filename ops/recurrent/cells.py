"""One direction of a recurrent layer: the launches of its steps, and the way back through them."""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from blobnet.ops.common import ZERO, run_now
from blobnet.ops.elementwise.exponentials import EXP_COST
from blobnet.ops.linalg.contraction import contract
from blobnet.ops.recurrent import steps
from blobnet.ops.recurrent.activations import values_and_slopes
from blobnet.ops.recurrent.steps import CONTENT, FORGET, INPUT, NEW, OUTPUT, RESET, UPDATE
from blobnet.runtime import Launch, Launches, Tensor, allocate

# From a step's number and the gradient of the state after it, to that of the state before it.
StepBack = Callable[[int, Tensor], Tensor]


class Weights(NamedTuple):
    """The weights of one direction, or their gradients."""

    w: Tensor  # [gates, hidden, inputs]
    r: Tensor  # [gates, hidden, hidden]
    b: Tensor  # [2, gates, hidden]
    peepholes: Tensor  # [3, hidden], or [3, 0] if there are none


class Cell(abc.ABC):
    """`live` is [steps, batch], and tells where the sequences have not ended.

    Attributes:
        state: [parts, batch, hidden], which each step updates. The first part is the hidden state.
    """

    gates: ClassVar[int]
    parts: ClassVar[int] = 1
    activations: ClassVar[tuple[str, ...]]

    def __init__(
        self, weights: Weights, functions: Tensor, live: Tensor, *, reverse: bool, variant: bool
    ) -> None:
        self._weights, self._functions, self._live = weights, functions, live
        # LSTM's `input_forget`, or GRU's `linear_before_reset`.
        self._variant = variant
        (length, batch), hidden = live.shape, weights.r.shape[-1]
        self._order = range(length)[:: -1 if reverse else 1]
        self._cost = self.gates * hidden * (EXP_COST + 2)
        self._sums = allocate((length, batch, self.gates, hidden), np.float32)
        self._mixed = allocate((batch, self.gates, hidden), np.float32)
        self.state = allocate((self.parts, batch, hidden), np.float32)

    def forward(self, x: Tensor, y: Tensor, history: Tensor | None = None) -> Launches:
        """Fill `y`; and `history`, if it is given, with the state before each step."""
        w, _, b, _ = self._weights
        yield from contract("tni,ghi->tngh", x, w, self._sums, bias=b[0])
        step = self._plan_step()
        for t in self._order:
            if history is not None:
                yield functools.partial(np.copyto, history[t], self.state)
            yield from step(t, y[t])

    def backward(self, x: Tensor, dy: Tensor, dstate: Tensor, found: Weights) -> Tensor:
        """Give the gradient of `x`, and fill `found`. `dstate` becomes that of the first state."""
        # Padding may hold anything, and NaN would survive a product with zero.
        x = np.where(self._live[..., None], x, ZERO)
        history = allocate((len(x), *self.state.shape), np.float32)
        run_now(self.forward(x, allocate(dy.shape, np.float32), history))
        dsums = np.zeros_like(self._sums)
        step_back = self._plan_step_back(history, dsums)
        for t in reversed(self._order):
            live = self._live[t, :, None]
            above = dstate.copy()
            above[0] += dy[t]
            np.copyto(dstate, step_back(t, np.where(live, above, ZERO)), where=live)
        found.w[...] = _product("tngh,tni->ghi", dsums, x)
        found.b[...] = dsums.sum((0, 1), np.float64)
        self._finish(history, dsums, found)
        return _product("tngh,ghi->tni", dsums, self._weights.w)

    @abc.abstractmethod
    def _plan_step(self) -> Callable[[int, Tensor], list[Launch]]:
        """Give a function from a step's number and its output to its launches."""

    @abc.abstractmethod
    def _plan_step_back(self, history: Tensor, dsums: Tensor) -> StepBack:
        """The function that it gives also sets the step's part of `dsums`."""

    def _finish(self, history: Tensor, dsums: Tensor, found: Weights) -> None:
        """Find the gradients of the weights that multiply the state."""
        found.r[...] = _product("tngh,tnk->ghk", dsums, history[:, 0])

    def _mix(self, hidden: Tensor, gates: slice = slice(None)) -> list[Launch]:
        """Every step repeats these same launches, so a long sequence is as quick to plan."""
        _, r, b, _ = self._weights
        mixed = self._mixed[:, gates]
        return list(contract("nk,ghk->ngh", hidden, r[gates], mixed, bias=b[1, gates]))

    def _unmix(self, gates: slice = slice(None)) -> Callable[[Tensor], Tensor]:
        """Give a function from the gradient of what `_mix` makes to that of its `hidden`."""
        above = np.empty_like(self._mixed[:, gates])
        below: Tensor = np.empty_like(self.state[0])
        launches = list(contract("ngh,ghk->nk", above, self._weights.r[gates], below))

        def unmix(gradient: Tensor) -> Tensor:
            above[...] = gradient
            run_now(launches)
            return below

        return unmix

    def _arguments(self, t: int, y: Tensor) -> tuple[int, *tuple[Tensor, ...]]:
        return len(y), self._live[t], self._sums[t], y, self._mixed, self.state, self._functions

    def _gate(self, gate: int, function: int) -> tuple[Tensor, Tensor]:
        return values_and_slopes(self._sums[:, :, gate], self._functions[function])


class Rnn(Cell):
    gates, activations = 1, ("Tanh",)

    def _plan_step(self) -> Callable[[int, Tensor], list[Launch]]:
        mix = self._mix(self.state[0])
        return lambda t, y: [*mix, steps.rnn.over(*self._arguments(t, y), cost=self._cost)]

    def _plan_step_back(self, history: Tensor, dsums: Tensor) -> StepBack:
        (_, slope), unmix = self._gate(0, 0), self._unmix()

        def step_back(t: int, above: Tensor) -> Tensor:
            dsums[t, :, 0] = above[0] * slope[t]
            return unmix(dsums[t])

        return step_back


class Gru(Cell):
    gates, activations = 3, ("Sigmoid", "Tanh")
    _GATES, _NEW = slice(NEW), slice(NEW, None)

    def _plan_step(self) -> Callable[[int, Tensor], list[Launch]]:
        hidden, mixed, cost = self.state[0], self._mixed, self._cost
        if self._variant:
            resettable = reset = mixed[:, NEW]
            before, between = self._mix(hidden), []
        else:
            resettable, reset = hidden, np.empty_like(hidden)
            before, between = self._mix(hidden, self._GATES), self._mix(reset, self._NEW)
        shared = mixed, resettable, reset, self._functions
        return lambda t, y: [
            *before,
            steps.gru_gates.over(len(y), self._sums[t], *shared, cost=cost),
            *between,
            steps.gru.over(*self._arguments(t, y), cost=cost),
        ]

    def _plan_step_back(self, history: Tensor, dsums: Tensor) -> StepBack:
        (update, update_slope), (reset, reset_slope) = self._gate(UPDATE, 0), self._gate(RESET, 0)
        new, new_slope = self._gate(NEW, 1)
        unmix_gates, unmix_new = self._unmix(self._GATES), self._unmix(self._NEW)
        resettable = hidden = history[:, 0]
        if self._variant:
            _, r, b, _ = self._weights
            resettable = _product("tnk,hk->tnh", hidden, r[NEW]) + b[1, NEW]

        def step_back(t: int, above: Tensor) -> Tensor:
            dhidden = above[0]
            dsums[t, :, UPDATE] = dhidden * (hidden[t] - new[t]) * update_slope[t]
            dsums[t, :, NEW] = dnew = dhidden * (1 - update[t]) * new_slope[t]
            if self._variant:
                dreset, through_new = dnew, unmix_new((dnew * reset[t])[:, None])
            else:
                dreset = unmix_new(dnew[:, None])
                through_new = dreset * reset[t]
            dsums[t, :, RESET] = dreset * resettable[t] * reset_slope[t]
            below: Tensor = dhidden * update[t] + through_new
            return below + unmix_gates(dsums[t, :, self._GATES])

        return step_back

    def _finish(self, history: Tensor, dsums: Tensor, found: Weights) -> None:
        hidden, dnew, (reset, _) = history[:, 0], dsums[:, :, NEW], self._gate(RESET, 0)
        found.r[self._GATES] = _product("tngh,tnk->ghk", dsums[:, :, self._GATES], hidden)
        if self._variant:
            dnew = dnew * reset
            found.b[1, NEW] = dnew.sum((0, 1), np.float64)
        else:
            hidden = hidden * reset
        found.r[NEW] = _product("tnh,tnk->hk", dnew, hidden)


class Lstm(Cell):
    gates, parts, activations = 4, 2, ("Sigmoid", "Tanh", "Tanh")

    def _plan_step(self) -> Callable[[int, Tensor], list[Launch]]:
        mix, own = self._mix(self.state[0]), (self._weights.peepholes, self._variant)
        return lambda t, y: [*mix, steps.lstm.over(*self._arguments(t, y), *own, cost=self._cost)]

    def _cells_after(self, history: Tensor) -> Tensor:
        """Give the cell state after each step."""
        cells = np.empty_like(history[:, 1])
        order = list(self._order)
        cells[order[:-1]], cells[order[-1:]] = history[order[1:], 1], self.state[1]
        return cells

    def _plan_step_back(self, history: Tensor, dsums: Tensor) -> StepBack:
        (let_in, in_slope), (let_out, out_slope) = self._gate(INPUT, 0), self._gate(OUTPUT, 0)
        (kept, kept_slope), (content, content_slope) = self._gate(FORGET, 0), self._gate(CONTENT, 1)
        shown, shown_slope = values_and_slopes(self._cells_after(history), self._functions[2])
        before, peepholes, unmix = history[:, 1], self._weights.peepholes, self._unmix()
        if self._variant:
            kept, kept_slope, content = 1 - let_in, np.zeros_like(kept), content - before
        # How much each gate's sum moves the state that it acts on.
        by_input, by_forget = content * in_slope, before * kept_slope
        by_content, by_output = let_in * content_slope, shown * out_slope
        hidden_by_cell, cell_by_cell = let_out * shown_slope, kept
        if peepholes.size:
            hidden_by_cell += by_output * peepholes[OUTPUT]
            cell_by_cell = kept + by_input * peepholes[INPUT] + by_forget * peepholes[FORGET]

        def step_back(t: int, above: Tensor) -> Tensor:
            dhidden = above[0]
            dcell = above[1] + dhidden * hidden_by_cell[t]
            dsums[t, :, INPUT] = dcell * by_input[t]
            dsums[t, :, OUTPUT] = dhidden * by_output[t]
            dsums[t, :, FORGET] = dcell * by_forget[t]
            dsums[t, :, CONTENT] = dcell * by_content[t]
            return np.stack([unmix(dsums[t]), dcell * cell_by_cell[t]])

        return step_back

    def _finish(self, history: Tensor, dsums: Tensor, found: Weights) -> None:
        super()._finish(history, dsums, found)
        if found.peepholes.size:
            before, after = history[:, 1], self._cells_after(history)
            for gate, cells in (INPUT, before), (OUTPUT, after), (FORGET, before):
                found.peepholes[gate] = (dsums[:, :, gate] * cells).sum((0, 1), np.float64)


def _product(formula: str, a: Tensor, b: Tensor) -> Tensor:
    operands, result = formula.split("->")
    sizes = dict(zip(operands.replace(",", ""), a.shape + b.shape, strict=True))
    out = allocate(tuple(sizes[axis] for axis in result), np.float32)
    run_now(contract(formula, a, b, out))
    return out
