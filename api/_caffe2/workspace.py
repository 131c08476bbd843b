"""Feed blobs, run nets and fetch results in the current workspace (`caffe2.python.workspace`).

A workspace holds named blobs and the nets created in it. The current one is shared by all threads,
and is "default" until `SwitchWorkspace` changes it. `workspace.blobs` is a mutable mapping of its
blobs. `has_gpu_support`, `has_cuda_support` and `has_hip_support` are always False.

Failures raise `blobnet.Error`. The one for a missing blob is also a `KeyError`.

Example:
    ```python
    import numpy as np

    from blobnet import core, workspace

    net = core.Net("rectifier")
    net.Relu("x", "y")

    workspace.ResetWorkspace()
    workspace.FeedBlob("x", np.array([-1, 2], np.float32))
    workspace.CreateNet(net)
    workspace.RunNet(net)
    assert workspace.FetchBlob("y").tolist() == [0, 2]
    ```
"""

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
    """Return the number of GPUs: always 0. `NumGpuDevices` and `NumCudaDevices` are the same."""
    return 0


NumCudaDevices = NumGpuDevices


def GlobalInit(args: Sequence[str]) -> None:
    """Accept and ignore `args`, Caffe2's command-line flags for logging and allocators."""


# Workspaces


def CurrentWorkspace() -> str:
    """Return the name of the current workspace."""
    return workspaces.current


def Workspaces() -> list[str]:
    """Return the sorted names of all workspaces."""
    return sorted(workspaces.by_name)


def SwitchWorkspace(name: str, create_if_missing: bool = False, *, create: bool = False) -> None:
    """Make another workspace the current one, for all threads.

    Args:
        name: The workspace's name.
        create_if_missing: Create the workspace if it does not exist.
        create: Another name for `create_if_missing`.

    Raises:
        Error: The workspace does not exist, and is not to be created.
    """
    if name not in workspaces.by_name:
        if not (create_if_missing or create):
            hint = did_you_mean(name, workspaces.by_name) or " Pass True to create it."
            raise Error(f"There is no workspace {name!r}.{hint}")
        workspaces.by_name[name] = Workspace()
    workspaces.current = name


@contextlib.contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Return a context manager that switches to `workspace_name`, and back at the end.

    The workspace is created if it does not exist, and keeps its blobs after the block.
    """
    previous = CurrentWorkspace()
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(previous)


def RootFolder() -> str:
    """Return the folder against which Load, Save and Checkpoint resolve relative paths."""
    return native().root


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Remove all blobs and nets from the current workspace, and return True.

    If `root_folder` is given, it is created if necessary and becomes the workspace's `RootFolder`.
    Otherwise the root folder is kept.
    """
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
    """Return the sorted names of the blobs in the current workspace."""
    return sorted(native())


def HasBlob(name: str) -> bool:
    """Return whether the current workspace has a blob called `name`, even one with no value."""
    return Workspace.current.has_blob(_name(name))


def CreateBlob(name: str) -> bool:
    """Create the blob `name` with no value, unless it already exists, and return True."""
    Workspace.current.create_blob(_name(name))
    return True


def FeedBlob(name: str, arr: Any, device_option: DeviceOption | None = None) -> bool:
    """Copy a value into a blob of the current workspace, creating the blob if necessary.

    Args:
        name: The blob's full name. The current name scope is not applied.
        arr: A NumPy array, a PyTorch tensor, a `TensorProto`, a string or bytes.
        device_option: None, or an option for the CPU.

    Returns:
        True.

    Raises:
        Error: The device is not the CPU, `arr` is of another type (such as a list or a Python
            number), or its dtype is one that Caffe2 lacks (such as uint32, uint64 or complex).
    """
    if isinstance(arr, TensorProto):
        arr = utils.Caffe2TensorToNumpyArray(arr)
    return Workspace.current.feed_blob(_name(name), arr, device_option)


def FetchBlob(name: str) -> Any:
    """Return a copy of the blob `name`: a NumPy array, or bytes if a string was fed.

    The current name scope is not applied to `name`.

    Raises:
        KeyError: The blob does not exist.
        Error: The blob has no value, or holds an object such as a db reader.
    """
    return Workspace.current.fetch_blob(_name(name))


def FetchBlobs(names: Iterable[str]) -> list[Any]:
    """Return a list with the result of `FetchBlob` for each of `names`."""
    return list(map(FetchBlob, names))


def SerializeBlob(name: str) -> bytes:
    """Return the blob `name` as the bytes of a `BlobProto`, which `DeserializeBlob` reads.

    Raises:
        KeyError: The blob does not exist.
        Error: The blob has no value, cannot be serialized, or is too large for one message.
    """
    return Workspace.current.blobs[_name(name)].serialize(_name(name))


def DeserializeBlob(name: str, serialized: bytes) -> None:
    """Set the blob `name` from `serialized`, the bytes of a `BlobProto`.

    Raises:
        CorruptDBError: The bytes are malformed.
    """
    C.Blob(native(), _name(name)).deserialize(serialized)


