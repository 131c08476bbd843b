"""Build operators, nets and plans (`caffe2.python.core`).

`core.Net` is `blobnet.Net`. Run what you build with the `workspace` module.
"""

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
    """The codes of element types, as in `TensorProto` and in operators' `dtype` arguments.

    They are `FLOAT` (float32), `DOUBLE`, `FLOAT16`, `INT8`, `INT16`, `INT32`, `INT64`, `UINT8`,
    `UINT16`, `BOOL`, `BYTE`, `STRING` and `UNDEFINED`.
    """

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
    """Create an operator in the current name and device scopes, without adding it to a net.

    It is not checked against the operator's schema.

    Args:
        operator_type: The operator's type, such as "Relu".
        inputs: A blob name, or a list of them.
        outputs: A blob name, or a list of them.
        *fields: The operator's `name`, `control_input`, `device_option`, `arg` and `engine`, in
            that order. They can also be passed by keyword. `engine` has no effect.
        **arguments: The operator's arguments. Those that are None are left out.

    Returns:
        An `OperatorDef`, which `workspace.RunOperatorOnce` can run.

    Raises:
        Error: A blob is not given by name, or an argument's value cannot be stored.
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
    """Create an operator that calls a Python function, like the one that `net.Python` adds.

    The operator holds only a token for the function, so it runs only in this process.

    Args:
        f: Called as `f(inputs, outputs)` with two lists of `TensorView`s, and fills the outputs.
        inputs: A blob name, or a list of them.
        outputs: A blob name, or a list of them.
        grad_f: The gradient function, called like `f`. It gets the inputs, the outputs and the
            outputs' gradients, and fills the inputs' gradients.
        pass_workspace: Pass a `WorkspaceView` to the functions as a third argument.
        python_func_type: If given, use the `forward` and `backward` methods of
            `python_func_type(f)` as the two functions.
        *fields: As for `CreateOperator`.
        **arguments: As for `CreateOperator`.

    Returns:
        An `OperatorDef`.

    Raises:
        Error: `f` or `grad_f` is neither callable nor a `(factory, args, kwargs)` tuple.
    """
    # Imported here, since importing one operator imports them all.
    from blobnet.ops.control.python import register

    token = register(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator("Python", inputs, outputs, *fields, token=token, **arguments)


def IsOperator(op_type: str) -> bool:
    """Return whether an operator named `op_type` is registered."""
    return op_type in operators


def ScopedName(name: str) -> str:
    """Return `name` prefixed with the current name scope."""
    return scope.CurrentNameScope() + str(BlobReference(name))


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    """Return a `BlobReference` to `name` in the current name scope, belonging to `net`."""
    return BlobReference(ScopedName(name), net)


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> blob_pb2.DeviceOption:
    """Return a `DeviceOption` message, for `DeviceScope` or an operator's `device_option`.

    Args:
        device_type: A constant of `caffe2_pb2`. An operator raises when run on a GPU device.
        device_id: Stored, but has no effect.
        random_seed: The seed for operators that draw random numbers.
        node_name: Stored, but has no effect.
        numa_node_id: Stored, but has no effect.
        extra_info: Stored, but has no effect.
    """
    return blob_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    """Return whether `device_type` is `caffe2_pb2.CUDA` or `caffe2_pb2.HIP`."""
    return device_type in (blob_pb2.PROTO_CUDA, blob_pb2.PROTO_HIP)
