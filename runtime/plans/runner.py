"""Runs a plan. The first failure on any thread stops the others, and is raised."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from blobnet.base.errors import Error, MissingBlobError, did_you_mean
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.graph.dataflow import written
from blobnet.runtime.graph.definitions import refuse_unknown_operators
from blobnet.runtime.proto.net_pb2 import ExecutionStep, NetDef, PlanDef
from blobnet.runtime.workspace import Workspace


def run_plan(plan: PlanDef, workspace: Workspace) -> dict[str, BoundNet]:
    """Give the nets that the plan's own thread has bound."""
    nets = {net.name: net for net in plan.network}
    if len(nets) < len(plan.network):
        raise Error(f"Plan {plan.name!r} has two nets of one name. Rename one.")
    refuse_unknown_operators(plan.name, *plan.network)
    branch = _Branch(nets, workspace, [])
    for step in plan.execution_step:
        branch.check(step)
    for step in plan.execution_step:
        branch.run(step)
    return branch.bound


@dataclasses.dataclass
class _Branch:
    """One thread's part of a plan. It binds its own nets, since a bound net has scratch memory."""

    nets: Mapping[str, NetDef]
    workspace: Workspace
    # Shared by all branches.
    failures: list[BaseException]
    bound: dict[str, BoundNet] = dataclasses.field(default_factory=dict)
    _forks: dict[object, _Branch] = dataclasses.field(default_factory=dict)

    def check(self, step: ExecutionStep) -> None:
        if step.network and step.substep:
            raise Error(
                f"Step {step.name!r} has both nets and substeps. Put the nets in a substep."
            )
        if step.HasField("should_stop_blob") and step.HasField("num_iter"):
            raise Error(f"Step {step.name!r} has both num_iter and should_stop_blob. Drop one.")
        if step.HasField("criteria_network"):
            raise Error(f"Step {step.name!r} has a criteria_network. Use should_stop_blob instead.")
        for name in (*step.network, *filter(None, [step.report_net])):
            if name not in self.nets:
                hint = did_you_mean(name, self.nets)
                raise Error(f"Step {step.name!r} runs net {name!r}, which the plan lacks.{hint}")
        for substep in step.substep:
            self.check(substep)

    def run(self, step: ExecutionStep) -> None:
        if step.create_workspace:
            _Branch(self.nets, Workspace(parent=self.workspace), self.failures)._run_rounds(step)
        else:
            self._run_rounds(step)

    def _run_rounds(self, step: ExecutionStep) -> None:
        parts = self._parts(step)
        if not step.should_stop_blob:
            rounds: Iterable[int] = range(step.num_iter if step.HasField("num_iter") else 1)
        else:
            rounds = range(1) if step.only_once else itertools.count()
        if not parts and step.should_stop_blob and not step.only_once:
            raise Error(f"Step {step.name!r} runs nothing that could set its should_stop_blob.")
        with self._reporting(step):
            for _ in rounds:
                for part in parts:
                    part()
                    if self.failures or self._should_stop(step):
                        return

    def _parts(self, step: ExecutionStep) -> list[Callable[[], None]]:
        if step.network:
            return [functools.partial(self._run_net, name) for name in step.network]
        substeps = [substep for substep in step.substep if not substep.HasField("run_every_ms")]
        instances = max(1, step.num_concurrent_instances)
        if not step.concurrent_substeps and instances == 1:
            return [functools.partial(self.run, substep) for substep in substeps]
        works = [
            functools.partial(self._fork(step.name, n).run, substep)
            for n, substep in enumerate(substeps * instances)
        ]
        return [functools.partial(self._run_together, works)] if works else []

    def _fork(self, *key: object) -> _Branch:
        return self._forks.setdefault(key, _Branch(self.nets, self.workspace, self.failures))

    def _run_net(self, name: str) -> None:
        # Bound at its first run, since earlier steps may make its inputs.
        if name not in self.bound:
            self.bound[name] = BoundNet(self.nets[name], self.workspace)
        self.bound[name].run()

    def _should_stop(self, step: ExecutionStep) -> bool:
        name = step.should_stop_blob
        if not name:
            return False
        value = cells_of(self.workspace)[name].value
        if value is Empty.ABSENT and not any(name in written(net.op) for net in self.nets.values()):
            hint = did_you_mean(name, self.workspace)
            raise MissingBlobError(
                f"Nothing sets {name!r}, on which step {step.name!r} stops.{hint}"
            )
        if isinstance(value, Empty):
            return False
        if not (isinstance(value, np.ndarray) and value.dtype == np.bool_ and value.size == 1):
            raise Error(f"Step {step.name!r} stops on {name!r}, which must be a single bool.")
        return bool(value.item())

    def _run_together(self, works: Sequence[Callable[[], None]]) -> None:
        with self._threads(works):
            pass

    @contextlib.contextmanager
    def _reporting(self, step: ExecutionStep) -> Iterator[None]:
        timed = [
            (
                substep.run_every_ms / 1000,
                functools.partial(self._fork(step.name, "timer", n).run, substep),
            )
            for n, substep in enumerate(step.substep)
            if substep.HasField("run_every_ms")
        ]
        if step.report_net:
            report = functools.partial(self._fork(step.name, "report")._run_net, step.report_net)
            timed.append((step.report_interval, report))
        ended = threading.Event()

        def repeat(seconds: float, work: Callable[[], None]) -> None:
            is_last = False
            while not (is_last or self.failures):
                is_last = ended.wait(seconds)
                work()

        with self._threads([functools.partial(repeat, *timer) for timer in timed]):
            try:
                yield
            finally:
                ended.set()

    @contextlib.contextmanager
    def _threads(self, works: Sequence[Callable[[], None]]) -> Iterator[None]:
        """Steps may wait for each other, so each gets a thread, and not a turn in the pool."""
        threads = [
            threading.Thread(target=self._noting_failure(work), daemon=True) for work in works
        ]
        try:
            for thread in threads:
                thread.start()
            yield
            for thread in threads:
                thread.join()
        except BaseException as failure:
            self.failures.append(failure)
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise
        if threads and self.failures:
            raise self.failures[0]

    def _noting_failure(self, work: Callable[[], None]) -> Callable[[], None]:
        def run() -> None:
            try:
                work()
            except BaseException as failure:
                self.failures.append(failure)

        return run
