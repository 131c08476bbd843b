"""Fuzzes the record and state parsers with atheris: `python tools/fuzz.py -max_total_time=600`.

A checksum would stop a fuzzer at the door, so half of the inputs are sealed after they are mutated.
Any input must load or raise `blobnet.Error`.
"""

import collections
import contextlib
import json
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["blobnet"], exclude=["blobnet.db.records.kernels"]):
    import blobnet
    from blobnet.db import drivers
    from blobnet.db.access import arrays, loading  # noqa: F401
    from blobnet.db.format import seal, wire
    from blobnet.db.records import headers, single
    from blobnet.db.records.scanning import Scan

STATE = {
    "model": collections.OrderedDict(w=np.ones((2, 3), np.float32), n=np.arange(-3, 3)),
    "other": [
        np.array(["a", "bc"]),
        np.uint32(3),
        b"bytes",
        (None, 1.5, 2j, 2**2000),
        {(1, b"k"): "text"},
    ],
    "zeros": np.zeros(1100, np.float32),
}
STATE["tied"] = STATE["model"]["w"]
SEPARATOR = b"<cut>"


def frame(key: bytes, value: bytes) -> bytes:
    return len(key).to_bytes(4, "little") + len(value).to_bytes(4, "little") + key + value


def sealed_db(data: bytes) -> bytes:
    """The input is notes, and then headers and payloads in turn."""
    notes, *parts = data.split(SEPARATOR)
    records = list(zip(parts[::2], parts[1::2], strict=False))
    db = b""
    for number, (header, payload) in enumerate(records):
        if number == 0 and len(header) > 1:
            name_end = 2 + header[1]
            header = header[:name_end] + wire.delimited(headers.NOTES, notes) + header[name_end:]
        key = b"%d" % number
        (head,) = seal.sealed([key], [header], [seal.checksum(payload)], 1, number, len(records))
        db += frame(key, head + payload)
    return db


def check(path: Path, data: bytes) -> None:
    path.write_bytes(sealed_db(data[1:]) if data[:1] == b"s" else data[1:])
    template = {"model": {"w": np.zeros((2, 3), np.float32)}, "other": [None], "zeros": 0}
    for attempt in (
        lambda: blobnet.load(path),
        lambda: blobnet.load(path, names=["model/w", "tied"]),
        lambda: blobnet.load(path, into=template, strict=False),
        lambda: blobnet.load(path, into=blobnet.Workspace()),
        lambda: blobnet.verify(path),
        lambda: [np.asarray(entry) for entry in blobnet.open(path).values()],
        lambda: single.deserialize("x", data[1:]),
    ):
        with contextlib.suppress(blobnet.Error):
            attempt()


def seeds(path: Path) -> list[bytes]:
    found = [
        b"f" + sample.read_bytes()
        for sample in Path(__file__).parents[1].glob("tests/data/caffe2/*.minidb")
    ]
    for compress in (False, True):
        blobnet.save(path, STATE, compress=compress)
        with drivers.open_reader(str(path)) as reader:
            scan, parts = Scan(reader, str(path)), []
            for record, name, header, at, _ in scan:
                parts += (
                    headers.name_field(name.encode()) + header,
                    bytes(reader.value(record))[at:],
                )
        found.append(b"s" + SEPARATOR.join([json.dumps(scan.notes).encode(), *parts]))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        db, corpus = Path(folder, "db"), Path(folder, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds(db)):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, str(corpus)], lambda data: check(db, data))
        atheris.Fuzz()
