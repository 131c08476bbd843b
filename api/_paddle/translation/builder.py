"""The net that a program is being translated into."""

from collections.abc import Sequence

import numpy as np

from blobnet._models import Sequences
from blobnet._paddle.programs import dtype_of, tensors_of
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc, TensorDesc
from blobnet._translation import NetBuilder
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error
from blobnet.runtime.graph import dataflow

# Paddle's code for it.
FLOAT32 = 5


class Builder(NetBuilder):
    """Knows which of the program's variables have a value so far."""

    def __init__(self, program: ProgramDesc) -> None:
        self.tensors = tensors_of(program)
        super().__init__("paddle", self.tensors)
        self.parameters = tensors_of(program, only_parameters=True)
        self.defined = set(self.parameters)
        self.sequences: dict[str, Sequences] = {}
        self.lengths: dict[str, str] = {}

    def assign(self, variable: str, value: str, sequences: Sequences | None, start: int) -> None:
        """Make `value` this variable. It is another, or a result of the operators from `start`."""
        self.define(variable, sequences)
        if value in self.lengths:
            self.lengths[variable] = self.lengths[value]
        if value == variable:
            return
        ops = self.net.op[start:]
        # Few of our operators run in place, and none for all shapes. The passes drop the copy.
        if value in self.tensors or any(variable in op.input for op in ops):
            self.add_into("Copy", [variable], value)
        else:
            dataflow.rename_in(ops, {value: variable})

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

    def dtype(self, variable: str) -> DType:
        if (dtype := dtype_of(self.tensors[variable])) is None:
            raise Error(f"{variable!r} has an unknown element type")
        return dtype

    def cast(self, value: str, code: int) -> str:
        return self.add("Cast", value, to=element_type(code).name)

    def integers(self, parts: Sequence[str | int]) -> str:
        """Join numbers, and scalars and vectors of int32 or int64, into one vector of int64."""
        if not any(isinstance(part, str) for part in parts):
            return self.constant(parts, np.int64)
        return self.add("Concat", *map(self._vector, parts), axis=0)

    def _vector(self, part: str | int) -> str:
        if not isinstance(part, str):
            return self.integers([part])
        # Its length is the rank of what it shapes, which an export has to know.
        dims = self.dims(part) if part in self.tensors else ()
        length = dims[0] if len(dims) == 1 else -1
        return self.add("Reshape", self.add("Cast", part, to="int64"), shape=[length])


def element_type(code: int) -> DType:
    if (dtype := dtype_of(TensorDesc(data_type=code))) is None:
        raise Error(f"the element type {code} is unknown")
    return dtype
