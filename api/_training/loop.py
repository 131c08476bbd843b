"""The training loop."""

import contextlib
import logging
from collections.abc import Callable

import numpy as np

from blobnet._training.own_checkpoint import OwnCheckpoint
from blobnet._training.state import TrainingState
from blobnet.db.errors import Error
from blobnet.db.locations import Location
from blobnet.db.runs import background, preemption
from blobnet.db.runs.arguments import whole_number
from blobnet.db.runs.checkpointer import Checkpointer
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

_log = logging.getLogger("blobnet")


def train(
    net: Net | NetDef,
    init: Net | NetDef | None = None,
    *,
    until: int,
    checkpoint: Checkpointer | Location | None = None,
    workspace: Workspace | None = None,
    after_step: Callable[[int], object] | None = None,
) -> Workspace:
    """Run `init`, restore the newest checkpoint over it, and run `net` until step `until`.

    The blobs that are state are worked out from the nets. On SIGTERM, the step under way is
    finished and saved, and training stops early, with `checkpoint.should_stop` set.

    Args:
        until: The total number of steps, those of earlier runs included.
        checkpoint: Where and when to save; the last step is always saved. Without it, a Checkpoint
            operator in the net does the saving, and its series is resumed.
        after_step: Called with each step's number, from 1, before that step is saved. It may feed
            the next batch. If it returns a float, that is the step's score.

    Returns:
        The workspace.
    """
    until = whole_number("until", until, least=0)
    ws = Workspace() if workspace is None else workspace
    proto, init_proto = _proto_of(net), NetDef() if init is None else _proto_of(init)
    BoundNet(init_proto, ws, within=None).run()
    own_ones = OwnCheckpoint.find(proto, ws)
    if checkpoint is None and not own_ones:
        bound = BoundNet(proto, ws)
        for step in range(1, until + 1):
            _run_step(bound, step, after_step)
        return ws

    with contextlib.ExitStack() as cleanup:
        if checkpoint is None:
            own: OwnCheckpoint | None = own_ones[-1]
            run = cleanup.enter_context(Checkpointer(own_ones[-1].series()))
            cleanup.callback(background.wait_for, own_ones[-1].series().folder, raising=True)
        else:
            is_ours = not isinstance(checkpoint, Checkpointer)
            run = checkpoint if isinstance(checkpoint, Checkpointer) else Checkpointer(checkpoint)
            cleanup.callback(run.close if is_ours else run.wait)
            own = next((found for found in own_ones if found.writes(run)), None)

        state = TrainingState(proto, init_proto, ws, run.location)
        if own is not None:
            own.adapt(state)
        # A run has one writer: a Checkpointer takes over from an operator that writes its series.
        taken_over = own if checkpoint is not None else None
        bound = BoundNet(proto if taken_over is None else taken_over.net_without(), ws)
        signal = preemption.Preemption() if preemption.can_listen() else None
        if signal is not None:
            cleanup.callback(signal.close)

        # An operator numbers its checkpoints by its counter, which need not start from 0.
        offset = 0 if own is None else own.counts_from(init_proto)
        found = run.restore(state)
        if found is not None:
            _log.info("Resuming %s from step %d.", run.location, found.step)
        for step in range(1 + (found.step - offset if found else 0), until + 1):
            score = _run_step(bound, step, after_step)
            preempted = signal is not None and signal.requested
            if preempted and checkpoint is None:
                # The operator may still be writing to the run.
                background.wait_for(own_ones[-1].series().folder, raising=True)
            if checkpoint is not None or preempted:
                number = step + offset
                taken = taken_over is not None and number % taken_over.every == 0
                run.save(number, state, score=score, force=preempted or taken or step == until)
            if preempted or run.should_stop:
                run.wait()
                run.should_stop = True
                _log.warning("Stopped by SIGTERM at step %d of %d, which is saved.", step, until)
                break
    return ws


def _run_step(net: BoundNet, step: int, after_step: Callable[[int], object] | None) -> float | None:
    net.run()
    result = None if after_step is None else after_step(step)
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.item()
    return float(result) if isinstance(result, float | np.floating) else None


def _proto_of(net: Net | NetDef) -> NetDef:
    if not isinstance(net, Net | NetDef):
        raise Error(f"train takes nets, not a {type(net).__name__}.")
    return net.Proto() if isinstance(net, Net) else net
