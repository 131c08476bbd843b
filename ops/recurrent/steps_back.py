"""The kernels that go back through one step of a cell, for a range of the batch.

`sums` and `dsums` are the inputs of the gates' activations, and their gradients. `before` is the
state before the step. `dstate` comes with the gradient of the state after it, and is left with that
of the state before it. In both cases, `mixed` is a share of the hidden state's gradient that is yet
to be added: that which came through the product with the weights. `work` is scratch.
"""

from blobnet.ops.common import ONE
from blobnet.ops.recurrent.activations import differentiate
from blobnet.ops.recurrent.steps import CONTENT, FORGET, INPUT, NEW, OUTPUT, RESET, UPDATE
from blobnet.runtime import Tensor, kernel

# In `work`, the values of each gate and then of the cell state; their slopes; and the cell state.
_SHOWN, _SLOPES, _CELL = 4, 5, 10
WORK_ROWS = 11


@kernel
def rnn(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    before: Tensor,
    dy: Tensor,
    mixed: Tensor,
    dstate: Tensor,
    dsums: Tensor,
    work: Tensor,
    functions: Tensor,
) -> None:
    for n in range(start, stop):
        dhidden, slopes = dstate[0, n], work[n, _SLOPES]
        if _arrive(live[n], dy[n], mixed[n], dhidden, dsums[n]):
            differentiate(sums[n, 0], work[n, 0], slopes, functions[0])
            for j in range(len(dhidden)):
                dsums[n, 0, j], dhidden[j] = dhidden[j] * slopes[j], 0


@kernel
def gru(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    before: Tensor,
    dy: Tensor,
    mixed: Tensor,
    dstate: Tensor,
    dsums: Tensor,
    work: Tensor,
    functions: Tensor,
) -> None:
    """Go back through the update gate and the new state."""
    for n in range(start, stop):
        dhidden, values, slopes = dstate[0, n], work[n], work[n, _SLOPES:]
        if _arrive(live[n], dy[n], mixed[n], dhidden, dsums[n]):
            differentiate(sums[n, UPDATE], values[UPDATE], slopes[UPDATE], functions[0])
            differentiate(sums[n, NEW], values[NEW], slopes[NEW], functions[1])
            for j in range(len(dhidden)):
                change = before[0, n, j] - values[NEW, j]
                dsums[n, UPDATE, j] = dhidden[j] * change * slopes[UPDATE, j]
            for j in range(len(dhidden)):
                dsums[n, NEW, j] = dhidden[j] * (ONE - values[UPDATE, j]) * slopes[NEW, j]
            for j in range(len(dhidden)):
                dhidden[j] *= values[UPDATE, j]


@kernel
def gru_reset(
    start: int,
    stop: int,
    sums: Tensor,
    resettable: Tensor,
    dreset: Tensor,
    dstate: Tensor,
    dsums: Tensor,
    gated: Tensor,
    work: Tensor,
    functions: Tensor,
    linear_before_reset: bool,
) -> None:
    """Go back through the reset gate, given the gradient of what it let through.

    `gated` gets the gate times `resettable`; or with `linear_before_reset`, times that gradient.
    """
    for n in range(start, stop):
        reset, slopes = work[n, RESET], work[n, _SLOPES]
        differentiate(sums[n, RESET], reset, slopes, functions[0])
        for j in range(len(reset)):
            dsums[n, RESET, j] = dreset[n, j] * resettable[n, j] * slopes[j]
        for j in range(len(reset)):
            gated[n, j] = reset[j] * (dreset[n, j] if linear_before_reset else resettable[n, j])
        for j in range(0 if linear_before_reset else len(reset)):
            dstate[0, n, j] += dreset[n, j] * reset[j]


@kernel
def lstm(
    start: int,
    stop: int,
    live: Tensor,
    sums: Tensor,
    before: Tensor,
    dy: Tensor,
    mixed: Tensor,
    dstate: Tensor,
    dsums: Tensor,
    work: Tensor,
    functions: Tensor,
    peepholes: Tensor,
    input_forget: bool,
) -> None:
    for n in range(start, stop):
        dhidden, dcell, old, dgates = dstate[0, n], dstate[1, n], before[1, n], dsums[n]
        if not _arrive(live[n], dy[n], mixed[n], dhidden, dgates):
            continue
        values, slopes, cell, size = work[n], work[n, _SLOPES:], work[n, _CELL], len(old)
        for gate in range(4):
            differentiate(
                sums[n, gate], values[gate], slopes[gate], functions[int(gate == CONTENT)]
            )
        for j in range(size if input_forget else 0):
            values[FORGET, j], slopes[FORGET, j] = ONE - values[INPUT, j], 0
        for j in range(size):
            cell[j] = values[FORGET, j] * old[j] + values[INPUT, j] * values[CONTENT, j]
        for j in range(size if input_forget else 0):
            values[CONTENT, j] -= old[j]
        differentiate(cell, values[_SHOWN], slopes[_SHOWN], functions[2])

        _set_product(dgates[OUTPUT], dhidden, values[_SHOWN], slopes[OUTPUT])
        for j in range(size):
            dcell[j] += dhidden[j] * values[OUTPUT, j] * slopes[_SHOWN, j]
            dhidden[j] = 0
        _peep_back(dcell, dgates, peepholes, OUTPUT)
        _set_product(dgates[INPUT], dcell, values[CONTENT], slopes[INPUT])
        _set_product(dgates[FORGET], dcell, old, slopes[FORGET])
        _set_product(dgates[CONTENT], dcell, values[INPUT], slopes[CONTENT])
        for j in range(size):
            dcell[j] *= values[FORGET, j]
        _peep_back(dcell, dgates, peepholes, INPUT)
        _peep_back(dcell, dgates, peepholes, FORGET)


@kernel
def _arrive(is_live: bool, dy: Tensor, mixed: Tensor, dhidden: Tensor, dsums: Tensor) -> bool:
    """Complete the hidden state's gradient. Past a sequence's end, it passes the gates by."""
    for j in range(len(dhidden)):
        dhidden[j] += mixed[j] + dy[j] if is_live else mixed[j]
    for gate in range(0 if is_live else len(dsums)):
        for j in range(len(dhidden)):
            dsums[gate, j] = 0
    return is_live


@kernel
def _set_product(out: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
    for j in range(len(out)):
        out[j] = a[j] * b[j] * c[j]


@kernel
def _peep_back(dcell: Tensor, dgates: Tensor, peepholes: Tensor, gate: int) -> None:
    for j in range(peepholes.shape[1]):
        dcell[j] += dgates[gate, j] * peepholes[gate, j]
