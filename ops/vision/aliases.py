"""Caffe2's other names for windowed operators."""

from blobnet.ops.vision.convolution import conv
from blobnet.ops.vision.pooling import average_pool, max_pool
from blobnet.runtime import operator

# As in Caffe2, the rank in the name is not checked: the input decides it.
for _original in (conv, max_pool, average_pool):
    for _rank in (1, 2, 3):
        _alias = operator(f"{_original.name}{_rank}D")(_original.function)
        _alias.doc = f"Another name for {_original.name}."
        _alias.infer_rule, _alias.gradient_rule = _original.infer_rule, _original.gradient_rule
