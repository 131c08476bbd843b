"""Caffe2's other names for windowed operators."""

from blobnet.ops.vision.convolution import conv
from blobnet.ops.vision.pools import average_pool, max_pool
from blobnet.runtime.schemas.schema import Schema, operators, register


def _declare_alias(name: str, original: Schema) -> None:
    alias = Schema(name, original.function, outputs=(original.min_output, original.max_output))
    alias.doc = f"Another name for {original.name}."
    alias.infer_rule, alias.gradient_rule = original.infer_rule, original.gradient_rule
    register(alias)


# As in Caffe2, the rank in the name is not checked: the input decides it.
for _op in (conv, max_pool, average_pool):
    for _rank in (1, 2, 3):
        _declare_alias(f"{_op.name}{_rank}D", operators[_op.name])
        _declare_alias(f"{_op.name}{_rank}DGradient", operators[f"{_op.name}Gradient"])
