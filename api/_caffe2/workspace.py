"""`caffe2.python.workspace`: functions over the current workspace."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from blobnet._caffe2 import _extension, utils
from blobnet._caffe2._objects import Workspace, as_message, created_net, native, workspaces
from blobnet.base import dtypes
from blobnet.base.errors import Error, did_you_mean, listed, warn
from blobnet.db.proto.blob_pb2 import PROTO_CUDA, DeviceOption, TensorProto
from blobnet.runtime import workspace as runtime_workspace
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.graph import inference
from blobnet.runtime.net import Net
from blobnet.runtime.plans.builder import ExecutionStep, Plan
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef, PlanDef
from blobnet.runtime.schemas.arguments import proto_of
from blobnet.runtime.types import TensorSpec
from blobnet.runtime.views import WorkspaceView

__all__ = [
    "BenchmarkNet",
    "Blobs",
    "C",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "GetNetName",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "InferShapesAndTypes",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "SerializeBlob",
    "StringifyProto",
    "SwitchWorkspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
]

C = _extension
BenchmarkNet = C.benchmark_net
RegisteredOperators = C.registered_operators

has_gpu_support = has_cuda_support = has_hip_support = False
GpuDeviceType = PROTO_CUDA


def NumGpuDevices() -> int:
    return 0


NumCudaDevices = NumGpuDevices


def GlobalInit(args: Sequence[str]) -> None:
    """Accept Caffe2's process flags. They tune its logging and allocators, which blobnet lacks."""


# Workspaces


def CurrentWorkspace() -> str:
    return workspaces.current


def Workspaces() -> list[str]:
    return sorted(workspaces.by_name)


def SwitchWorkspace(name: str, create_if_missing: bool = False, *, create: bool = False) -> None:
    if name not in workspaces.by_name:
        if not (create_if_missing or create):
            hint = did_you_mean(name, workspaces.by_name) or " Pass True to create it."
            raise Error(f"There is no workspace {name!r}.{hint}")
        workspaces.by_name[name] = Workspace()
    workspaces.current = name


@contextlib.contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    previous = CurrentWorkspace()
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(previous)


def RootFolder() -> str:
    return native().root


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Drop every blob and net. The root folder stays, unless another is given."""
    root = RootFolder() if root_folder is None else os.fspath(root_folder)
    if root_folder:
        os.makedirs(root_folder, exist_ok=True)
    workspaces.by_name[CurrentWorkspace()] = Workspace()
    native().root = root
    return True


# Blobs


def _name(blob: str | bytes) -> str:
    return blob.decode() if isinstance(blob, bytes) else blob


def Blobs() -> list[str]:
    return sorted(native())


def HasBlob(name: str) -> bool:
    return Workspace.current.has_blob(_name(name))


def CreateBlob(name: str) -> bool:
    Workspace.current.create_blob(_name(name))
    return True


def FeedBlob(name: str, arr: Any, device_option: DeviceOption | None = None) -> bool:
    if isinstance(arr, TensorProto):
        arr = utils.Caffe2TensorToNumpyArray(arr)
    return Workspace.current.feed_blob(_name(name), arr, device_option)


def FetchBlob(name: str) -> Any:
    return Workspace.current.fetch_blob(_name(name))


def FetchBlobs(names: Iterable[str]) -> list[Any]:
    return list(map(FetchBlob, names))


def SerializeBlob(name: str) -> bytes:
    return Workspace.current.blobs[_name(name)].serialize(_name(name))


def DeserializeBlob(name: str, serialized: bytes) -> None:
    C.Blob(native(), _name(name)).deserialize(serialized)


class _CurrentBlobs(MutableMapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: str, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: str) -> None:
        del native()[name]

    def __contains__(self, name: object) -> bool:
        return name in native()

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(native())


blobs = _CurrentBlobs()


# Running


def StringifyProto(obj: Any) -> bytes:
    if isinstance(obj, bytes):
        return obj
    serialized: bytes = proto_of(obj).SerializeToString()
    return serialized


def RunOperatorOnce(operator: OperatorDef | bytes) -> bool:
    Workspace.current.run(as_message(OperatorDef, operator))
    return True


def RunOperatorsOnce(operators: Iterable[OperatorDef | bytes]) -> bool:
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: Net | NetDef | bytes) -> bool:
    Workspace.current.run(as_message(NetDef, net))
    return True


def CreateNet(
    net: Net | NetDef | bytes, overwrite: bool = False, input_blobs: Iterable[str] | None = None
) -> bool:
    for name in input_blobs or ():
        CreateBlob(name)
    Workspace.current.create_net(net, overwrite)
    return True


def GetNetName(net: Net | NetDef | str | bytes) -> str:
    return _name(net) if isinstance(net, str | bytes) else as_message(NetDef, net).name


def RunNet(name: Net | NetDef | str | bytes, num_iter: int = 1, allow_fail: bool = False) -> bool:
    net = created_net(GetNetName(name))
    try:
        net.run(num_iter)
    except Error as error:
        if not allow_fail:
            raise
        warn(str(error))
        return False
    return True


def RunPlan(plan_or_step: Plan | ExecutionStep | PlanDef | bytes) -> bool:
    is_step = isinstance(plan_or_step, ExecutionStep)
    Workspace.current.run(plan_or_step if is_step else as_message(PlanDef, plan_or_step))
    return True


class Predictor:
    """Runs a predict net in a workspace of its own, which an init net has filled."""

    def __init__(self, init_net: Net | NetDef | bytes, predict_net: Net | NetDef | bytes) -> None:
        net = as_message(NetDef, predict_net)
        self._inputs, self._outputs = list(net.external_input), list(net.external_output)
        own = runtime_workspace.Workspace()
        BoundNet(as_message(NetDef, init_net), own, within=None).run()
        self._workspace = WorkspaceView(own)
        for name in self._inputs:
            self._workspace.create_blob(name)
        self._net = BoundNet(net, own)

    def run(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """Feed the net's inputs, by name or in their declared order, and give its outputs."""
        if not isinstance(inputs, Mapping):
            if len(inputs) > len(self._inputs):
                raise Error(f"Got {len(inputs)} inputs, for a net that has {listed(self._inputs)}.")
            inputs = dict(zip(self._inputs, inputs, strict=False))
        for name, value in inputs.items():
            self._workspace.blobs[name].feed(value)
        self._net.run()
        return list(map(self._workspace.fetch_blob, self._outputs))


def InferShapesAndTypes(
    nets: Iterable[Net | NetDef],
    blob_dimensions: Mapping[str, Iterable[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[str, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Give the shape and the type code of every blob that can be worked out."""
    if blob_dimensions is None:
        given = inference.specs_of(native().snapshot())
    else:
        codes = blob_types or {}
        given = {
            str(name): TensorSpec(dims, dtypes.BY_CAFFE2_CODE[codes.get(name, TensorProto.FLOAT)])
            for name, dims in blob_dimensions.items()
        }
    specs = inference.infer([as_message(NetDef, net) for net in nets], given)
    return (
        {name: list(spec.shape) for name, spec in specs.items()},
        {
            name: dtypes.CAFFE2_CODES.get(s.dtype, TensorProto.UNDEFINED)
            for name, s in specs.items()
        },
    )
