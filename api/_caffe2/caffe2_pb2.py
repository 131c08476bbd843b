"""Protobuf messages for nets, plans, tensors and devices (`caffe2.proto.caffe2_pb2`).

The main ones are `NetDef`, `OperatorDef`, `Argument`, `PlanDef`, `TensorProto`, `TensorProtos`,
`BlobProto` and `DeviceOption`. The device types, such as `CPU` and `CUDA`, are defined here too,
though blobnet runs these nets only on `CPU`.
"""

from blobnet.db.proto.blob_pb2 import *  # noqa: F403
from blobnet.db.proto.blob_pb2 import DeviceTypeProto
from blobnet.runtime.proto.net_pb2 import *  # noqa: F403

CPU, CUDA, MKLDNN, OPENGL, OPENCL, IDEEP, HIP, FPGA, ORT, XLA, MLC = DeviceTypeProto.values()

# Generated code imports the messages that it builds on under such names.
__all__ = [name for name in dir() if not name.startswith(("_", "blobnet_dot_"))]
