"""A Paddle program, as it is stored."""

from google.protobuf.message import DecodeError

from blobnet._paddle.proto.paddle_pb2 import ProgramDesc, TensorDesc
from blobnet.base import dtypes
from blobnet.base.dtypes import DType
from blobnet.db.foreign import refusals, table
from blobnet.db.foreign.specimen import Specimen

_LOD_TENSOR = 7
_ELEMENTS = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}


def as_program(data: bytes) -> ProgramDesc | None:
    """Give the program that these bytes are, if they are one."""
    try:
        program = ProgramDesc.FromString(data)
    except DecodeError:
        return None
    return program if program.blocks and program.blocks[0].vars else None


def refuse_json(data: bytes, source: str) -> None:
    if table.PADDLE_3.matches(Specimen.of_bytes(data, source)):
        raise refusals.refusal(source, table.PADDLE_3)


def dtype_of(tensor: TensorDesc) -> DType | None:
    return dtypes.named(_ELEMENTS.get(tensor.data_type, ""))


def code_of(dtype: DType) -> int:
    return next(code for code, name in _ELEMENTS.items() if name == dtype.name)


def tensors_of(program: ProgramDesc, *, only_parameters: bool = False) -> dict[str, TensorDesc]:
    """Give the tensor variables, sorted by name as they are in a combined file of parameters."""
    variables = {
        variable.name: variable.type.lod_tensor.tensor
        for variable in program.blocks[0].vars
        if variable.type.type == _LOD_TENSOR and (variable.persistable or not only_parameters)
    }
    return {name: variables[name] for name in sorted(variables, key=dtypes.as_bytes)}
