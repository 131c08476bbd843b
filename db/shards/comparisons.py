"""Tells which rows of two pieces differ in any bit: from a sample, the bytes, or digests."""

import math
import os

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.jit import kernel
from blobnet.db import locations
from blobnet.db.shards import patches

u64 = np.uint64
# Where the sampled rows lie. The golden ratio's multiples fall into no table's pattern.
_SAMPLED = np.arange(1, 17) * (math.sqrt(5) - 1) / 2 % 1
_SAMPLED_COLUMNS = 64
# If a fifth of the rows have changed, this many of the sample differ once in 30,000 times.
_HOPELESS = 11
# Secret, so that no data can be made to collide. Digests of rows never leave the process.
_KEY = u64(int.from_bytes(os.urandom(8)))


def is_far(location: str) -> bool:
    """Whether reading a step again would cost bandwidth."""
    return locations.scheme(location) not in (None, "file")


def sample_of(array: Tensor) -> str:
    """Give a byte for each of a few rows. It spares dense training the reading of the last step."""
    numbers = (_SAMPLED * patches.grid_of(array.shape)[0]).astype(np.intp)
    rows = patches.take_rows(array, numbers, _SAMPLED_COLUMNS).view(np.uint8)
    return str(rows.sum(axis=1, dtype=np.uint8).tobytes().hex())


def are_akin(sample: str, other: str) -> bool:
    return sum(sample[n : n + 2] != other[n : n + 2] for n in range(0, len(sample), 2)) < _HOPELESS


def as_words(array: Tensor) -> Tensor:
    """Give a contiguous piece's rows as integers, in which NaN equals itself and -0 is not 0."""
    rows = array.reshape(patches.grid_of(array.shape)).view(np.uint8)
    words = np.require(rows.view(f"u{math.gcd(rows.shape[1], 8)}"), requirements="A")
    # Or numba would compile each kernel again for arrays that cannot be written to.
    words.flags.writeable = False
    return words


def differing_rows(new: Tensor, old: Tensor) -> Tensor:
    """Give the numbers of the rows of words that differ, in order."""
    found = np.empty(len(new), np.intp)
    return found[: _list_differing(new, old, found)]


def digests_of(words: Tensor) -> Tensor:
    """Give at most eight bytes for each row, which stand for it in `differing_rows`."""
    if words[0].nbytes <= 8:
        digests = words.copy()
    else:
        _digest_rows(words, _KEY, (digests := np.empty((len(words), 1), u64)).reshape(-1))
    digests.flags.writeable = False
    return digests


@kernel
def _list_differing(new: Tensor, old: Tensor, found: Tensor) -> int:
    count = u64(0)
    if new.shape[1] == 1:
        for row in range(len(new)):
            found[count] = row
            count += u64(new[row, 0] != old[row, 0])
    else:
        for row in range(len(new)):
            difference = u64(0)
            for column in range(new.shape[1]):
                difference |= u64(new[row, column] ^ old[row, column])
            found[count] = row
            count += u64(difference != 0)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def _digest_rows(rows: Tensor, key: np.uint64, digests: Tensor) -> None:
    """Each word is scrambled reversibly, so a change of one word always shows."""
    for row in range(len(rows)):
        total = u64(0)
        for column in range(rows.shape[1]):
            word = u64(rows[row, column]) ^ (key + u64(column)) * u64(0x9E3779B97F4A7C15)
            word = (word ^ word >> u64(30)) * u64(0xBF58476D1CE4E5B9)
            word = (word ^ word >> u64(27)) * u64(0x94D049BB133111EB)
            total += word ^ word >> u64(31)
        digests[row] = total
