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
    """A part of a `Plan` that runs either nets or substeps, once or repeatedly.

    Adding a step to a plan or to another step copies its settings, so configure it first.
    `core.execution_step` creates and configures one in a single call.

    Args:
        name: The step's name, which is made unique in the process.
        nets: A net, or a list of nets to run in order.
        num_iter: The number of iterations. The default is one, unless a stop blob is set.
    """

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
        """Return the step's own `ExecutionStep` message. Editing it edits the step."""
        return self._proto

    def Name(self) -> str:
        """Return the step's name."""
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def Nets(self) -> list[Net]:
        """Return every net that the step runs, including those of substeps at any depth."""
        return list(self._nets.values())

    def Substeps(self) -> list[ExecutionStep]:
        """Return the step's direct substeps, in order."""
        return list(self._substeps)

    def HasNets(self) -> bool:
        """Return whether the step runs nets directly, rather than through substeps."""
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        """Return whether the step has substeps."""
        return bool(self._proto.substep)

    def AddNet(self, net: Net) -> ExecutionStep:
        """Append `net` to the nets that the step runs, and return the step.

        Raises:
            Error: The step has substeps, or `net` is not a `Net`.
        """
        if self.HasSubsteps():
            raise Error(f"Step {self.Name()!r} has substeps. Put the net in a substep of its own.")
        self._proto.network.append(self._use(net))
        return self

    def AddSubstep(self, substep: ExecutionStep) -> ExecutionStep:
        """Append a copy of `substep`, and return this step.

        Raises:
            Error: This step runs nets directly.
        """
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
        """Run the step `num_iter` times. This cannot be combined with a stop blob."""
        self._proto.num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: str) -> None:
        """Repeat the step until `should_stop_blob`, a blob that holds one bool, is true.

        The blob is tested after each net or substep.
        """
        self._proto.should_stop_blob = should_stop_blob

    def SetOnlyOnce(self, only_once: bool) -> None:
        """If `only_once` is true, run a step that has a stop blob for one iteration at most."""
        self._proto.only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        """If `concurrent_substeps` is true, run the substeps at once, each on its own thread."""
        self._proto.concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        """Run `num_concurrent_instances` copies of each substep at once, each on its own thread."""
        self._proto.num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        """If `create_workspace` is true, run in a child workspace, so that new blobs are local."""
        self._proto.create_workspace = create_workspace

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Run `report_net` every `report_interval` seconds during the step, and once at its end."""
        self._proto.report_net = self._use(report_net)
        self._proto.report_interval = report_interval

    def RunEveryMillis(self, interval: int) -> None:
        """Run this substep every `interval` milliseconds, on its own thread.

        It repeats for as long as its parent step runs, and runs once more when that ends.
        """
        self._proto.run_every_ms = interval


class Plan:
    """A sequence of execution steps, which `workspace.RunPlan` runs in order.

    Args:
        name_or_step: The plan's name, or its first step, whose name it then takes.
    """

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._proto = net_pb2.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def Proto(self) -> net_pb2.PlanDef:
        """Return the plan's own `PlanDef`. Editing it edits the plan."""
        return self._proto

    def __str__(self) -> str:
        return self._proto.name

    def Nets(self) -> list[Net]:
        """Return the nets that have been added to the plan, directly or with its steps."""
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        """Return the plan's top-level steps, in order."""
        return list(self._steps)

    def AddNets(self, nets: Iterable[Net]) -> None:
        """Copy `nets` into the plan for steps to refer to, skipping names that it already has."""
        for net in nets:
            if net.Name() not in self._nets:
                self._nets[net.Name()] = net
                self._proto.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep) -> None:
        """Append a copy of `step` and of its nets. Later changes to them do not affect the plan."""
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
    """Create an `ExecutionStep` from nets or other steps.

    Args:
        default_name: The step's name, which is made unique in the process.
        steps_or_nets: A net, a step, a `NetBuilder`, or a list of those, to run in order.
        num_iter: The number of iterations. The default is one, unless there is a stop blob.
        report_net: A net to run periodically while the step runs, and once at its end.
        report_interval: The seconds between runs of `report_net`. The default is 1.
        concurrent_substeps: Run the substeps at once, each on its own thread. This has no effect on
            a step that is given only nets.
        should_stop_blob: Repeat until this bool blob is true, testing it after each net or substep.
        only_once: With `should_stop_blob`, run one iteration at most.
        num_concurrent_instances: Run this many copies of each substep at once. This too has no
            effect on a step that is given only nets.
        create_workspace: Run in a child workspace, so that new blobs are local to the step.
        run_every_ms: Run this step on a timer with this period, for as long as its parent runs.

    Returns:
        The new step.

    Raises:
        Error: Both `num_iter` and `should_stop_blob` are given, or a part is no net or step.
    """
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
    """Convert nets or a `NetBuilder` to an `ExecutionStep`.

    Args:
        step_or_nets: A step, a net, a list of those, or an object with a `to_execution_step`
            method, such as a `NetBuilder`.
        default_name: The name of a step that is made from a net or a list. The default is "step".

    Returns:
        The step. One that is passed in is returned as it is.

    Raises:
        Error: `step_or_nets` is of another type.
    """
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if isinstance(step_or_nets, Net | list | tuple):
        return execution_step(default_name or "step", step_or_nets)
    if not hasattr(step_or_nets, "to_execution_step"):
        raise Error(f"A step is made of nets or steps, not of a {type(step_or_nets).__name__}.")
    built: ExecutionStep = step_or_nets.to_execution_step()
    return built
