"""Runs, once, the operators that rules have put on constants to prepare them for a kernel."""

import collections
import gc
from collections.abc import Collection

from blobnet.runtime.blob import allocate
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import schema_of
from blobnet.runtime.types import Tensor, TensorSpec


def precompute(net: NetDef, constants: dict[str, Tensor], keep: Collection[str]) -> None:
    """Move their results from the net into `constants`.

    A constant that is needed no more goes at once. So, if the caller holds no other reference, a
    model's weights are not all in memory twice, as they would be had the rules done the work.
    """
    is_ready = [schema_of(op).prepares_constants and op.input[0] in constants for op in net.op]
    if not any(is_ready):
        return
    # Nodes refer to each other, and to the constants.
    gc.collect()
    readers = collections.Counter([*keep, *(name for op in net.op for name in op.input)])
    for op in (op for op, ready in zip(net.op, is_ready, strict=True) if ready):
        (old,), (new,), schema = op.input, op.output, schema_of(op)
        arguments = schema.read_arguments(op)
        (spec,) = schema.infer_outputs([TensorSpec.of(constants[old])], arguments, 1)
        assert spec is not None
        constants[new] = allocate(spec.shape, spec.dtype)
        schema.function(constants[old], out=constants[new], **arguments)
        net.external_input.append(new)
        readers[old] -= 1
        if not readers[old]:
            del constants[old]
    kept = [op for op, ready in zip(net.op, is_ready, strict=True) if not ready]
    inputs = [name for name in net.external_input if readers[name] or name in constants]
    del net.op[:], net.external_input[:]
    net.op.extend(kept)
    net.external_input.extend(inputs)
