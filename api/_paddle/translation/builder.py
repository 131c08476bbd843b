"""The net that a program is being translated into."""

import itertools
from collections.abc import Sequence
from typing import Any

from blobnet._models import Sequences
from blobnet._paddle.programs import tensors_of
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc
from blobnet.db.errors import Error
from blobnet.runtime import BlobReference
from blobnet.runtime.building import scopes
from blobnet.runtime.building.definitions import create_operator
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import operators


class Builder:
    """Collects operators, and knows which of the program's variables have a value so far."""

    def __init__(self, program: ProgramDesc) -> None:
        self.net = NetDef(name="paddle")
        self.tensors = tensors_of(program)
        self.parameters = tensors_of(program, only_parameters=True)
        self.defined = set(self.parameters)
        self.sequences: dict[str, Sequences] = {}
        # Which of the file's operators is being translated.
        self.place = ""
        numbered = (f"@{number}" for number in itertools.count())
        self._temporaries = (name for name in numbered if name not in self.tensors)

    def add(self, op_type: str, /, *inputs: str, **arguments: Any) -> str:
        """Append an operator, and give the temporary blob that holds its first output."""
        outputs = list(itertools.islice(self._temporaries, max(operators[op_type].min_output, 1)))
        reads, writes = map(BlobReference, inputs), map(BlobReference, outputs)
        with scopes.device_scope(None):
            op = create_operator(op_type, reads, writes, **arguments)
        op.debug_info = self.place.encode(errors="replace").decode()
        self.net.op.append(op)
        return outputs[0]

    def assign(self, variable: str, value: str, sequences: Sequences | None) -> None:
        """Make `value`, which is the last operator's output or another variable, this variable."""
        self.define(variable, sequences)
        if value == variable:
            return
        # Few of our operators run in place, and none for all shapes. The passes drop the copy.
        if value in self.tensors or variable in self.net.op[-1].input:
            self.add("Copy", value)
        self.net.op[-1].output[0] = variable

    def define(self, variable: str, sequences: Sequences | None) -> None:
        if variable not in self.tensors:
            raise Error(f"it writes {variable!r}, which the program does not declare as a tensor")
        self.defined.add(variable)
        self.parameters.pop(variable, None)
        self.sequences.pop(variable, None)
        if sequences is not None:
            self.sequences[variable] = sequences

    def cut_like(self, value: str, variable: str) -> str:
        """Note that the rows of a translation's result are cut as those of `variable` are."""
        if variable in self.sequences:
            self.sequences[value] = self.sequences[variable]
        return value

    def dims(self, variable: str) -> Sequence[int]:
        """Give the declared sizes. Only a parameter's are sure to be the real ones."""
        return self.tensors[variable].dims

    def is_stored_matrix(self, variable: str) -> bool:
        return variable in self.parameters and len(self.dims(variable)) == 2
