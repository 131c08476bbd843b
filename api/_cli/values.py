"""A blob in a report: one form in JSON and one in print, whichever command gives it."""

import shutil
import sys
from typing import Any

import numpy as np

from blobnet._cli import words
from blobnet.base import dtypes
from blobnet.db.records.headers import Content
from blobnet.db.records.inventory import Item

# Unless all is asked for: how many elements or bytes are given, and how many are printed.
_GIVEN, _PRINTED = 1000, 200


def described(name: str, item: Item) -> dict[str, Any]:
    return {"name": name, "type": item.type, "shape": item.shape, "bytes": item.size}


def given(value: Any, *, everything: bool) -> dict[str, Any]:
    most = sys.maxsize if everything else _GIVEN
    if isinstance(value, np.ndarray):
        return {"values": value.flat[:most].tolist(), "truncated": value.size > most}
    if isinstance(value, Content):
        return {"value": value.data[:most], "truncated": len(value.data) > most}
    return {"value": value, "truncated": False}


def spelled(value: Any, *, everything: bool) -> list[str]:
    if not isinstance(value, np.ndarray):
        plain = value.data if isinstance(value, Content) else value
        return [words.value(plain, sys.maxsize if everything else _GIVEN)]
    formatter: Any = {"object": lambda x: words.value(x, sys.maxsize if everything else 60)}
    if value.dtype.name in dtypes.IN_ML_DTYPES:
        formatter = {"all": lambda x: f"{float(x):.4g}"}
    return np.array2string(
        value,
        max_line_width=shutil.get_terminal_size().columns,
        threshold=sys.maxsize if everything else _PRINTED,
        # The edges alone of many axes would fill the screen.
        edgeitems=3 if value.ndim < 3 else 2 if value.ndim == 3 else 1,
        formatter=formatter,
    ).split("\n")
