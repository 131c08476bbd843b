"""Takes out work that changes nothing, or that could have been done once."""

import numpy as np

from blobnet.ops.constants import tensor_from
from blobnet.runtime import BlobReference, Error, Net
from blobnet.runtime.passes import EQ, Node, Pass
from blobnet.runtime.schemas.schema import mark_as_ours, own_operators, schema_of
from blobnet.runtime.workspace import Workspace

_COPIES = ("Copy", "CopyFromCPUInput", "EnsureCPUOutput", "StopGradient")


def drop_identity(node: Node) -> Node | None:
    match node:
        case Node(type=kind, inputs=[x]) if kind in _COPIES or kind == "Sum":
            return x
        case Node(type="Dropout", inputs=[x], arguments={"is_test": True}):
            return x
        case Node(type="Scale", inputs=[x], arguments={"scale": 1.0}):
            return x
    return None


def drop_repeated_relu(node: Node) -> Node | None:
    match node:
        case Node(type="Relu", inputs=[Node(type="Relu" | "ConvRelu" | "FCRelu") as inner]):
            return inner
    return None


def fold_constants(node: Node) -> Node | None:
    if any(given.value is None for given in node.inputs):
        return None
    schema = schema_of(node.op) if node.op else own_operators[node.type]
    if not schema.is_pure or schema.prepares_constants:
        return None
    if node.type == "Constant":
        return Node.constant(tensor_from(**node.arguments).copy())
    # Large weights are not copied more often than they must be.
    is_swap = node.type == "Transpose" and list(node.arguments["axes"]) == [1, 0]
    if is_swap and (x := node.inputs[0].value) is not None and x.ndim == 2:
        return Node.constant(x.T)
    workspace, net = Workspace({f"x{n}": x.value for n, x in enumerate(node.inputs)}), Net("fold")
    outputs = [f"y{n}" for n in range(len(node.op.output) if node.op else schema.min_output)]
    reads, writes = map(BlobReference, workspace), map(BlobReference, outputs)
    net.add(schema.name, reads, writes, **node.arguments)
    if schema.is_ours:
        mark_as_ours(net.Proto().op[0])
    try:
        workspace.run(net.Proto())
    except Error:
        # Left in the net, where it fails under its blobs' real names.
        return None
    value = workspace.view(outputs[0])
    return Node.constant(value) if isinstance(value, np.ndarray) else None


Pass(
    "drop_no_ops",
    [drop_identity, drop_repeated_relu],
    dict.fromkeys([*_COPIES, "Sum", "Dropout", "Scale", "Relu", "ConvRelu", "FCRelu"], EQ(0)),
)
# It runs the operators themselves, and so suits any version.
Pass("fold_constants", [fold_constants])
