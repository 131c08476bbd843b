"""Fuzzes the record and state parsers with atheris: `python tools/fuzz.py -max_total_time=600`.

A checksum would stop a fuzzer at the door, so half of the inputs are sealed after they are mutated.
Any input must load or raise `blobnet.Error`. With `--patches`, the inputs are the table and the
patches of a step that stores changed rows, and a further step on top of it must restore exactly.
"""

import collections
import contextlib
import functools
import json
import random
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import atheris
import numpy as np

COMPILED = ["blobnet.db.records.kernels", "blobnet.db.shards.comparisons"]

with atheris.instrument_imports(include=["blobnet"], exclude=COMPILED):
    import blobnet
    from blobnet.db import drivers
    from blobnet.db.access import arrays, loader  # noqa: F401
    from blobnet.db.format import seal, wire
    from blobnet.db.records import headers, single
    from blobnet.db.records.db_reader import Load
    from blobnet.db.records.db_writer import write_db
    from blobnet.db.records.scanner import Scan
    from blobnet.db.shards import part_plan, patches, shard_reader, shard_writer  # noqa: F401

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


class PatchedStep:
    """An input is a step's table, and then its patches in turn."""

    def __init__(self, run: Path) -> None:
        # Small pieces, so that there are several.
        part_plan.SMALLEST_CUT = 4800
        self._run, self._step = run, run / "step_00000003.shards"
        self._state = {"w": np.zeros((4, 100, 6), np.float32), "v": np.zeros(600), "s": b"bytes"}
        for step in (1, 2, 3):
            self._state["w"][:, step::40] = self._state["v"][step::300] = step
            self._save(step)
        self._patches: dict[str, list[str]] = collections.defaultdict(list)
        with drivers.open_reader(str(self._step)) as reader:
            shards = shard_reader.Shards(reader, str(self._step))
            self._notes, parts = shards.notes, [self._blobs("manifest.blobnet")["table"]]
        for name, entry in shards.table.entries.items():
            for piece in entry.pieces:
                for patch in piece.patches:
                    self._patches[patch.part].append(patches.record_name(name, piece.box))
        for part, names in self._patches.items():
            parts += [self._blobs(part)[name].tobytes() for name in names]
        self.seed = SEPARATOR.join(parts)

    def _blobs(self, file: str) -> dict[str, Any]:
        with drivers.open_reader(path := str(self._step / file), "minidb") as reader:
            return Load(reader, path).blobs

    def _save(self, step: int) -> None:
        with blobnet.Checkpointer(self._run, reuse_unchanged=True, background=False) as run:
            run.save(step, self._state)

    def check(self, data: bytes) -> None:
        table, *rest = data.split(SEPARATOR)
        write_db(str(self._step / "manifest.blobnet"), "minidb", {"table": table}, self._notes)
        arrays = (np.frombuffer(part, np.uint8) for part in rest)
        for part, names in self._patches.items():
            blobs = dict(zip(names, arrays, strict=False))
            write_db(str(self._step / part), "minidb", blobs, {"part": part})
        try:
            blobnet.open(self._step).close()
        except blobnet.Error:
            return
        template = {"w": np.zeros((4, 100, 6), np.float32, "F")}
        for attempt in (
            lambda: blobnet.load(self._step),
            lambda: blobnet.load(self._step, into=template, strict=False),
            lambda: blobnet.verify(self._step),
            lambda: [x[1::3] for x in blobnet.open(self._step).values() if getattr(x, "shape", ())],
        ):
            with contextlib.suppress(blobnet.Error):
                attempt()
        self._save(4)
        loaded = blobnet.load(further := self._run / "step_00000004.shards")
        assert all(np.array_equal(loaded[name], saved) for name, saved in self._state.items())
        shutil.rmtree(further)


def with_another_number(data: bytes, most: int, seed: int) -> bytes:
    """Most changes of bytes leave no JSON, and so get no further than its parser."""
    chance, numbers = random.Random(seed), list(re.finditer(rb"(?<=[\[,:])-?\d+", data))
    if not numbers or chance.random() < 0.5:
        return bytes(atheris.Mutate(data, most))
    old = chance.choice(numbers)
    others = [int(old[0]) + 1, int(old[0]) - 1, int(chance.choice(numbers)[0]), 0, -1, 2**63]
    new = chance.choice([*map(str, others), "1.5", "[]", "null", "[0,1]"])
    return (data[: old.start()] + new.encode() + data[old.end() :])[:most]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        db, corpus = Path(folder, "db"), Path(folder, "corpus")
        corpus.mkdir()
        if "--patches" in sys.argv:
            inputs, attempt = [(step := PatchedStep(db)).seed], step.check
        else:
            inputs, attempt = seeds(db), functools.partial(check, db)
        for number, seed in enumerate(inputs):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, str(corpus)], attempt, custom_mutator=with_another_number)
        atheris.Fuzz()
