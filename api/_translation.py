"""The net that another framework's program is being translated into."""

import contextlib
import itertools
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from blobnet.runtime import BlobReference
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import mark_as_ours, own_operators


class NetBuilder:
    """Collects operators. Their results go in temporary blobs, whose names are not `taken`."""

    def __init__(self, name: str, taken: Container[str]) -> None:
        self.net = NetDef(name=name)
        # Which of the file's operators is being translated.
        self.place = ""
        numbered = (f"@{number}" for number in itertools.count())
        self._temporaries = (name for name in numbered if name not in taken)

    def temporary(self) -> str:
        return next(self._temporaries)

    def add(self, op_type: str, /, *inputs: str | None, **arguments: Any) -> str:
        """Append an operator, and give the blob that holds its first output."""
        count = max(own_operators[op_type].min_output, 1)
        return self.add_many(op_type, count, *inputs, **arguments)[0]

    def add_many(
        self, op_type: str, count: int, /, *inputs: str | None, **arguments: Any
    ) -> list[str]:
        outputs = [self.temporary() for _ in range(count)]
        self.add_into(op_type, outputs, *inputs, **arguments)
        return outputs

    def add_into(
        self, op_type: str, outputs: list[str], /, *inputs: str | None, **arguments: Any
    ) -> None:
        """The last inputs may be None, as may any argument. Those are left out."""
        given = [name for name in inputs if name is not None]
        assert None not in inputs[: len(given)], f"an input of {op_type} follows an absent one"
        reads, writes = map(BlobReference, given), map(BlobReference, outputs)
        with scopes.device_scope(None):
            op = create_operator(op_type, reads, writes, **arguments)
        op.debug_info = self.place.encode(errors="replace").decode()
        mark_as_ours(op)
        self.net.op.append(op)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array = np.asarray(value, dtype)
        return self.add("Constant", data=array.tobytes(), dtype=array.dtype.name, shape=array.shape)

    @contextlib.contextmanager
    def nested(self, name: str) -> Iterator[NetDef]:
        """In the block, operators go into a net of their own, such as a branch."""
        outer, self.net = self.net, NetDef(name=name)
        try:
            yield self.net
        finally:
            self.net = outer