class _CurrentBlobs(MutableMapping[str, Any]):
    """The type of `workspace.blobs`: a mutable mapping of the current workspace's blobs.

    Reading an item calls `FetchBlob`, assigning one calls `FeedBlob`, and `del` removes the blob.
    """

    def __getitem__(self, name: str) -> Any:
        """Return a copy of the blob `name`, or raise `KeyError` if it does not exist."""
        return FetchBlob(name)

    def __setitem__(self, name: str, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: str) -> None:
        del native()[name]

    def __contains__(self, name: object) -> bool:
        return name in native()

    def __iter__(self) -> Iterator[str]:
        """Return an iterator over the blobs' names, in sorted order."""
        return iter(Blobs())

    def __len__(self) -> int:
        """Return the number of blobs."""
        return len(native())


blobs = _CurrentBlobs()


# Running


def StringifyProto(obj: Any) -> bytes:
    """Return `obj`, a message, net or plan, as serialized bytes. Bytes are returned unchanged."""
    if isinstance(obj, bytes):
        return obj
    serialized: bytes = proto_of(obj).SerializeToString()
    return serialized


def RunOperatorOnce(operator: OperatorDef | bytes) -> bool:
    """Run `operator`, an `OperatorDef` or its bytes, in the current workspace, and return True.

    Raises:
        Error: The operator is unknown or invalid, or it failed.
    """
    Workspace.current.run(as_message(OperatorDef, operator))
    return True


def RunOperatorsOnce(operators: Iterable[OperatorDef | bytes]) -> bool:
    """Run each of `operators` in order with `RunOperatorOnce`, and return True."""
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: Net | NetDef | bytes) -> bool:
    """Run `net`, a `Net`, a `NetDef` or its bytes, in the current workspace, and return True.

    The net is prepared anew on every call. To run one repeatedly, use `CreateNet` and `RunNet`.

    Raises:
        KeyError: An input blob does not exist.
        Error: An operator is unknown or invalid, or it failed.
    """
    Workspace.current.run(as_message(NetDef, net))
    return True


def CreateNet(
    net: Net | NetDef | bytes, overwrite: bool = False, input_blobs: Iterable[str] | None = None
) -> bool:
    """Prepare a net in the current workspace, so that `RunNet` can run it.

    Args:
        net: A `Net`, a `NetDef` or its serialized bytes.
        overwrite: Replace a created net of the same name.
        input_blobs: Blobs to create first with no value, for inputs that will be fed later.

    Returns:
        True.

    Raises:
        KeyError: An input blob does not exist.
        Error: The net has no name, its name is taken, or an operator is unknown or invalid.
    """
    for name in input_blobs or ():
        CreateBlob(name)
    Workspace.current.create_net(net, overwrite)
    return True


def GetNetName(net: Net | NetDef | str | bytes) -> str:
    """Return the name of `net`, which is a `Net`, a `NetDef` or already a name."""
    return _name(net) if isinstance(net, str | bytes) else as_message(NetDef, net).name


def RunNet(name: Net | NetDef | str | bytes, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a net that `CreateNet` has prepared in the current workspace.

    Args:
        name: The net, or its name.
        num_iter: The number of times to run it.
        allow_fail: If an operator fails, warn instead of raising.

    Returns:
        True, or False if the run failed and `allow_fail` is set.

    Raises:
        Error: The net has not been created, or an operator failed and `allow_fail` is not set.
    """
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
    """Run a plan in the current workspace, and return True.

    `plan_or_step` is a `Plan`, an `ExecutionStep`, a `PlanDef` or its serialized bytes.

    Raises:
        Error: The plan is invalid, or an operator failed. The first failure stops all its threads.
    """
    is_step = isinstance(plan_or_step, ExecutionStep)
    Workspace.current.run(plan_or_step if is_step else as_message(PlanDef, plan_or_step))
    return True


class Predictor:
    """Runs a pair of nets, such as those from `mobile_exporter.Export`, in a private workspace.

    Args:
        init_net: A net that is run once, at construction, to fill the parameters.
        predict_net: The net that `run` runs. Each may be a `Net`, a `NetDef` or its bytes.

    Raises:
        Error: A net is invalid, or `init_net` failed.
    """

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
        """Feed the inputs and run the predict net.

        Args:
            inputs: A dict of arrays by name, or a list in the order of the net's external inputs.
                Inputs that are left out keep their values.

        Returns:
            A list with a copy of each of the net's external outputs.

        Raises:
            KeyError: A name in `inputs` is not a blob of the predictor.
            Error: There are too many inputs, one cannot be fed, or an operator failed.
        """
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
    """Infer the shapes and element types of blobs, without running the nets.

    Args:
        nets: The nets, in the order in which they would run.
        blob_dimensions: The shapes of the inputs, by name. If None, the shapes and types come from
            the tensors in the current workspace.
        nets_proto: Accepted and ignored, since `Net`s and `NetDef`s are both recognized.
        blob_types: The `core.DataType` of each blob in `blob_dimensions`. The default is `FLOAT`.

    Returns:
        Two dicts by blob name: the shapes, and the `core.DataType` codes. Blobs that cannot be
        inferred, such as those whose shape depends on values, are left out.

    Raises:
        Error: An operator cannot run on inputs of these shapes.
    """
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
