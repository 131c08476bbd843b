"""`.pdparams` and `.pdopt`: pickles of arrays, read without running anything that they name."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from blobnet import _files
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import CorruptDBError, Error
from blobnet.db.foreign import pickles, table
from blobnet.db.foreign.pickle_limits import Allowance
from blobnet.db.foreign.pickled_values import Builder, Odd, sizes
from blobnet.db.foreign.pickles import Call, Name
from blobnet.db.foreign.specimen import Specimen

_SPLIT_ARRAYS = "UnpackBigParamInfor@@"


def read(path: Path) -> dict[str, Tensor]:
    """Give all the arrays, or raise."""
    tensors = {}
    for name, entry in entries(path).items():
        if isinstance(entry, Odd):
            raise Error(
                f"Cannot load {path}: {name!r:.200} is of the kind {entry.kind!r:.200}, which is "
                "no part of an array of numbers, and was not run. "
                "Save the parameters as plain NumPy arrays."
            )
        tensors[name] = entry
    return tensors


def entries(path: Path) -> dict[str, Tensor | Odd]:
    data = _files.read(path)
    _files.refuse_other_formats(
        Specimen.of_bytes(data, str(path)), table.PADDLE_PICKLE, table.PICKLE
    )
    allowance = Allowance(str(path), len(data))
    try:
        state = Builder(allowance, _object).build(pickles.parse(io.BytesIO(data), allowance))
        if not isinstance(state, dict):
            state = {path.stem: state}
        splits = state.pop(_SPLIT_ARRAYS, {})
        found: dict[str, Any] = {}
        for name, entry in _entries_in(state, ()):
            if found.setdefault(name, entry) is not entry:
                raise Error(f"Cannot load {path}: two entries are named {name!r:.200}. Rename one.")
        for name, split in splits.items():
            parts = [found.pop(key) for key in split["slices"]]
            # One array may stand for any number of the parts.
            allowance.spend(sum(part.nbytes for part in parts))
            found[name] = np.concatenate(parts).reshape(sizes(split["OriginShape"]))
    except pickles.MISSHAPEN as error:
        raise CorruptDBError(
            f"Cannot load {path}: {error!s:.200}. It is damaged; use another copy."
        ) from error
    return found


def _object(value: Call | Name, path: tuple[Any, ...]) -> Odd | None:
    kind = value.text if isinstance(value, Name) else value.function
    return None if kind in ("builtins.set", "builtins.frozenset") else Odd(kind)


def _entries_in(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor | Odd]]:
    """Plain values, such as a scheduler's settings, are left out."""
    match value:
        case Odd():
            yield "/".join(path), value
        case (np.ndarray() as array) | tuple((str(), np.ndarray() as array)):
            # Paddle has no uint16, and gives NumPy the bits of a bfloat16 as one.
            meant = dtypes.named("bfloat16") if array.dtype == np.uint16 else None
            yield "/".join(path), array if meant is None else array.view(meant)
        case dict() | list() | tuple():
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _entries_in(item, (*path, str(key)))
