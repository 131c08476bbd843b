"""Nets that were exported on a GPU. Their operators and weights are the same on a CPU."""

from blobnet.db.proto.blob_pb2 import PROTO_CPU, DeviceOption
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef

_TRANSFERS = {"CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput"}


def asks_for_another_device(net: NetDef) -> bool:
    return any(option.device_type != PROTO_CPU for option in _options_in(net))


def move_to_the_cpu(net: NetDef) -> None:
    """An option's random seed stays."""
    for option in _options_in(net):
        if option.device_type != PROTO_CPU:
            option.ClearField("device_type")
            option.ClearField("device_id")
    for op in dataflow.walk(net.op):
        if op.type in _TRANSFERS:
            op.type = "Copy"


def _options_in(net: NetDef) -> list[DeviceOption]:
    ops = list(dataflow.walk(net.op))
    inner = [each for op in ops for argument in op.arg for each in (argument.n, *argument.nets)]
    return [each.device_option for each in (net, *inner)] + [op.device_option for op in ops]
