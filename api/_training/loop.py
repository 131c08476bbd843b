"""The training loop."""

import contextlib
import functools
import logging
from collections.abc import Callable

import numpy as np

from blobnet._training.origins import Origins, initialise
from blobnet._training.own_checkpoint import OwnCheckpoint
from blobnet._training.parallel import proto_of, refuse_later_updates
from blobnet._training.ranks import Ranks
from blobnet._training.state import TrainingState
from blobnet.db.errors import Error
from blobnet.db.locations import Location
from blobnet.db.runs import preemption
from blobnet.db.runs.arguments import whole_number
from blobnet.db.runs.checkpointer import Checkpointer, step_held_by
from blobnet.db.storage import background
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
    from_step: int | None = None,
) -> Workspace:
    """Run `init`, restore the newest checkpoint over it, and run `net` until step `until`.

    What still had the init net's fixed value when it was saved comes from the script, so edits to
    constants take effect. All that was drawn, loaded or changed comes from the checkpoint. On
    SIGTERM, the step under way is finished and saved, and training stops early, with
    `checkpoint.should_stop` set.

    MPI ranks go step by step together if the net has collective operators or the run is sharded:
    a failure on one is raised on all, and SIGTERM to one stops all.

    Args:
        until: The total number of steps, those of earlier runs included.
        checkpoint: Where and when to save; the last step is always saved. Without it, a Checkpoint
            operator in the net does the saving, and its series is resumed.
        after_step: Called with each step's number, from 1, before that step is saved. What it
            changes in the workspace, such as the next batch, is saved too. If it returns a float,
            that is the step's score.
        from_step: Go back to this step of `checkpoint`, and abandon the later ones.

    Returns:
        The workspace.
    """
    until = whole_number("until", until, least=0)
    if from_step is not None and checkpoint is None:
        raise Error(
            "from_step needs a checkpoint. To go back in a Checkpoint operator's series, give its "
            "pattern as `checkpoint`."
        )
    ws = Workspace() if workspace is None else workspace
    proto = proto_of(net, "train")
    init_proto = NetDef() if init is None else proto_of(init, "train")
    refuse_later_updates(proto)
    own_ones = OwnCheckpoint.find(proto, ws)
    starting = f"starting to train until step {until}"
    if checkpoint is None and not own_ones:
        group = Ranks(proto, None).group
        bound, _ = group.each(lambda: _start(proto, init_proto, ws), starting)
        for step in range(1, until + 1):
            group.each(functools.partial(_run_step, bound, step, after_step), "ending a step")
        return ws

    with contextlib.ExitStack() as cleanup:
        if checkpoint is None:
            own: OwnCheckpoint | None = own_ones[-1]
            run = cleanup.enter_context(own_ones[-1].checkpointer())
            cleanup.callback(background.wait_for, own_ones[-1].series().folder, raising=True)
        else:
            is_ours = not isinstance(checkpoint, Checkpointer)
            run = checkpoint if isinstance(checkpoint, Checkpointer) else Checkpointer(checkpoint)
            cleanup.callback(run.close if is_ours else run.wait)
            own = next((found for found in own_ones if found.writes(run)), None)

        ranks = Ranks(proto, run)
        group = ranks.group
        # A run has one writer: a Checkpointer takes over from an operator that writes its series.
        # It does so too where the operator would save a step before `after_step` has ended it.
        is_early = after_step is not None and own is not None and own.can_be_replaced()
        taken_over = own if checkpoint is not None or is_early else None
        running = proto if taken_over is None else taken_over.net_without()
        bound, origins = group.each(lambda: _start(running, init_proto, ws), starting)
        state = TrainingState(
            proto,
            init_proto,
            origins,
            bound,
            run.location,
            ranks,
            has_after_step=after_step is not None,
        )
        cleanup.enter_context(state.witness.watching())
        if own is not None:
            own.adapt(state, is_replaced=taken_over is not None)
        signal = preemption.Preemption() if preemption.can_listen() else None
        if signal is not None:
            cleanup.callback(signal.close)

        def take(step: int) -> tuple[float | None, bool]:
            score = _run_step(bound, step, after_step)
            state.settle_doubts()
            if own is not None and taken_over is None and after_step is not None:
                own.warn_of_later_changes(state, step + offset)
            return score, signal is not None and signal.requested

        # An operator numbers its checkpoints by its counter, which need not start from 0.
        offset = 0 if own is None else own.counts_from(init_proto)
        found = run.restore(state, step=from_step)
        if found is not None:
            held = step_held_by(ws, run) if from_step is None else None
            _tell_of_resuming(run.location, found.step, held, until + offset)
        for step in range(1 + (found.step - offset if found else 0), until + 1):
            outcomes = group.gather(functools.partial(take, step), "ending a step")
            score, preempted = outcomes[group.rank][0], any(heard for _, heard in outcomes)
            if preempted and checkpoint is None:
                # The operator may still be writing to the run.
                background.wait_for(own_ones[-1].series().folder, raising=True)
            number = step + offset
            taken = taken_over is not None and number % taken_over.every == 0
            # Saved twice, the operator's own step would be taken for the start of a new line.
            is_saved = (
                checkpoint is None and taken_over is None and number % own_ones[-1].every == 0
            )
            if checkpoint is not None or taken or (preempted and not is_saved):
                run.save(number, state, score=score, force=preempted or taken or step == until)
            if preempted or run.should_stop:
                run.wait()
                run.should_stop = True
                _log.warning("Stopped by SIGTERM at step %d of %d, which is saved.", step, until)
                break
    return ws


def _tell_of_resuming(location: str, step: int, held: int | None, last: int) -> None:
    """`held` is the step that the caller had restored into the workspace, if any."""
    _log.info("Resuming %s from step %d.", location, step)
    if step > last or held not in (None, step):
        _log.warning(
            "The workspace now holds step %d, the newest of %s, and not step %d. "
            "To go back, give train from_step.",
            *(step, location, last if step > last else held),
        )


def _start(net: NetDef, init: NetDef, workspace: Workspace) -> tuple[BoundNet, Origins]:
    origins = initialise(init, workspace)
    return BoundNet(net, workspace), origins


def _run_step(net: BoundNet, step: int, after_step: Callable[[int], object] | None) -> float | None:
    net.run()
    result = None if after_step is None else after_step(step)
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.item()
    return float(result) if isinstance(result, float | np.floating) else None
