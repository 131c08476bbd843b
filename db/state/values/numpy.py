"""NumPy's element types and times."""

import dataclasses
import re
from typing import Any

import numpy as np

from blobnet.base import dtypes
from blobnet.db.state.kinds import Kind, RefusalError, class_kind

_SIMPLE_TYPE = re.compile(r"[<>|]?\w{1,40}(\[\w{1,20}\])?")


def _text_of(dtype: dtypes.DType) -> str:
    for text in (dtype.name, dtype.str, dtype.char):
        if (
            _SIMPLE_TYPE.fullmatch(text)
            and isinstance(made := _dtype(text), np.dtype)
            and made == dtype
        ):
            return text
    raise RefusalError(f"the dtype {dtype} has no name. Store its `descr`")


def _dtype(text: str) -> dtypes.DType | str:
    """One that another package adds to NumPy stays text, unless that package is imported."""
    if not _SIMPLE_TYPE.fullmatch(text):
        raise ValueError(f"{text!r:.80} is no dtype")
    try:
        return np.dtype(text) if (known := dtypes.named(text)) is None else known
    except TypeError:
        return text


def _scalar_types() -> dict[str, type]:
    return {cls.__name__: cls for cls in np.sctypeDict.values()}


def _scalar_type(name: str) -> type | str:
    """NumPy knows bfloat16 and its like only once `dtypes` has been asked for one."""
    known = dtypes.named(name)
    return _scalar_types().get(name, name if known is None else known.type)


def _time_kind(cls: Any) -> Kind:
    def make(count: int, unit: str, multiple: int) -> Any:
        return np.int64(count).view(
            f"{cls.__name__}[{multiple:d}{unit}]" if unit != "generic" else cls
        )

    return Kind(
        f"numpy.{cls.__name__}",
        cls,
        int,
        lambda time: int(time.astype(np.int64)),
        make,
        lambda time: np.datetime_data(time.dtype),
    )


KINDS = (
    Kind("numpy.dtype", lambda cls: issubclass(cls, np.dtype), str, _text_of, _dtype),
    dataclasses.replace(class_kind("numpy.type", _scalar_types), make=_scalar_type),
    _time_kind(np.datetime64),
    _time_kind(np.timedelta64),
)
