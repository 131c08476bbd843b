"""Caffe2's C++ objects, `C.Workspace` with its blobs and nets, as views of ours."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from google.protobuf.message import Message

from blobnet.db.errors import Error
from blobnet.runtime import messages, workspace
from blobnet.runtime.building.plans import ExecutionStep, Plan
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.plan_runner import run_plan
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef, PlanDef
from blobnet.runtime.workspace_view import BlobView, WorkspaceView

M = TypeVar("M", bound=Message)

Blob = BlobView


def as_message(kind: type[M], given: Any) -> M:
    """Take a message, its bytes, or the object that builds it."""
    if isinstance(given, bytes):
        return messages.parse(kind, given, "the given bytes")
    message = given.Proto() if hasattr(type(given), "Proto") else given
    if not isinstance(message, kind):
        raise Error(f"Expected a {kind.__name__} or its bytes, not {type(given).__name__}.")
    return message


class _Current:
    def __get__(self, instance: object, owner: type[Workspace]) -> Workspace:
        return owner.by_name[owner.current_name]


class Workspace(WorkspaceView):
    """A workspace with Caffe2's methods, and the nets created in it."""

    # The only global state: the workspaces that `caffe2.python.workspace` switches among.
    by_name: ClassVar[dict[str, Workspace]] = {}
    current_name: ClassVar[str] = "default"
    current = _Current()

    def __init__(self, parent: Workspace | None = None) -> None:
        super().__init__(workspace.Workspace(parent=None if parent is None else parent.native))
        self.nets: dict[str, BoundNet] = {}

    def create_net(self, net: Any, overwrite: bool = False) -> BoundNet:
        proto = as_message(NetDef, net)
        if not proto.name:
            raise Error("A net needs a name to be created. Set its `name`, or use RunNetOnce.")
        if proto.name in self.nets and not overwrite:
            raise Error(f"Net {proto.name!r} already exists. Pass overwrite=True to replace it.")
        bound = self.nets[proto.name] = BoundNet(proto, self.native)
        bound.create_outputs()
        return bound

    def run(self, obj: Any) -> None:
        """Run an operator, a net, an execution step or a plan, once."""
        obj = Plan(obj) if isinstance(obj, ExecutionStep) else obj
        message = obj.Proto() if hasattr(type(obj), "Proto") else obj
        if isinstance(message, PlanDef):
            self.nets |= run_plan(message, self.native)
            return
        if isinstance(message, OperatorDef):
            message = NetDef(name=message.name or message.type, op=[message])
        BoundNet(as_message(NetDef, message), self.native, within=None).run()


Workspace.by_name[Workspace.current_name] = Workspace()
