"""`.pdparams` and `.pdopt`: pickles of arrays, read without running anything that they name.

Even the allowed globals are not the real ones. NumPy's would allocate any size that a file claims,
and build arrays of objects; the stand-ins here only take notes.
"""

import io
import pickle
import pickletools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from blobnet import _files
from blobnet.db import dtypes
from blobnet.db.dtypes import Tensor
from blobnet.db.errors import CorruptDBError, Error

_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
_NUMERIC_TYPE = re.compile(r"[biufc]\d{1,2}")
_DEEPEST = 32


class _DType:
    def __init__(self, code: str, *flags: object) -> None:
        self._code, self._order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._order = state[1]

    def build(self) -> dtypes.DType:
        if not _NUMERIC_TYPE.fullmatch(self._code) or self._order not in ("<", ">", "|", "="):
            raise pickle.UnpicklingError(
                f"it holds elements of type {self._code!r:.40}, not numbers"
            )
        return np.dtype(self._order + self._code)


class _Allowance:
    """A pickle can refer to the same bytes again and again, and each array copies them."""

    def __init__(self, size: int) -> None:
        self._left = size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise pickle.UnpicklingError("its arrays are larger than the file")


class _Array:
    tensor: Tensor

    def __init__(self, allowance: _Allowance) -> None:
        self._allowance = allowance

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, data = state
        self._allowance.spend(len(data))
        dtype, data = kind.build(), data.encode("latin1") if isinstance(data, str) else data
        stored = dtypes.stored_as(dtype)
        if stored is None:
            raise pickle.UnpicklingError(f"it holds elements of type {dtype}")
        values = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        self.tensor = values.astype(stored, order="C")


def _encode(text: str, encoding: str) -> str:
    """Leave the copy to the array, which accounts for it."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"it asks for the encoding {encoding!r:.40}")
    return text


_ARRAY_MAKERS = (
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
    "numpy.ndarray",
)
_ALLOWED = {
    "numpy.dtype": _DType,
    "_codecs.encode": _encode,
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": lambda items=(): dict(items),
    "builtins.tuple": lambda items=(): tuple(items),
    "__builtin__.tuple": lambda items=(): tuple(items),
}


class _ForbiddenError(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._allowance = _Allowance(len(data))

    def find_class(self, module: str, name: str) -> Any:
        # The unpickler keeps what it is given, so a reference to it would hold the file in a cycle.
        allowance = self._allowance
        if f"{module}.{name}" in _ARRAY_MAKERS:
            return lambda *placeholder: _Array(allowance)
        if f"{module}.{name}" not in _ALLOWED:
            raise _ForbiddenError(f"{module}.{name}")
        return _ALLOWED[f"{module}.{name}"]


def read(path: Path) -> dict[str, Tensor]:
    data = _files.read(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_claims(data)
            state = _Unpickler(data).load()
        if not isinstance(state, dict):
            raise pickle.UnpicklingError(f"it holds a {type(state).__name__}, not a dict of arrays")
        splits = state.pop(_SPLIT_ARRAYS, {})
        tensors = dict(_tensors_in(state, (), set()))
        for name, split in splits.items():
            parts = [tensors.pop(key) for key in split["slices"]]
            tensors[name] = np.concatenate(parts).reshape(split["OriginShape"])
    except _ForbiddenError as name:
        raise Error(
            f"Cannot load {path}: the pickle names {str(name)!r:.200}, which is no part of an "
            "array, and was not run. Save the parameters as plain NumPy arrays."
        ) from None
    # A damaged pickle can raise anything.
    except Exception as error:
        raise CorruptDBError(
            f"Cannot load {path}: {error!r:.200}. "
            "It is damaged, or is not Paddle's; use another copy."
        ) from error
    return tensors


def _check_claims(data: bytes) -> None:
    """The unpickler allocates for a length or a slot's number before it checks either."""
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > count + 1:
            raise pickle.UnpicklingError(f"it uses slot {argument} after {count} instructions")
        if opcode.name == "FRAME" and isinstance(argument, int) and argument > len(data):
            raise pickle.UnpicklingError("it is cut short")


def _tensors_in(value: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """What is no array, such as a scheduler's settings, is left out."""
    match value:
        case (_Array() as array) | (str(), _Array() as array):
            yield "/".join(path), array.tensor
        case dict() if id(value) not in seen and len(path) < _DEEPEST:
            seen.add(id(value))
            for key, item in value.items():
                yield from _tensors_in(item, (*path, str(key)), seen)
