"""The kernels that finish one step of a cell, for a range of the batch.

`sums` is [batch, gates, hidden]. It comes with the input's share of each gate, and is left with
the whole input of that gate's activation, which the backward pass needs. `mixed` comes with the
share of the last hidden state, and is then scratch. A sequence that has ended keeps its state, and
gives zeros.
"""

from blobnet.ops.common import ONE
from blobnet.ops.recurrent.activations import activate
from blobnet.runtime import Tensor, kernel

# The order of the gates, and of LSTM's peepholes.
INPUT, OUTPUT, FORGET, CONTENT = range(4)
UPDATE, RESET, NEW = range(3)


@kernel
def rnn(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    y: Tensor,
    mixed: Tensor,
    state: Tensor,
    functions: Tensor,
) -> None:
    for n in range(start, stop):
        if live[n]:
            _open_gate(sums[n, 0], mixed[n, 0], functions[0])
            for j in range(y.shape[1]):
                state[0, n, j] = mixed[n, 0, j]
        _emit(live[n], state[0, n], y[n])


@kernel
def gru_gates(
    start: int,
    stop: int,
    sums: Tensor,
    mixed: Tensor,
    resettable: Tensor,
    reset: Tensor,
    functions: Tensor,
) -> None:
    """Open the update and the reset gate, and set `reset` to what the latter lets through."""
    for n in range(start, stop):
        _open_gate(sums[n, UPDATE], mixed[n, UPDATE], functions[0])
        _open_gate(sums[n, RESET], mixed[n, RESET], functions[0])
        for j in range(reset.shape[1]):
            reset[n, j] = mixed[n, RESET, j] * resettable[n, j]


@kernel
def gru(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    y: Tensor,
    mixed: Tensor,
    state: Tensor,
    functions: Tensor,
) -> None:
    for n in range(start, stop):
        hidden, update, new = state[0, n], mixed[n, UPDATE], mixed[n, NEW]
        if live[n]:
            _open_gate(sums[n, NEW], new, functions[1])
            for j in range(len(hidden)):
                hidden[j] = (ONE - update[j]) * new[j] + update[j] * hidden[j]
        _emit(live[n], hidden, y[n])


@kernel
def lstm(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    y: Tensor,
    mixed: Tensor,
    state: Tensor,
    functions: Tensor,
    peepholes: Tensor,
    input_forget: bool,
) -> None:
    for n in range(start, stop):
        hidden, cell, total, gates = state[0, n], state[1, n], sums[n], mixed[n]
        if live[n]:
            for gate in (INPUT, FORGET):
                _peep(total[gate], peepholes, gate, cell)
                _open_gate(total[gate], gates[gate], functions[0])
            _open_gate(total[CONTENT], gates[CONTENT], functions[1])
            for j in range(len(cell)):
                kept = ONE - gates[INPUT, j] if input_forget else gates[FORGET, j]
                cell[j] = kept * cell[j] + gates[INPUT, j] * gates[CONTENT, j]
            _peep(total[OUTPUT], peepholes, OUTPUT, cell)
            _open_gate(total[OUTPUT], gates[OUTPUT], functions[0])
            activate(cell, hidden, functions[2])
            for j in range(len(hidden)):
                hidden[j] *= gates[OUTPUT, j]
        _emit(live[n], hidden, y[n])


@kernel
def _open_gate(total: Tensor, gate: Tensor, function: Tensor) -> None:
    for j in range(len(total)):
        total[j] += gate[j]
    activate(total, gate, function)


@kernel
def _peep(total: Tensor, peepholes: Tensor, gate: int, cell: Tensor) -> None:
    for j in range(peepholes.shape[1]):
        total[j] += peepholes[gate, j] * cell[j]


@kernel
def _emit(is_live: bool, hidden: Tensor, y: Tensor) -> None:
    for j in range(len(y)):
        y[j] = hidden[j] if is_live else 0
