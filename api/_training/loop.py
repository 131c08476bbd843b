"""The training loop."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from blobnet._training import mistakes
from blobnet._training.checkpoints import Checkpoints
from blobnet._training.early_stop import Patience
from blobnet._training.feeds import ExhaustedError, Feed
from blobnet._training.origins import Origins, initialise
from blobnet._training.parallel import proto_of, refuse_later_updates
from blobnet._training.progress import shown
from blobnet._training.ranks import Ranks
from blobnet._training.steps import Outcome, Stepper
from blobnet.base.errors import Error
from blobnet.db.locations import Location
from blobnet.db.runs.arguments import whole_number
from blobnet.db.runs.checkpointer import Checkpointer, ranking_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace


def train(
    net: Net | NetDef,
    init: Net | NetDef | None = None,
    *,
    until: int,
    checkpoint: Checkpointer | Location | None = None,
    workspace: Workspace | None = None,
    after_step: Callable[[int], object] | None = None,
    from_step: int | None = None,
    data: Any = None,
    batch_size: int | None = None,
    patience: int | None = None,
    find_nans: bool = False,
    progress: bool = True,
) -> Workspace:
    """Train a net until step `until`, saving checkpoints and resuming from the newest one.

    This runs `init`, restores the newest checkpoint over its results, and then runs `net` once per
    step. Blobs that still had the init net's constant value when they were saved come from the
    script, so edits to constants take effect. Everything that was drawn at random, loaded or
    changed comes from the checkpoint. On SIGTERM, the current step is finished and saved, and
    training stops early with `checkpoint.should_stop` set.

    MPI ranks advance in lockstep if the net has collective operators or the run is sharded: a
    failure on one is raised on all, and SIGTERM to one stops all.

    Args:
        net: The training net, each run of which takes one step.
        init: The net that creates the parameters. Without it, they must be in `workspace`.
        until: The total number of steps, including those in the checkpoint.
        checkpoint: A `Checkpointer`, or the folder or pattern for one. The last step is always
            saved. Without it, a Checkpoint operator in the net, if any, saves and is resumed.
        workspace: The workspace to train in. By default a new one.
        after_step: Called with each step's number, from 1, before that step is saved. What it
            changes in the workspace, such as the next batch, is saved too. If it returns a float,
            that is the step's score. It may raise `blobnet.Stop` to stop training.
        from_step: Roll back to this step of `checkpoint`, and abandon the later ones.
        data: What each step is fed: arrays, an iterable of batches, or a function from the step's
            number to its batch. Arrays and batches are dicts by input name, or for a net from
            `nn.build` also tuples. A resumed run continues in mid-epoch, or warns if it cannot.
        batch_size: How many rows of the arrays a step takes, on each rank. Each epoch takes them in
            a new order. Without it, every step takes them all.
        patience: Stop once this many scores in a row were no better than the best. It needs a
            Checkpointer that was given `higher_is_better`. Integers then count as scores too.
        find_nans: Run one operator at a time, and raise at the first that produces a NaN.
        progress: On a terminal, show a progress bar with the speed and the loss.

    Returns:
        The workspace, which holds the trained parameters.

    Raises:
        CorruptDBError: The run has checkpoints, but none is intact.
        Error: The checkpoint does not match the net, a batch does not match its inputs, or an
            operator or a save fails.

    Example:
        ```python
        import blobnet, numpy as np
        from blobnet import nn

        model = nn.Linear(3, 1)
        x, y = nn.Input("x", ("batch", 3)), nn.Input("y", ("batch", 1))
        net, init = nn.build(model, nn.SGD(0.1), loss=nn.mean_squared_error(model(x), y))

        rows = np.random.default_rng(0).normal(size=(64, 3))
        data = {"x": rows, "y": rows.sum(1, keepdims=True)}
        with blobnet.Checkpointer("runs/linear", every=50, keep=2) as run:
            ws = blobnet.train(net, init, until=100, checkpoint=run, data=data, batch_size=16)
        print(ws["weight"])
        ```
    """
    until = whole_number("until", until, least=0)
    if from_step is not None and checkpoint is None:
        raise Error(
            "from_step needs a checkpoint. To go back in a Checkpoint operator's series, give its "
            "pattern as `checkpoint`."
        )
    if batch_size is not None and data is None:
        raise Error("batch_size needs `data`.")
    ws = Workspace() if workspace is None else workspace
    proto = proto_of(net, "train")
    init_proto = NetDef() if init is None else proto_of(init, "train")
    refuse_later_updates(proto)
    mistakes.refuse_an_evaluation_net(proto)
    with contextlib.ExitStack() as cleanup:
        saving = Checkpoints.of(
            proto, ws, checkpoint, cleanup, has_after_step=after_step is not None
        )
        ranks = Ranks(proto, None if saving is None else saving.run)
        group, running = ranks.group, proto if saving is None else saving.net
        rule = _patience(patience, saving)
        mistakes.refuse_to_wipe(init_proto, ws, lambda: bool(saving and saving.run.steps()))

        def start() -> tuple[Stepper, Origins]:
            feed = None if data is None else Feed(data, batch_size, proto, group)
            origins = initialise(init_proto, ws)
            if feed is not None:
                cleanup.enter_context(
                    feed.attached(ws, None if saving is None else saving.run.location)
                )
            bound = BoundNet(running, ws)
            return Stepper(
                bound, until, feed, after_step, find_nans, rule is not None, set()
            ), origins

        stepper, origins = group.each(start, f"starting to train until step {until}")
        done = 0
        if saving is not None:
            done = saving.resume(init_proto, origins, stepper, ranks, from_step)
            mistakes.warn_of_other_arrays(proto, saving.notes, saving.run.location)
        check_loss = mistakes.watch_the_loss(proto, ws)
        is_shown = progress and group.rank == 0
        tell = cleanup.enter_context(shown(proto, ws, done, until, is_wanted=is_shown))

        def take(step: int) -> tuple[Outcome, bool]:
            outcome = stepper.take(step)
            return outcome, saving is not None and saving.end_step(step)

        for step in range(done + 1, until + 1):
            if rule is not None and rule.has_run_out:
                break
            try:
                outcomes, signals = zip(
                    *group.gather(functools.partial(take, step), "ending a step"), strict=True
                )
            except ExhaustedError:
                if saving is not None and step > done + 1 and group.size == 1:
                    saving.save_if_unsaved(step - 1)
                raise
            tell(step)
            check_loss(step)
            score = next((x.score for x in outcomes if x.score is not None), None)
            if rule is not None and score is not None:
                rule.count(score)
            is_stopped = any(x.is_stopped for x in outcomes) or bool(rule and rule.has_run_out)
            if saving is not None:
                is_stopped |= saving.save(
                    step, score, is_stopped=is_stopped, is_preempted=any(signals)
                )
            if is_stopped:
                break
    return ws


def _patience(limit: int | None, saving: Checkpoints | None) -> Patience | None:
    if limit is None:
        return None
    if saving is None or (higher_is_better := ranking_of(saving.run)) is None:
        raise Error(
            "`patience` must know which scores are better. Give `checkpoint` a Checkpointer with "
            "higher_is_better=True, or False for a loss."
        )
    return Patience(whole_number("patience", limit, least=1), higher_is_better, saving.notes)
