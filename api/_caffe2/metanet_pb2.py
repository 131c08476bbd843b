"""`caffe2.proto.metanet_pb2`: the protobuf classes of an exported model."""

from blobnet.runtime.proto.metanet_pb2 import *  # noqa: F403

# Generated code imports the messages that it builds on under such names.
__all__ = [name for name in dir() if not name.startswith(("_", "blobnet_dot_"))]
