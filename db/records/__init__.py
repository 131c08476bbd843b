"""Blobs as records: Caffe2's BlobProto, sealed. docs/format.md specifies every byte."""
