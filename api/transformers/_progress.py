"""Where the training loop stands, as far as `TrainerState` does not say."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

from blobnet.transformers._batches import Batches


class Layout(NamedTuple):
    """How the data is cut up. The steps in an epoch are not always known."""

    ranks: int
    batch_size: int
    batches_in_step: int
    steps_in_epoch: int | None

    def has_the_steps_of(self, other: "Layout") -> bool:
        lengths = {self.steps_in_epoch, other.steps_in_epoch} - {None}
        return len(lengths) < 2 and math.prod(self[:3]) == math.prod(other[:3])

    def has_the_batches_of(self, other: "Layout") -> bool:
        return self.has_the_steps_of(other) and self[:3] == other[:3]


class Cursor(NamedTuple):
    """Where in the data a step was saved."""

    epoch: int
    batches: int
    # Whether the end of the epoch, which may log and evaluate, is still to come after them.
    is_open: bool


@dataclasses.dataclass
class Progress:
    """Of one call of `train`."""

    # The last step after which the loop has had the chance to log, evaluate and save.
    step: int
    layout: Layout
    epoch: int = 0
    batches: Batches | None = None
    batches_in_epoch: int = 0
    # The steps that were done when the last batch was taken.
    step_at_last_batch: int = -1
    is_at_end_of_epoch: bool = False
    # What the end of an epoch logs of its last step.
    grad_norm: Any = None
    learning_rate: Any = None
    # The time that earlier calls took, and the step from which their losses are counted.
    seconds_before: float = 0.0
    first_step: int = 0
    started: float = dataclasses.field(default_factory=time.time)
    is_rehearsed: bool = False
    is_preempted: bool = False

    @property
    def seconds(self) -> float:
        return self.seconds_before + time.time() - self.started

    def cursor(self, step: int, *, is_stopping: bool) -> Cursor | None:
        """Give None in the middle of a step, whose batches have been taken but not learned."""
        if self.batches is None or self.step_at_last_batch >= step:
            return None
        is_cut_short = is_stopping and self.batches.count < self.batches_in_epoch
        if self.is_at_end_of_epoch and not is_cut_short:
            return Cursor(self.epoch + 1, 0, is_open=False)
        return Cursor(self.epoch, self.batches.count, is_open=not self.is_at_end_of_epoch)
