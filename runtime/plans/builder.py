"""Plans: nets in steps that repeat, nest and run side by side. The methods are Caffe2's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from blobnet.base.errors import Error
from blobnet.runtime.graph.names import UniqueNames
from blobnet.runtime.net import Net
from blobnet.runtime.proto import net_pb2

_step_names = UniqueNames()


class ExecutionStep:
    """Holds nets or substeps, never both. Adding it to a plan or a step takes a copy of it."""

    def __init__(
        self, name: str, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None
    ) -> None:
        self._proto = net_pb2.ExecutionStep(
            name=_step_names.claim(name or "step"), num_iter=num_iter
        )
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        for net in [nets] if isinstance(nets, Net) else nets or ():
            self.AddNet(net)

    def Proto(self) -> net_pb2.ExecutionStep:
        return self._proto

    def Name(self) -> str:
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Nets(self) -> list[Net]:
        """Give every net that the step runs, at any depth."""
        return list(self._nets.values())

    def Substeps(self) -> list[ExecutionStep]:
        return list(self._substeps)

    def HasNets(self) -> bool:
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        return bool(self._proto.substep)

    def AddNet(self, net: Net) -> ExecutionStep:
        if self.HasSubsteps():
            raise Error(f"Step {self.Name()!r} has substeps. Put the net in a substep of its own.")
        self._proto.network.append(self._use(net))
        return self

    def AddSubstep(self, substep: ExecutionStep) -> ExecutionStep:
        if self.HasNets():
            raise Error(f"Step {self.Name()!r} has nets. Put them in a substep of their own.")
        for net in substep.Nets():
            self._use(net)
        self._proto.substep.append(substep.Proto())
        self._substeps.append(substep)
        return self

    def _use(self, net: Net) -> str:
        if not isinstance(net, Net):
            raise Error(f"Step {self.Name()!r} takes a Net, not a {type(net).__name__}.")
        self._nets[net.Name()] = net
        return net.Name()

    def SetIter(self, num_iter: int) -> None:
        self._proto.num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: str) -> None:
        """Repeat until this blob is true, testing it after each net or substep."""
        self._proto.should_stop_blob = should_stop_blob

    def SetOnlyOnce(self, only_once: bool) -> None:
        """Make a step that has a stop blob run one round at most."""
        self._proto.only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._proto.concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._proto.num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._proto.create_workspace = create_workspace

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Run a net every so many seconds while the step runs, and once more at its end."""
        self._proto.report_net = self._use(report_net)
        self._proto.report_interval = report_interval

    def RunEveryMillis(self, interval: int) -> None:
        """Run this substep on a timer beside its siblings, and once more when they end."""
        self._proto.run_every_ms = interval


class Plan:
    """Steps that run one after another."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._proto = net_pb2.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def Proto(self) -> net_pb2.PlanDef:
        return self._proto

    def __str__(self) -> str:
        return self._proto.name

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return list(self._steps)

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            if net.Name() not in self._nets:
                self._nets[net.Name()] = net
                self._proto.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep) -> None:
        self.AddNets(step.Nets())
        self._proto.execution_step.append(step.Proto())
        self._steps.append(step)


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: str | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """Make a step of a net, a step, or a list of either."""
    if should_stop_blob is not None and num_iter is not None:
        raise Error(f"Step {default_name!r} has both num_iter and should_stop_blob. Drop one.")
    step = ExecutionStep(default_name)
    settings: dict[str, Any] = {
        "num_iter": 1 if num_iter is None and should_stop_blob is None else num_iter,
        "concurrent_substeps": concurrent_substeps,
        "should_stop_blob": should_stop_blob,
        "only_once": only_once,
        "num_concurrent_instances": num_concurrent_instances,
        "create_workspace": create_workspace or None,
        "run_every_ms": run_every_ms,
    }
    step.Proto().MergeFrom(net_pb2.ExecutionStep(**settings))
    if report_net is not None:
        step.SetReportNet(report_net, report_interval or 1)
    parts = steps_or_nets if isinstance(steps_or_nets, list | tuple) else [steps_or_nets]
    only_nets = all(isinstance(part, Net) for part in parts)
    for part in parts:
        if only_nets:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """Take a step, a net, a list of those, or a builder that has `to_execution_step`."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if isinstance(step_or_nets, Net | list | tuple):
        return execution_step(default_name or "step", step_or_nets)
    if not hasattr(step_or_nets, "to_execution_step"):
        raise Error(f"A step is made of nets or steps, not of a {type(step_or_nets).__name__}.")
    built: ExecutionStep = step_or_nets.to_execution_step()
    return built
