"""Protobuf messages for exported models (`caffe2.proto.metanet_pb2`).

`MetaNetDef`, which `predictor_exporter.load_from_db` returns, holds a model's nets and the names of
its parameters, inputs and outputs.
"""

from blobnet.runtime.proto.metanet_pb2 import *  # noqa: F403

# Generated code imports the messages that it builds on under such names.
__all__ = [name for name in dir() if not name.startswith(("_", "blobnet_dot_"))]
