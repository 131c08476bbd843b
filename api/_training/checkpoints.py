"""A training's checkpoints: who writes them, where it goes on from, and when a step is saved."""

import contextlib
import logging
from typing import Any, Self

from blobnet._training.origins import Origins
from blobnet._training.own_checkpoint import OwnCheckpoint
from blobnet._training.ranks import Ranks
from blobnet._training.state import TrainingState
from blobnet._training.steps import Stepper
from blobnet.db.locations import Location
from blobnet.db.runs import preemption
from blobnet.db.runs.checkpointer import Checkpointer, step_held_by
from blobnet.db.storage import background
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace

_log = logging.getLogger("blobnet")


class Checkpoints:
    """A run has one writer: the Checkpointer that `train` was given, or the net's own operator.

    Attributes:
        net: What is to run, which lacks that operator if the Checkpointer has taken its place.
        notes: What the loop itself wants each step to hold, as JSON data.
    """

    def __init__(
        self,
        net: NetDef,
        run: Checkpointer,
        own: OwnCheckpoint | None,
        cleanup: contextlib.ExitStack,
        *,
        is_given: bool,
        has_after_step: bool,
    ) -> None:
        self.run, self.notes = run, dict[str, Any]()
        self._whole_net, self._own, self._cleanup = net, own, cleanup
        self._is_given, self._has_after_step = is_given, has_after_step
        # The operator gives way too where it would save a step before `after_step` has ended it.
        is_early = has_after_step and own is not None and own.can_be_replaced()
        self._replaced = own if is_given or is_early else None
        self.net = net if self._replaced is None else self._replaced.net_without()
        self._saved: int | None = None

    @classmethod
    def of(
        cls,
        net: NetDef,
        workspace: Workspace,
        given: Checkpointer | Location | None,
        cleanup: contextlib.ExitStack,
        *,
        has_after_step: bool,
    ) -> Self | None:
        own_ones = OwnCheckpoint.find(net, workspace)
        if given is not None:
            run = given if isinstance(given, Checkpointer) else Checkpointer(given)
            cleanup.callback(run.wait if run is given else run.close)
            own = next((found for found in own_ones if found.writes(run)), None)
        elif own_ones:
            run = cleanup.enter_context((own := own_ones[-1]).checkpointer())
            cleanup.callback(background.wait_for, own.series().folder, raising=True)
        else:
            return None
        return cls(
            net, run, own, cleanup, is_given=given is not None, has_after_step=has_after_step
        )

    def resume(
        self, init: NetDef, origins: Origins, stepper: Stepper, ranks: Ranks, from_step: int | None
    ) -> int:
        """Restore the newest step, or the one that is asked for. Gives the number of steps done."""
        run, own, self._until = self.run, self._own, stepper.until
        how = {"has_after_step": self._has_after_step}
        self._state = state = TrainingState(
            self._whole_net,
            init,
            origins,
            stepper.net,
            run.location,
            ranks,
            stepper.fed,
            self.notes,
            **how,
        )
        self._cleanup.enter_context(state.witness.watching())
        if own is not None:
            own.adapt(state, is_replaced=self._replaced is not None)
        self._signal = preemption.Preemption() if preemption.can_listen() else None
        if self._signal is not None:
            self._cleanup.callback(self._signal.close)
        # An operator numbers its checkpoints by its counter, which need not start from 0.
        self._offset = 0 if own is None else own.counts_from(init)
        if (found := run.restore(state, step=from_step)) is None:
            return 0
        held = step_held_by(stepper.net.workspace, run) if from_step is None else None
        _tell_of_resuming(run.location, found.step, held, self._until + self._offset)
        return found.step - self._offset

    def end_step(self, step: int) -> bool:
        """Tell whether this rank has been told to stop."""
        self._state.settle_doubts()
        if self._own is not None and self._replaced is None and self._has_after_step:
            self._own.warn_of_later_changes(self._state, step + self._offset)
        return self._signal is not None and self._signal.requested

    def save(self, step: int, score: float | None, *, is_stopped: bool, is_preempted: bool) -> bool:
        """Save a step if it is due, or is the last. Gives whether SIGTERM has made it the last."""
        run, own, number = self.run, self._own, step + self._offset
        is_cut_short, is_due = (
            is_stopped or is_preempted,
            own is not None and number % own.every == 0,
        )
        if is_cut_short and own is not None and not self._is_given:
            # The operator may still be writing to the run.
            background.wait_for(own.series().folder, raising=True)
        is_taken = is_due and self._replaced is not None
        # Saved twice, the operator's own step would be taken for the start of a new line.
        is_saved = is_due and self._replaced is None
        if self._is_given or is_taken or (is_cut_short and not is_saved):
            force = is_cut_short or is_taken or step == self._until
            is_saved = run.save(number, self._state, score=score, force=force)
        self._saved = step if is_saved else self._saved
        if not (is_preempted or run.should_stop):
            return False
        run.wait()
        run.should_stop = True
        _log.warning("Stopped by SIGTERM at step %d of %d, which is saved.", step, self._until)
        return True

    def save_if_unsaved(self, step: int) -> None:
        if self._saved != step:
            self.save(step, None, is_stopped=True, is_preempted=False)


def _tell_of_resuming(location: str, step: int, held: int | None, last: int) -> None:
    """`held` is the step that the caller had restored into the workspace, if any."""
    _log.info("Resuming %s from step %d.", location, step)
    if step > last or held not in (None, step):
        _log.warning(
            "The workspace now holds step %d, the newest of %s, and not step %d. "
            "To go back, give train from_step.",
            *(step, location, last if step > last else held),
        )
