"""The net that a program is being translated into."""

from collections.abc import Sequence

from blobnet._models import Sequences
from blobnet._paddle.programs import tensors_of
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc
from blobnet._translation import NetBuilder
from blobnet.db.errors import Error


class Builder(NetBuilder):
    """Knows which of the program's variables have a value so far."""

    def __init__(self, program: ProgramDesc) -> None:
        self.tensors = tensors_of(program)
        super().__init__("paddle", self.tensors)
        self.parameters = tensors_of(program, only_parameters=True)
        self.defined = set(self.parameters)
        self.sequences: dict[str, Sequences] = {}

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
