"""`caffe2.proto.metanet_pb2`: the protobuf classes of an exported model."""

from blobnet.runtime.proto.metanet_pb2 import *  # noqa: F403
