"""Blobs as records: Caffe2's BlobProto, sealed. docs/reference/format.md specifies every byte."""
