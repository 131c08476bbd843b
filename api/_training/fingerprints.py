"""Tells whether a blob has changed, without a copy of its old value."""

from typing import NamedTuple

import numpy as np
import xxhash

from blobnet.base import dtypes
from blobnet.db.records import codecs
from blobnet.db.state.stores import is_object

_HEAD = 256


class Fingerprint(NamedTuple):
    kind: str
    head: bytes
    digest: int

    def matches(self, blob: object) -> bool:
        """A trained tensor differs in its first bytes, and so is not read to its end."""
        data = _bytes_of(blob)
        return (
            (dtypes.describe(blob), bytes(data[:_HEAD])) == (self.kind, self.head)
        ) and xxhash.xxh3_64_intdigest(data) == self.digest


def fingerprint(blob: object) -> Fingerprint:
    data = _bytes_of(blob)
    return Fingerprint(dtypes.describe(blob), bytes(data[:_HEAD]), xxhash.xxh3_64_intdigest(data))


def can_be_saved(blob: object) -> bool:
    return isinstance(blob, np.ndarray) or is_object(blob) or codecs.encode(blob) is not None


def _bytes_of(blob: object) -> bytes | memoryview:
    if not isinstance(blob, np.ndarray):
        content = codecs.encode(blob)
        return b"" if content is None else content.data
    if blob.dtype == dtypes.STRING:
        return repr(blob.tolist()).encode()
    return blob.reshape(-1).view(np.uint8).data
