"""Writes the nodes that values depend on into a net."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from blobnet import _fusion
from blobnet.nn._leaves import Parameter
from blobnet.nn._nodes import Node, Result, Specs, Training
from blobnet.nn._values import Value
from blobnet.runtime.graph.references import BlobReference
from blobnet.runtime.net import Net
from blobnet.runtime.passes import Known
from blobnet.runtime.schemas.schema import mark_as_ours


def needed_for(values: Iterable[Result]) -> list[Result]:
    """Give one result of each node that the values depend on, in the order of their making."""
    found: dict[Node, Result] = {}
    waiting = list(values)
    while waiting:
        if (value := waiting.pop())._node not in found:
            found[value._node] = value
            waiting += value._node.inputs
    return sorted(found.values(), key=lambda value: value._node.order)


class Emitter:
    """`leaves` has the blob of each input and parameter."""

    def __init__(self, name: str, leaves: Mapping[Node, str], *, is_training: bool) -> None:
        self.net, self._is_training = Net(name), is_training
        self._written: set[str] = set()
        self._blobs = {node: [BlobReference(blob)] for node, blob in leaves.items()}

    def add(
        self, op_type: str, inputs: Sequence[str], outputs: Any = None, **arguments: Any
    ) -> Any:
        """Add one of blobnet's own operators."""
        results = self.net.add(op_type, inputs, outputs, **arguments)
        mark_as_ours(op := self.net.Proto().op[-1])
        self._written.update(op.output)
        return results

    def reading(self, blob: str, specs: Specs) -> Value:
        """Give the value of a blob that the net finds in its workspace."""
        self._blobs[node := Node(None)] = [BlobReference(blob)]
        return Value(node, specs)

    def fuse(
        self, names: Sequence[str], keep: Collection[str], inputs: Mapping[str, Known]
    ) -> None:
        _fusion.fuse(self.net.Proto(), names, keep, inputs)
        # Their blobs may be gone, so a later value that needs one computes it again.
        self._blobs = {node: x for node, x in self._blobs.items() if node.schema is None}

    def has(self, name: str) -> bool:
        return name in self._written

    def temporary(self, stem: str) -> str:
        return self.net.NextName(stem)

    def emit(self, values: Mapping[str, Result]) -> None:
        """Add what is not yet in the net, so that each value ends up in the blob of its name."""
        names = {(x._node, x._position): name for name, x in reversed(list(values.items()))}
        for node in (value._node for value in needed_for(values.values())):
            if node not in self._blobs:
                self._blobs[node] = self._operator(node, names)
        for name, value in values.items():
            if (blob := self.blob_of(value)) != name:
                self.add("Copy", [blob], name)

    def blob_of(self, value: Result) -> BlobReference:
        return self._blobs[value._node][value._position]

    def _operator(self, node: Node, names: Mapping[tuple[Node, int], str]) -> list[BlobReference]:
        assert node.schema is not None
        form = Training(node.schema.name, node.arguments, node.outputs)
        if self._is_training and node.training and not _updates_frozen(node, node.training):
            form = node.training
        inputs = list(map(self.blob_of, node.inputs))
        given = [names.get((node, 0)), *(inputs[n] for n in form.updates)]
        given += (names.get((node, n)) for n in range(len(given), form.outputs))
        outputs = [BlobReference(x or self.temporary(form.op_type)) for x in given]
        add = self.add if node.schema.is_ours else self.net.add
        add(form.op_type, inputs, outputs, debug_info=node.line, **form.arguments)
        return outputs


def _updates_frozen(node: Node, form: Training) -> bool:
    updated = (node.inputs[position] for position in form.updates)
    return any(isinstance(x, Parameter) and x.frozen for x in updated)
