"""`caffe2.python.core`: building nets."""

from collections.abc import Callable, Iterable
from typing import Any

from blobnet._caffe2 import _extension, _gradient_registry, scope, workspace
from blobnet.db.proto import blob_pb2
from blobnet.runtime import net
from blobnet.runtime.graph import definitions, references
from blobnet.runtime.graph.references import Names
from blobnet.runtime.plans import builder
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import operators

__all__ = [
    "BlobReference",
    "C",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "execution_step",
    "to_execution_step",
]

C = _extension
Net = net.Net
BlobReference = references.BlobReference
GradientSlice = references.GradientSlice
GradientRegistry = _gradient_registry.GradientRegistry
Plan = builder.Plan
ExecutionStep = builder.ExecutionStep
execution_step = builder.execution_step
to_execution_step = builder.to_execution_step
NameScope = scope.NameScope
DeviceScope = scope.DeviceScope
GlobalInit = workspace.GlobalInit


class DataType:
    UNDEFINED = 0
    FLOAT = 1
    INT32 = 2
    BYTE = 3
    STRING = 4
    BOOL = 5
    UINT8 = 6
    INT8 = 7
    UINT16 = 8
    INT16 = 9
    INT64 = 10
    FLOAT16 = 12
    DOUBLE = 13


def CreateOperator(
    operator_type: str, inputs: Names, outputs: Names, *fields: Any, **arguments: Any
) -> OperatorDef:
    """Make an operator, checking nothing.

    `fields` are `name`, `control_input`, `device_option`, `arg` and `engine`, which may be named.
    """
    return definitions.create_operator(operator_type, inputs, outputs, *fields, **arguments)


def CreatePythonOperator(
    f: Any,
    inputs: Names,
    outputs: Names,
    grad_f: Any = None,
    pass_workspace: bool = False,
    python_func_type: Callable[[Any], Any] | None = None,
    *fields: Any,
    **arguments: Any,
) -> OperatorDef:
    """Make the operator that `net.Python(f, grad_f)` adds. The rest is as for CreateOperator."""
    # Imported here, since importing one operator imports them all.
    from blobnet.ops.control.python import register

    token = register(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator("Python", inputs, outputs, *fields, token=token, **arguments)


def IsOperator(op_type: str) -> bool:
    return op_type in operators


def ScopedName(name: str) -> str:
    return scope.CurrentNameScope() + str(BlobReference(name))


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> blob_pb2.DeviceOption:
    return blob_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (blob_pb2.PROTO_CUDA, blob_pb2.PROTO_HIP)
