import contextlib
import os
import shutil

import numpy as np
import pytest

import blobnet
from blobnet.db.format import seal, wire
from blobnet.db.records import headers, single
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.records.db_writer import write_db
from blobnet.db.records.encodings import RAW
from support.storage import DATA, assert_same, files_of, forged, records_of, write_records

BLOBS = {"weight": np.arange(12, dtype=np.float32), "ids": np.arange(5), "text": b"abc"}


def save_in_chunks(db_type="minidb"):
    write_db("db", db_type, BLOBS, options=ChunkOptions(chunk_size=4))


def by_open(path):
    with blobnet.open(path) as stored:
        return {name: np.asarray(entry) for name, entry in stored.items()}


def is_refused(expected):
    """Damage may fall on bytes that mean nothing, but must never change what is loaded."""
    with contextlib.suppress(blobnet.CorruptDBError):
        assert_same(by_open("db"), {n: x for n, x in expected.items() if type(x) is np.ndarray})
    try:
        loaded = blobnet.load("db")
    except blobnet.CorruptDBError as error:
        message = str(error)
    else:
        assert_same(loaded, expected)
        return False
    assert "db" in message
    return True


# Enough small tensors of two kinds that they are checked in bulk.
ALIKE = {f"w{n}": np.full(1 + n // 5 % 2, n, np.float32) for n in range(12)}


@pytest.mark.parametrize("blobs", [BLOBS, ALIKE])
@pytest.mark.slow
def test_every_flipped_bit_of_a_minidb_is_noticed(blobs):
    write_db("db", "minidb", blobs, options=ChunkOptions(chunk_size=4))
    assert not is_refused(blobs)
    (file,) = files_of("db")
    whole = file.read_bytes()
    with open(file, "r+b", 0) as db:
        for at, byte in enumerate(whole):
            for bit in range(8):
                os.pwrite(db.fileno(), bytes([byte ^ 1 << bit]), at)
                assert is_refused(blobs), (at, bit)
            os.pwrite(db.fileno(), bytes([byte]), at)


@pytest.mark.parametrize("fault", ["repeated", "of another save", "of the same name"])
def test_a_wrong_record_among_many_small_ones_is_noticed(fault):
    blobs = {f"w{n}": np.full(3, n, np.float32) for n in range(1000)}
    blobnet.save("db", blobs)
    blobnet.save("other", blobs)
    assert not is_refused(blobs)
    records = records_of("db")
    key, value = records[900]
    _, _, _, end, save, _, count, digest = seal.unpack(value)
    (head,) = seal.sealed([key], [value[seal.SIZE : end]], [digest], save, 901, count)
    records[901] = {
        "repeated": records[900],
        "of another save": records_of("other")[901],
        "of the same name": (key, head + value[end:]),
    }[fault]
    write_records("db", records)
    assert is_refused(blobs)


@pytest.mark.slow
def test_no_flip_or_cut_loads_silently(db_type):
    blobs = BLOBS | {"large": np.arange(3000.0)}
    write_db("db", db_type, blobs, options=ChunkOptions(chunk_size=2000))
    rng, refusals = np.random.default_rng(0), 0
    for file in files_of("db"):
        whole = file.read_bytes()
        # Most of an lmdb's structure lies in the few bytes of a page that are not zero.
        places = [
            *rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 150),
            *range(min(len(whole), 150)),
        ]
        for at in places:
            file.write_bytes(
                whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
            )
            refusals += is_refused(blobs)
        for size in [0, len(whole) - 1, *rng.integers(0, len(whole), 30)]:
            file.write_bytes(whole[:size])
            refusals += is_refused(blobs)
        file.write_bytes(whole)
    assert refusals > 150
    assert not is_refused(blobs)


@pytest.mark.parametrize("db_type", ["lmdb", "leveldb"])
def test_a_lost_file_is_noticed(db_type):
    save_in_chunks(db_type)
    for file in files_of("db"):
        file.rename("away")
        assert is_refused(BLOBS)
        os.rename("away", file)


def test_the_error_names_the_file_and_the_blob():
    blobnet.save("model.minidb", BLOBS)
    data = open("model.minidb", "rb").read()  # noqa: SIM115
    open("model.minidb", "wb").write(data.replace(np.float32(7).tobytes(), bytes(4)))  # noqa: SIM115
    for read in (blobnet.load, blobnet.verify):
        with pytest.raises(blobnet.CorruptDBError, match=r"'weight' from model\.minidb"):
            read("model.minidb")
    assert blobnet.load("model.minidb", names=["text"]) == {"text": b"abc"}


def test_a_missing_chunk_names_its_blob(db_type):
    save_in_chunks(db_type)
    write_records("db", [r for r in records_of("db") if r[0] != b"weight#%1"], db_type)
    with pytest.raises(blobnet.CorruptDBError, match=r"'weight'.*4 to 8 are missing"):
        blobnet.load("db")


def test_a_partial_load_still_notices_a_lost_blob(db_type):
    save_in_chunks(db_type)
    write_records("db", [r for r in records_of("db") if r[0] != b"text"], db_type)
    with pytest.raises(blobnet.CorruptDBError, match="5 of its 6 records"):
        blobnet.load("db", names=["ids"])


def test_records_may_come_in_any_order():
    state = {"a": {"b": np.ones(2)}, "c": np.zeros(3)}
    blobnet.save("db", state)
    write_records("db", records_of("db")[::-1])
    assert_same(blobnet.load("db"), state)
    assert_same(blobnet.load("db", names=["a"]), {"a": state["a"]})


def test_records_of_two_saves_do_not_mix():
    save_in_chunks()
    first = records_of("db")
    save_in_chunks()
    write_records("db", first[:2] + records_of("db")[2:])
    with pytest.raises(blobnet.CorruptDBError, match="different saves"):
        blobnet.load("db")


@pytest.mark.parametrize("position", [0, -1])
def test_one_record_cannot_lose_its_seal(position):
    save_in_chunks()
    records = records_of("db")
    records[position] = records[position][0], records[position][1][seal.SIZE :]
    write_records("db", records)
    with pytest.raises(blobnet.CorruptDBError, match="some are not"):
        blobnet.load("db")


def unsealed_chunks():
    save_in_chunks()
    return [(key, value[seal.SIZE :]) for key, value in records_of("db")]


def test_without_seals_a_repeated_chunk_does_not_hide_a_missing_one():
    records = unsealed_chunks()
    write_records("db", [records[0], records[0], records[2]])
    with pytest.raises(blobnet.CorruptDBError, match="there twice"):
        blobnet.load("db")


def test_without_seals_chunks_must_agree_on_their_shape():
    records = unsealed_chunks()
    write_db(
        "db", "minidb", {"weight": np.ones((3, 4), np.float32)}, options=ChunkOptions(chunk_size=4)
    )
    write_records("db", [*records[:2], (b"weight#%2", records_of("db")[2][1][seal.SIZE :])])
    with pytest.raises(blobnet.CorruptDBError, match="disagree"):
        blobnet.load("db")


def test_verify_says_whether_there_were_checksums():
    save_in_chunks()
    assert blobnet.verify("db").has_checksums
    foreign = blobnet.verify(DATA / "caffe2/chunked.minidb")
    assert (foreign.has_checksums, foreign.blobs) == (False, 4)
    assert "no checksums" in str(foreign)


def test_a_cut_log_is_noticed_even_without_seals():
    shutil.copytree(DATA / "caffe2/kinds.leveldb", "db")
    os.truncate("db/000003.log", 1900)
    with pytest.raises(blobnet.CorruptDBError, match="middle of a record"):
        blobnet.load("db")


@pytest.mark.parametrize("shape", [(2**40,), (2**62, 2**62), (0, 2**62, 2**62), (1,) * 65])
@pytest.mark.parametrize("sealed", [False, True])
def test_a_claimed_size_is_checked_before_memory_is_taken(shape, sealed):
    payload = b"" if 0 in shape else bytes(4)
    chunk = headers.Chunk(np.dtype(np.float32), shape, 0, len(payload) // 4, RAW)
    header = headers.name_field(b"x") + headers.describe_chunk(chunk, len(payload))
    write_records(
        "db", [forged(b"x#%0", header, payload) if sealed else (b"x#%0", header + payload)]
    )
    with pytest.raises(blobnet.CorruptDBError, match="'x'"):
        blobnet.load("db")


@pytest.mark.parametrize(
    "notes",
    [
        b"[",
        b"[]",
        b"[" * 100_000,
        b'{"tree": []}',
        b'{"tree": [["blob", "absent"]]}',
        b'{"tree": [["dict", 1]]}',
        b'{"tree": [["dict", ["list"], 1]]}',
        b'{"tree": [["os.system", "true"]]}',
        b'{"tree": [' + b'["list",' * 400 + b"1" + b"]" * 401 + b"}",
        b'{"aliases": {"a": []}}',
        b'{"step": "1"}',
    ],
    ids=lambda notes: notes[:40].decode(),
)
def test_forged_notes_are_refused(notes):
    content = single.serialize("x", b"")[3:]
    write_records(
        "db",
        [forged(b"x", headers.name_field(b"x") + wire.delimited(headers.NOTES, notes) + content)],
    )
    for read in (blobnet.load, blobnet.verify):
        with pytest.raises(blobnet.CorruptDBError):
            read("db")


def test_a_newer_format_is_not_called_damage(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(seal, "FORMAT_VERSION", seal.NEWEST_VERSION + 1)
        save_in_chunks()
    with pytest.raises(blobnet.Error, match="Update blobnet") as raised:
        blobnet.load("db")
    assert not isinstance(raised.value, blobnet.CorruptDBError)


def test_a_failed_load_leaves_the_workspace_unchanged():
    blobnet.save("db", BLOBS)
    os.truncate("db", os.path.getsize("db") - 1)
    workspace = blobnet.Workspace({"weight": np.zeros(4)})
    with pytest.raises(blobnet.CorruptDBError):
        blobnet.load("db", into=workspace)
    assert_same(dict(workspace), {"weight": np.zeros(4)})
