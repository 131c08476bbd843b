"""One step of training: feeding the net, running it, and hearing from `after_step`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from blobnet._training.early_stop import Stop
from blobnet._training.feeds import Feed
from blobnet.db.runs.arguments import real_number
from blobnet.runtime.execution import nans
from blobnet.runtime.execution.executor import BoundNet


class Outcome(NamedTuple):
    score: float | None = None
    is_stopped: bool = False


class Stepper(NamedTuple):
    net: BoundNet
    until: int
    feed: Feed | None
    after_step: Callable[[int], object] | None
    find_nans: bool
    needs_scores: bool
    # It is told of the blobs that each step is fed, which are no state.
    fed: set[str]

    def take(self, step: int) -> Outcome:
        if self.feed is not None:
            batch = self.feed.batch(step, is_last=step == self.until)
            self.net.workspace.update(batch)
            self.fed.update(batch)
        nans.run_until_a_nan(self.net) if self.find_nans else self.net.run()
        try:
            result = None if self.after_step is None else self.after_step(step)
        except Stop as stop:
            return Outcome(None if stop.score is None else real_number("score", stop.score), True)
        if isinstance(result, np.ndarray) and result.size == 1:
            result = result.item()
        if self.needs_scores and result is not None:
            return Outcome(real_number("The score that after_step returns", result))
        return Outcome(float(result) if isinstance(result, float | np.floating) else None)
