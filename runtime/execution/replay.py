"""Runs a stretch of a net: plans all its steps, and then makes their launches in native calls."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from blobnet.db.jit import KernelLaunch
from blobnet.runtime.blob import Blob, Empty, value_of
from blobnet.runtime.execution.steps import LaunchStep, Step
from blobnet.runtime.types import Launch, Tensor

# Simple operations in one native call: about a fifth of a second, for which Ctrl-C has to wait.
_MOST_WORK_AT_ONCE = 1 << 30

# What to call, each with the position of its first launch among all those of the stretch.
Tape: TypeAlias = list[tuple[Launch, int]]


class StepError(Exception):
    """Tells which step failed. Its cause is the failure."""

    def __init__(self, step: Step) -> None:
        self.step = step


def run_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        try:
            step.run()
        except Exception as error:
            raise StepError(step) from error


def stretches(steps: Sequence[Step]) -> Iterator["Stretch | Calls"]:
    """Cut before each step that cannot be planned until the steps before it have run."""
    stretch: list[LaunchStep] = []
    computed: set[Blob] = set()
    for step in steps:
        # A user's function may look at its inputs while it plans.
        can_wait = isinstance(step, LaunchStep) and step.schema.is_ours and not step.needs_its_turn
        if stretch and not (can_wait and computed.isdisjoint(step.size_inputs)):
            yield Stretch(stretch)
            stretch, computed = [], set()
        if isinstance(step, LaunchStep) and not step.needs_its_turn:
            stretch.append(step)
            computed.update(step.outputs)
            computed.difference_update(step.size_outputs)
        else:
            yield Calls([step])
    if stretch:
        yield Stretch(stretch)


class Calls:
    """Steps that need Python on every run."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps

    def run(self) -> None:
        run_steps(self._steps)


class Stretch:
    """Steps that can all be planned before the first of them runs.

    Once a run has changed no plan and left each blob with its array, the stretch is *steady*. For
    as long as the blobs keep those arrays, and sizes their values, its tape is all there is to do.
    """

    def __init__(self, steps: Sequence[LaunchStep]) -> None:
        self._steps = steps
        self._blobs = list({blob: None for step in steps for blob in (*step.inputs, *step.outputs)})
        self._size_blobs, written = set[Blob](), set[Blob]()
        for step in steps:
            self._size_blobs.update(blob for blob in step.size_inputs if blob not in written)
            written.update(step.outputs)
        self._in_rooms = [n for n, blob in enumerate(self._blobs) if blob.room and blob in written]
        self._has_run = False
        self._steady: list[object] = []
        self._sizes: list[tuple[Tensor, bytes]] = []
        self._plans: list[Sequence[Launch]] = []
        self._tape: Tape = []

    def run(self) -> None:
        if not self._has_run:
            # Many nets run only once, and so need not wait for a tape.
            self._has_run = True
            run_steps(self._steps)
            return
        before = list(map(value_of, self._blobs))
        steady, self._steady = self._steady, []
        is_steady = steady and all(map(operator.is_, before, steady))
        if is_steady and all(now.tobytes() == then for now, then in self._sizes):
            self._play(before)
            # Put back only now, since a tape that fails or is interrupted must not run again.
            self._steady = steady
        else:
            steady.clear()
            self._plan_and_play(before)

    def _plan_and_play(self, before: list[object]) -> None:
        told: dict[Blob, Tensor] = {}
        try:
            for step in self._steps:
                step.plan(told)
                step.publish()
            plans = [step.planner.launches for step in self._steps]
            is_same = bool(self._plans) and all(map(operator.is_, plans, self._plans))
            if not is_same:
                self._plans, self._tape = plans, _record(plans)
        except BaseException as error:
            self._take_back(before, self._steps[0])
            if not isinstance(error, Exception):
                raise
            # One by one, the steps before the culprit take effect, and then it fails again.
            run_steps(self._steps)
            return
        is_settled = is_same and all(map(operator.is_, before, map(value_of, self._blobs)))
        sizes = [(x, x.tobytes()) for x in map(value_of, self._size_blobs)] if is_settled else []
        # A room that has grown is to lose its old memory before the new is touched.
        for position in () if is_settled else self._in_rooms:
            before[position] = Empty.UNSET
        self._play(before)
        if is_settled:
            self._steady, self._sizes = before, sizes

    def _play(self, before: list[object]) -> None:
        for launch, first in self._tape:
            try:
                launch()
            except BaseException as error:
                ends = list(itertools.accumulate(map(len, self._plans)))
                step = self._steps[bisect.bisect(ends, first + getattr(launch, "failed", 0))]
                self._take_back(before, step)
                if isinstance(error, Exception):
                    raise StepError(step) from error
                raise

    def _take_back(self, before: list[object], first_undone: LaunchStep) -> None:
        """Leave no blob with an array that a step was to fill, and did not."""
        self._plans, self._tape = [], []
        written = {blob for step in self._steps for blob in step.outputs}
        for blob, value in zip(self._blobs, before, strict=True):
            if blob in written:
                blob.value = value
        for step in self._steps[: self._steps.index(first_undone)]:
            step.publish()


def _record(plans: Sequence[Sequence[Launch]]) -> Tape:
    launches = list(itertools.chain.from_iterable(plans))
    if not any(isinstance(launch, KernelLaunch) for launch in launches):
        return [(launch, position) for position, launch in enumerate(launches)]
    from blobnet.runtime.native.calls import is_native
    from blobnet.runtime.native.programs import Program

    tape: Tape = []
    kernels: list[KernelLaunch] = []
    work = 0
    for position, launch in enumerate(launches):
        if is_native(launch):
            if work > _MOST_WORK_AT_ONCE:
                tape.append((Program(kernels), position - len(kernels)))
                kernels, work = [], 0
            kernels.append(launch)
            work += launch.work
            continue
        if kernels:
            tape.append((Program(kernels), position - len(kernels)))
            kernels, work = [], 0
        tape.append((launch, position))
    if kernels:
        tape.append((Program(kernels), len(launches) - len(kernels)))
    return tape
