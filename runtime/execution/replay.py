"""Repeats a steady stretch of a net without going through its steps."""

import operator
from collections.abc import Iterator, Sequence

from blobnet.db.jit import KernelLaunch
from blobnet.runtime.blob import value_of
from blobnet.runtime.execution.steps import LaunchStep, Step
from blobnet.runtime.types import Launch

# Simple operations in one native call: about a fifth of a second, for which Ctrl-C has to wait.
_MOST_WORK_AT_ONCE = 1 << 29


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


def stretches(steps: Sequence[Step]) -> Iterator["Stretch"]:
    """Cut before and after each step that Python must look at on every run."""
    start = 0
    for position, step in enumerate(steps):
        if not isinstance(step, LaunchStep) or step.reads_sizes:
            if start < position:
                yield Stretch(steps[start:position])
            yield Stretch([step])
            start = position + 1
    if start < len(steps):
        yield Stretch(steps[start:])


class Stretch:
    """Steps that run in turn, until a run changes no plan and leaves each blob with its array.

    From then on, and for as long as the blobs keep those arrays, the launches are all there is to
    do, and each unbroken run of kernels among them is one native call.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._planners = [
            step for step in steps if isinstance(step, LaunchStep) and not step.reads_sizes
        ]
        self._blobs = list({blob: None for step in steps for blob in (*step.inputs, *step.outputs)})
        self._steady: list[object] = []
        self._tape: list[tuple[Launch, list[Step]]] = []

    def run(self) -> None:
        if not self._planners:
            run_steps(self._steps)
        elif self._steady and all(map(operator.is_, map(value_of, self._blobs), self._steady)):
            self._replay()
        else:
            self._run_and_watch()

    def _run_and_watch(self) -> None:
        self._steady, self._tape = [], []
        before = list(map(value_of, self._blobs))
        plans = [step.launches for step in self._planners]
        run_steps(self._steps)
        after = [*map(value_of, self._blobs), *(step.launches for step in self._planners)]
        if all(map(operator.is_, [*before, *plans], after)):
            self._steady, self._tape = before, list(_record(self._planners))

    def _replay(self) -> None:
        # Put back only at the end, since a tape that fails or is interrupted must not run again.
        steady, self._steady = self._steady, []
        for launch, steps in self._tape:
            try:
                launch()
            except Exception as error:
                raise StepError(steps[getattr(launch, "failed", 0)]) from error
        self._steady = steady


def _record(steps: Sequence[LaunchStep]) -> Iterator[tuple[Launch, list[Step]]]:
    """Give what to call, with the step of each launch that it stands for."""
    launches: list[tuple[Launch, Step]] = [
        (launch, step) for step in steps for launch in step.launches
    ]
    if not any(isinstance(launch, KernelLaunch) for launch, _ in launches):
        yield from ((launch, [step]) for launch, step in launches)
        return
    from blobnet.runtime.native.programs import Call, Program, as_call

    calls: list[Call] = []
    owners: list[Step] = []
    work = 0
    for launch, step in launches:
        call = as_call(launch)
        if calls and (call is None or work > _MOST_WORK_AT_ONCE):
            yield Program(calls), owners
            calls, owners, work = [], [], 0
        if call is None:
            yield launch, [step]
        else:
            calls.append(call)
            owners.append(step)
            work += call.launch.work
    if calls:
        yield Program(calls), owners
