"""NumPy's element types and times."""

import dataclasses
import re
from typing import Any

import numpy as np

from blobnet.db import dtypes
from blobnet.db.state.values.base import Kind, RefusalError, class_kind

_SIMPLE_TYPE = re.compile(r"[<>|]?\w{1,40}(\[\w{1,20}\])?")


def _text_of(dtype: dtypes.DType) -> str:
    for text in (dtype.name, dtype.str, dtype.char):
        try:
            if _dtype(text) == dtype:
                return text
        except TypeError:
            continue
    raise RefusalError(f"the dtype {dtype} has no name. Store its `descr`")


def _dtype(text: str) -> dtypes.DType:
    if not _SIMPLE_TYPE.fullmatch(text):
        raise TypeError(f"{text!r:.80} is no dtype")
    known = None if text in np.sctypeDict else dtypes.named(text)
    return np.dtype(text) if known is None else known


def _scalar_types() -> dict[str, type]:
    return {cls.__name__: cls for cls in np.sctypeDict.values()}


def _scalar_type(name: str) -> type | str:
    """NumPy knows bfloat16 and its like only once `dtypes` has been asked for one."""
    known = dtypes.named(name)
    return _scalar_types().get(name, name if known is None else known.type)


def _time_kind(cls: Any) -> Kind:
    return Kind(
        f"numpy.{cls.__name__}",
        cls,
        int,
        lambda time: int(time.astype(np.int64)),
        lambda count, *unit: np.int64(count).astype(np.dtype(cls(0, unit))),
        lambda time: np.datetime_data(time.dtype),
    )


KINDS = (
    Kind("numpy.dtype", lambda cls: issubclass(cls, np.dtype), str, _text_of, _dtype),
    dataclasses.replace(class_kind("numpy.type", _scalar_types), make=_scalar_type),
    _time_kind(np.datetime64),
    _time_kind(np.timedelta64),
)
