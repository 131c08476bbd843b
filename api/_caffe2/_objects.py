"""Caffe2's C++ objects, `C.Workspace` with its blobs and nets, as views of ours."""

from __future__ import annotations

import time
from typing import Any, TypeVar

from google.protobuf.message import Message

from blobnet.base.errors import Error, did_you_mean
from blobnet.runtime import messages, workspace
from blobnet.runtime.execution import profiles
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.plans.builder import ExecutionStep, Plan
from blobnet.runtime.plans.runner import run_plan
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef, PlanDef
from blobnet.runtime.schemas.arguments import proto_of
from blobnet.runtime.views import BlobView, WorkspaceView

M = TypeVar("M", bound=Message)

Blob = BlobView


def as_message(kind: type[M], given: Any) -> M:
    """Take a message, its bytes, or the object that builds it."""
    if isinstance(given, bytes):
        return messages.parse(kind, given, "the given bytes")
    message = proto_of(given)
    if not isinstance(message, kind):
        raise Error(f"Expected a {kind.__name__} or its bytes, not {type(given).__name__}.")
    return message


class Net:
    """A net that is ready to run in a workspace, returned by `core.C.Workspace.create_net`."""

    def __init__(self, bound: BoundNet) -> None:
        self._bound = bound

    def run(self, num_iter: int = 1) -> None:
        """Run the net `num_iter` times.

        Raises:
            Error: An operator failed.
        """
        self._bound.run(num_iter)

    def _benchmark(self, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
        if warmup_runs < 0 or main_runs < 1:
            raise Error(
                f"Cannot time net {self._bound.name!r} over {main_runs} runs after {warmup_runs} "
                "to warm up. Ask for at least 1 and 0."
            )
        self.run(warmup_runs)
        start = time.perf_counter()
        self.run(main_runs)
        whole = (time.perf_counter() - start) / main_runs
        print(
            f"Main run finished. Milliseconds per iter: {1e3 * whole:g}. "
            f"Iters per second: {1 / whole:g}"
        )
        if not run_individual:
            return [1e3 * whole] + [0.0] * len(self._bound.ops)
        profile = profiles.measure(self._bound, main_runs)
        print(profile)
        return [1e3 * whole] + [1e3 * op.seconds / main_runs for op in profile.operators]


class _Current:
    def __get__(self, instance: object, owner: type[Workspace]) -> Workspace:
        return workspaces.by_name[workspaces.current]


class Workspace(WorkspaceView):
    """A workspace object with Caffe2's methods, which holds blobs and created nets.

    Its methods for blobs are those of `WorkspaceView`.

    Args:
        parent: A workspace whose blobs this one also reads and writes. New blobs stay local.

    Attributes:
        nets: The nets created in this workspace, by name.
        current: A class attribute: the workspace that the `workspace` module's functions use.
    """

    current = _Current()
    _native: workspace.Workspace

    def __init__(self, parent: Workspace | None = None) -> None:
        super().__init__(workspace.Workspace(parent=None if parent is None else parent._native))
        self.nets: dict[str, Net] = {}

    def create_net(self, net: Any, overwrite: bool = False) -> Net:
        """Prepare a net to run in this workspace, and record it in `nets`.

        Args:
            net: A `Net`, a `NetDef` or its serialized bytes.
            overwrite: Replace a created net of the same name.

        Returns:
            The created net, which has a `run` method.

        Raises:
            KeyError: An input blob does not exist.
            Error: The net has no name, its name is taken, or an operator is unknown or invalid.
        """
        proto = as_message(NetDef, net)
        if not proto.name:
            raise Error("A net needs a name to be created. Set its `name`, or use RunNetOnce.")
        if proto.name in self.nets and not overwrite:
            raise Error(f"Net {proto.name!r} already exists. Pass overwrite=True to replace it.")
        bound = BoundNet(proto, self._native)
        bound.create_outputs()
        created = self.nets[proto.name] = Net(bound)
        return created

    def run(self, obj: Any) -> None:
        """Run `obj` once: an operator, a net, an execution step or a plan.

        Raises:
            Error: `obj` is none of those, or an operator failed.
        """
        message = proto_of(Plan(obj) if isinstance(obj, ExecutionStep) else obj)
        if isinstance(message, PlanDef):
            self.nets |= {name: Net(net) for name, net in run_plan(message, self._native).items()}
            return
        if isinstance(message, OperatorDef):
            message = NetDef(name=message.name or message.type, op=[message])
        BoundNet(as_message(NetDef, message), self._native, within=None).run()


class _Workspaces:
    """The only global state: the workspaces that `caffe2.python.workspace` switches among."""

    def __init__(self) -> None:
        self.current = "default"
        self.by_name = {self.current: Workspace()}


workspaces = _Workspaces()


def native() -> workspace.Workspace:
    """Give the workspace of ours of which the current one is a view."""
    return Workspace.current._native


def created_net(name: str) -> Net:
    nets = Workspace.current.nets
    if name not in nets:
        hint = did_you_mean(name, nets) or " Call CreateNet first, or use RunNetOnce."
        raise Error(f"Net {name!r} has not been created in this workspace.{hint}")
    return nets[name]
