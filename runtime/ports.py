"""The inputs that a net declares, with their types and shapes. They are kept in its arguments."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.errors import Error, listed
from blobnet.db.state.host_arrays import host_array
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef

_ARGUMENT = "declared_inputs"


class Declared(NamedTuple):
    name: str
    dtype: DType
    # A free size is a name. Those with the same name are equal.
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def declare(net: Net, inputs: Iterable[Declared]) -> None:
    entries = [(x.name, x.dtype.name, x.shape) for x in inputs]
    net.AddExternalInput(*(name for name, *_ in entries))
    net.Proto().arg.add(name=_ARGUMENT, s=json.dumps(entries).encode())


def declared_by(net: NetDef) -> list[Declared]:
    text = next((argument.s for argument in net.arg if argument.name == _ARGUMENT), b"[]")
    try:
        return [Declared(name, np.dtype(x), tuple(shape)) for name, x, shape in json.loads(text)]
    except (TypeError, ValueError):
        raise Error(f"The argument {_ARGUMENT!r} of net {net.name!r} is damaged.") from None


def conformed(inputs: Iterable[Declared], given: Mapping[str, Any]) -> dict[str, Tensor]:
    """Give the declared inputs, as arrays of their types. Any other entries are left out."""
    arrays, free = {}, dict[str, tuple[int, str]]()
    for declared in inputs:
        name, dtype, shape = declared
        if name not in given:
            raise Error(
                f"The batch lacks the input {name!r}. It has {listed(list(given)) or 'none'}."
            )
        array = host_array(given[name])
        found = f"Input {name!r} is {dtypes.describe(array)}"
        pairs = list(zip(array.shape, shape, strict=False))
        if array.ndim != len(shape) or any(isinstance(b, int) and a != b for a, b in pairs):
            raise Error(f"{found}, and must be {declared}.")
        for size, label in pairs:
            if isinstance(label, str) and free.setdefault(label, (size, name))[0] != size:
                raise Error(f"{found}, but {label} is {free[label][0]} in {free[label][1]!r}.")
        arrays[name] = array if array.dtype == dtype else _converted(array, dtype, found)
    return arrays


def _converted(array: Tensor, dtype: DType, found: str) -> Tensor:
    """Only floats may be rounded."""
    if array.dtype.kind not in "OSUc":
        with np.errstate(invalid="ignore"):
            result = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(result, array):
            return result
    raise Error(f"{found}, and has elements that {dtype} cannot hold.")
