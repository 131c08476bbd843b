"""Runs a stretch of a net: plans all its operators, then makes their launches in native calls."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from blobnet.base.jit import KernelLaunch
from blobnet.runtime.blob import Blob, Empty, value_of
from blobnet.runtime.execution.bound_ops import BoundOp, LaunchOp
from blobnet.runtime.types import Launch, Tensor

# Simple operations in one native call: about a fifth of a second, for which Ctrl-C has to wait.
_MOST_WORK_AT_ONCE = 1 << 30

# What to call, each with the position of its first launch among all those of the stretch.
Tape: TypeAlias = list[tuple[Launch, int]]


class OpError(Exception):
    """Tells which operator failed. Its cause is the failure."""

    def __init__(self, bound: BoundOp) -> None:
        self.bound = bound


def run_ops(ops: Sequence[BoundOp]) -> None:
    for bound in ops:
        try:
            bound.run()
        except Exception as error:
            raise OpError(bound) from error


def stretches(ops: Sequence[BoundOp]) -> Iterator["Stretch | Calls"]:
    """Cut before each operator that cannot be planned until the operators before it have run."""
    stretch: list[LaunchOp] = []
    computed: set[Blob] = set()
    for bound in ops:
        # A user's function may look at its inputs while it plans.
        can_wait = isinstance(bound, LaunchOp) and bound.schema.is_ours and not bound.needs_its_turn
        if stretch and not (can_wait and computed.isdisjoint(bound.size_inputs)):
            yield Stretch(stretch)
            stretch, computed = [], set()
        if isinstance(bound, LaunchOp) and not bound.needs_its_turn:
            stretch.append(bound)
            computed.update(bound.outputs)
            computed.difference_update(bound.size_outputs)
        else:
            yield Calls([bound])
    if stretch:
        yield Stretch(stretch)


class Calls:
    """Operators that need Python on every run."""

    def __init__(self, ops: Sequence[BoundOp]) -> None:
        self._ops = ops

    def run(self) -> None:
        run_ops(self._ops)


class Stretch:
    """Operators that can all be planned before the first of them runs.

    Once a run has changed no plan and left each blob with its array, the stretch is *steady*. For
    as long as the blobs keep those arrays, and sizes their values, its tape is all there is to do.
    """

    def __init__(self, ops: Sequence[LaunchOp]) -> None:
        self._ops = ops
        self._blobs = list(
            {blob: None for bound in ops for blob in (*bound.inputs, *bound.outputs)}
        )
        self._size_blobs, written = set[Blob](), set[Blob]()
        for bound in ops:
            self._size_blobs.update(blob for blob in bound.size_inputs if blob not in written)
            written.update(bound.outputs)
        self._in_arenas = [
            n for n, blob in enumerate(self._blobs) if blob.arena and blob in written
        ]
        self._has_run = False
        self._steady: list[object] = []
        self._sizes: list[tuple[Tensor, bytes]] = []
        self._plans: list[Sequence[Launch]] = []
        self._tape: Tape = []

    def run(self) -> None:
        if not self._has_run:
            # Many nets run only once, and so need not wait for a tape.
            self._has_run = True
            run_ops(self._ops)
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
            for bound in self._ops:
                bound.plan(told)
                bound.publish()
            plans = [bound.planner.launches for bound in self._ops]
            is_same = bool(self._plans) and all(map(operator.is_, plans, self._plans))
            if not is_same:
                self._plans, self._tape = plans, _record(plans)
        except BaseException as error:
            self._take_back(before, self._ops[0])
            if not isinstance(error, Exception):
                raise
            # One by one, the operators before the culprit take effect, and then it fails again.
            run_ops(self._ops)
            return
        is_settled = is_same and all(map(operator.is_, before, map(value_of, self._blobs)))
        sizes = [(x, x.tobytes()) for x in map(value_of, self._size_blobs)] if is_settled else []
        # An arena that has grown is to lose its old memory before the new is touched.
        for position in () if is_settled else self._in_arenas:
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
                bound = self._ops[bisect.bisect(ends, first + getattr(launch, "failed", 0))]
                self._take_back(before, bound)
                if isinstance(error, Exception):
                    raise OpError(bound) from error
                raise

    def _take_back(self, before: list[object], first_undone: LaunchOp) -> None:
        """Leave no blob with an array that an operator was to fill, and did not."""
        self._plans, self._tape = [], []
        written = {blob for bound in self._ops for blob in bound.outputs}
        for blob, value in zip(self._blobs, before, strict=True):
            if blob in written:
                blob.value = value
        for bound in self._ops[: self._ops.index(first_undone)]:
            bound.publish()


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
