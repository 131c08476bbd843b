"""Takes the passes into the nets that an operator runs as functions, such as Cond's branches."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import xxhash

from blobnet.runtime.graph import dataflow
from blobnet.runtime.passes.nodes import Known, Node
from blobnet.runtime.passes.precomputation import precompute
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.arguments import make_argument
from blobnet.runtime.types import Tensor

# From a net, the constants that it may read and what is known of its other inputs, to a
# better net and the constants that it needs.
Optimizer: TypeAlias = Callable[
    [NetDef, Mapping[str, Tensor], Mapping[str, Known]],
    tuple[NetDef, dict[str, Tensor]],
]


def with_optimized_nets(node: Node, source: OperatorDef, optimize: Optimizer) -> Node:
    """Give the node with better nets. It captures the constants that they need, and no others."""
    captured = node.arguments["captured"]
    own = node.inputs[: len(node.inputs) - len(captured)]
    values = dict(zip(captured, node.inputs[len(own) :], strict=False))
    constants = {name: x.value for name, x in values.items() if x.value is not None}
    inputs = {name: Known(captured=x) for name, x in values.items()}
    op, needed = OperatorDef(), dict[str, Node]()
    op.CopyFrom(source)
    for net in dataflow.nested_nets(op):
        better, arrays = optimize(net, constants, inputs)
        precompute(better, arrays, net.external_output)
        # Named for their content, so that what two branches both derive from a weight is held once.
        made = {name: _name_of(x) for name, x in arrays.items() if x is not constants.get(name)}
        values |= {new: Node.constant(arrays[old]) for old, new in made.items()}
        dataflow.rename_in(better.op, made)
        net.external_input[:] = dataflow.parameters_of(net, captured)
        del net.op[:]
        net.op.extend(better.op)
        needed |= {name: values[name] for name in dataflow.needed_by(net) if name in values}
    others = [argument for argument in op.arg if argument.name != "captured"]
    op.ClearField("arg")
    op.arg.extend([*others, make_argument("captured", list(needed))])
    op.input[len(own) :] = list(needed)
    return dataclasses.replace(node, inputs=(*own, *needed.values()), op=op)


def _name_of(array: Tensor) -> str:
    digest = xxhash.xxh3_128(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"~{digest.hexdigest()}"
