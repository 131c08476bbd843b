"""Reading, forging and damaging dbs, below the public API."""

import os
from pathlib import Path

import numpy as np

from blobnet.db import drivers
from blobnet.db.format import seal

DATA = Path(__file__).resolve().parents[1] / "data"


def records_of(location):
    with drivers.open_reader(str(location)) as reader:
        return [(record.key, bytes(reader.value(record))) for record in reader.scan()]


def write_records(location, records, db_type="minidb"):
    with drivers.named(db_type).create(str(location)) as writer:
        writer.write([(key, [value]) for key, value in records])
        writer.commit()


def forged(key, header, payload=b"", number=0, count=1):
    """Give a record whose checksums are right, whatever it says."""
    (head,) = seal.sealed([key], [header], [seal.checksum(payload)], 1, number, count)
    return key, head + payload


def files_of(location):
    path = Path(location)
    return sorted(f for f in path.iterdir() if f.stat().st_size) if path.is_dir() else [path]


def damage(location):
    """Cut a db's largest file in half."""
    largest = max(files_of(location), key=os.path.getsize)
    os.truncate(largest, os.path.getsize(largest) // 2)


def assert_same(got, want):
    """Equal in types, keys, order, element types, shapes and bits."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert (
            got.tolist() == want.tolist()
            if want.dtype.kind in "OT"
            else got.tobytes() == want.tobytes()
        )
    else:
        assert repr(got) == repr(want)
