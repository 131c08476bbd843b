"""A patch: new values for some rows of a piece, followed by the gaps between those rows."""

import math
from typing import NamedTuple

import numpy as np

from blobnet.base import regions
from blobnet.base.boxes import Box
from blobnet.base.dtypes import DType, Tensor
from blobnet.base.regions import Region
from blobnet.db.format.wire import MalformedError

# A gap is a sum of bytes, which goes on for as long as they have this value.
_MORE = 255


def record_name(blob: str, box: Box) -> str:
    return f"{blob}{box}"


def grid_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """Give a piece's number of rows, and their length. A vector's rows are its elements."""
    rows = math.prod(shape[:-1])
    return (rows, shape[-1]) if rows > 1 else (math.prod(shape), 1)


def take_rows(array: Tensor, rows: Tensor, most_columns: int | None = None) -> Tensor:
    """Copy rows out of an array of any strides, in the machine's byte order."""
    count, length = grid_of(array.shape)
    if array.flags.c_contiguous and most_columns is None:
        taken = array.reshape(count, length).take(rows, axis=0)
    else:
        array = array[..., None] if length == 1 else array
        taken = array[..., :most_columns][np.unravel_index(rows, array.shape[:-1])]
    return np.ascontiguousarray(taken, array.dtype.newbyteorder("="))


def encode_gaps(rows: Tensor) -> Tensor:
    runs, rests = np.divmod(np.diff(rows, prepend=0), _MORE)
    ends = np.cumsum(runs + 1) - 1
    gaps = np.full(ends[-1] + 1, _MORE, np.uint8)
    gaps[ends] = rests
    return gaps


def decode_gaps(gaps: Tensor) -> Tensor:
    rows: Tensor = np.cumsum(gaps, dtype=np.intp)[gaps != _MORE]
    return rows


def encode(values: Tensor, gaps: Tensor) -> Tensor:
    return np.concatenate([values.reshape(-1).view(np.uint8), gaps])


class Rows(NamedTuple):
    """A patch as it is read."""

    gaps: Tensor
    values: Tensor

    @classmethod
    def decode(cls, data: Tensor, count: int, dtype: DType, shape: tuple[int, ...]) -> "Rows":
        rows, length = grid_of(shape)
        gaps = data[(size := count * length * dtype.itemsize) :]
        if np.count_nonzero(gaps != _MORE) != count or gaps.sum(dtype=np.int64) >= rows:
            raise MalformedError("a patch does not hold the rows that the manifest says")
        return cls(gaps, data[:size].view(dtype).reshape(count, length))

    @property
    def numbers(self) -> Tensor:
        return decode_gaps(self.gaps)

    def apply(self, shape: tuple[int, ...], region: Region, out: Tensor) -> None:
        """`out` holds a `region` of a piece of that `shape`."""
        count, length = grid_of(shape)
        if out.shape == shape and out.flags.c_contiguous and out.dtype == self.values.dtype:
            # As opaque items, which NumPy moves several times as fast as short rows.
            row = np.dtype((np.void, length * out.itemsize))
            out.reshape(count, length).view(row)[:, 0][self.numbers] = self.values.view(row)[:, 0]
            return
        if length == 1:
            shape, region, out = (*shape, 1), (*region, range(1)), out[..., None]
        places, is_inside = [], np.ones(len(self.values), bool)
        for index, axis in zip(np.unravel_index(self.numbers, shape[:-1]), region, strict=False):
            place, rest = np.divmod(index - axis.start, axis.step)
            is_inside &= (rest == 0) & (place >= 0) & (place < len(axis))
            places.append(place)
        columns = regions.as_index(region)[-2]
        out[tuple(place[is_inside] for place in places)] = self.values[is_inside, columns]
