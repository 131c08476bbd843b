import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.db.format import seal
from support.cli import report, run
from support.storage import DATA, assert_same, damage, files_of

STATE = {name: np.full(40, 1000.5 + n, "f4") for n, name in enumerate(["aa", "bb", "cc", "dd"])}


def flip(location, *needles, offset=0):
    for needle in needles:
        for file in files_of(location):
            if (at := (data := bytearray(file.read_bytes())).rfind(needle)) >= 0:
                data[at + offset] ^= 0x10
                file.write_bytes(data)


def salvaged(location):
    """Give the names of the damaged blobs, and what was salvaged."""
    found = report("verify", location, "--salvage", "out", "--force", status=1)
    names = {fault["blob"] for fault in found["damaged"]} - {None}
    return names, blobnet.load("out") if found["salvaged"] else {}


def without(state, *names):
    return {name: value for name, value in state.items() if name not in names}


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "leveldb", "shards"])
def test_every_damaged_blob_is_named_and_the_rest_is_salvaged(db_type):
    blobnet.save("db", STATE, db_type)
    assert report("verify", "db") | {"path": ""} == {
        "path": "",
        "ok": True,
        "checksums": True,
        "whole": 4,
        "damaged": [],
    }
    flip("db", STATE["aa"].tobytes(), STATE["cc"].tobytes())
    before = [file.read_bytes() for file in files_of("db")]
    names, rest = salvaged("db")
    assert names == {"aa", "cc"}
    assert_same(rest, without(STATE, *names))
    assert [file.read_bytes() for file in files_of("db")] == before


def test_no_changed_byte_costs_more_than_its_own_blob_or_passes_unseen():
    state = {name: x[:2] for name, x in STATE.items() if name != "dd"}
    blobnet.save("whole", state)
    whole = Path("whole").read_bytes()
    for at in range(0, len(whole), 5):
        Path("db").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        names, rest = salvaged("db")
        assert names <= {list(state)[at * 3 // len(whole)]}
        assert_same(rest, without(state, *names))


def test_a_cut_or_a_hole_keeps_all_that_lies_outside_it():
    blobnet.save("whole", STATE)
    whole = Path("whole").read_bytes()
    size = len(whole) // 4
    for data, lost in [
        (whole[: 2 * size], ["cc", "dd"]),
        (whole[: 3 * size - 5], ["cc", "dd"]),
        (bytes(size + 20) + whole[size + 20 :], ["aa", "bb"]),
        (whole[: 2 * size - 90] + whole[2 * size :], ["bb"]),
        (whole + b"more", []),
    ]:
        Path("db").write_bytes(data)
        assert_same(salvaged("db")[1], without(STATE, *lost))


@pytest.mark.parametrize("db_type", ["lmdb", "leveldb"])
def test_a_cut_folder_gives_up_what_is_before_the_cut(db_type):
    state = {name: np.resize(x, 50_000) for name, x in STATE.items()}
    blobnet.save("db", state, db_type)
    largest = max(files_of("db"), key=os.path.getsize)
    os.truncate(largest, os.path.getsize(largest) * 5 // 8)
    names, rest = salvaged("db")
    assert names == {"cc", "dd"}
    assert_same(rest, without(state, *names))


def test_a_tensor_of_many_chunks_is_whole_only_with_them_all():
    state = {
        "first": STATE["aa"],
        "kept": np.ones(2_000_007, "u1"),
        "lost": np.ones(2_000_007, "u1"),
    }
    blobnet.save("db", state)
    flip("db", b"lost#%1", offset=20)
    flip("db", b"kept#%2", offset=-3)
    names, rest = salvaged("db")
    assert names == {"lost"}
    assert_same(rest, without(state, "lost"))


@pytest.mark.parametrize("others", [{}, {"last": STATE["aa"] * 2}])
def test_a_db_inside_a_damaged_blob_does_not_pass_for_the_outer_one(db_type, others):
    blobnet.save("inner", STATE)
    blobnet.save("db", {"box": np.fromfile("inner", "u1"), **others}, db_type)
    for file in files_of("db"):
        file.write_bytes(file.read_bytes().replace(b"\n\x03box", b"\n\x03bax"))
    assert_same(salvaged("db")[1], others)


def test_salvage_keeps_nesting_scalars_and_notes_even_without_the_first_blob():
    a, b, c, _ = STATE.values()
    with blobnet.Checkpointer("run") as saver:
        saver.save(7, {"m": {"a": a, "tied": a}, "list": [b, c], "lr": 0.5}, score=0.25)
    flip("run/step_00000007.minidb", a.tobytes(), b.tobytes())
    names, rest = salvaged("run/step_00000007.minidb")
    assert names == {"m/a", "m/tied", "list/0"}
    assert_same(rest, {"m": {}, "list": [None, c], "lr": 0.5})
    assert report("ls", "out")["score"] == 0.25


def test_a_lost_part_of_shards_costs_its_blobs():
    blobnet.save("db", STATE, "shards")
    (part,) = Path("db").glob("part-*")
    flip("db", seal.MAGIC + part.read_bytes().rpartition(seal.MAGIC)[2][:8])
    assert salvaged("db")[0] == {"dd"}
    part.unlink()
    assert salvaged("db") == (STATE.keys(), {})


def test_a_foreign_db_is_said_to_have_no_checksums():
    shutil.copy(DATA / "caffe2/kinds.minidb", "db")
    assert "no checksums" in run("verify", "db").stdout
    whole = blobnet.load("db")
    damage("db")
    assert "no checksums" in run("verify", "db", status=1).stdout
    names, rest = salvaged("db")
    assert len(rest) > 5
    assert_same(rest, {name: whole[name] for name in rest if name not in names})


def test_every_damaged_step_of_a_run_is_named():
    with blobnet.Checkpointer("run/at_%d") as saver:
        for step in range(5):
            saver.save(step, STATE)
    flip("run/at_0", STATE["bb"].tobytes())
    os.truncate("run/at_2", 0)
    os.unlink("run/at_4")
    os.mkdir("run/at_4")
    steps = report("verify", "run/at_%d", status=1)["steps"]
    assert [step["step"] for step in steps if not step["ok"]] == [0, 2, 4]
    assert "the newest that is whole is 3" in run("verify", "run", status=1).stdout
    assert "one step" in run("verify", "run", "--salvage", "out", status=2).stderr


def test_salvage_replaces_neither_the_original_nor_an_output_unasked():
    blobnet.save("db", STATE, "lmdb")
    Path("out").write_text("precious")
    run("verify", "db", "--salvage", "out", status=2)
    for output in ("db", "./db/", "db/data.mdb"):
        assert "over itself" in run("verify", "db", "--salvage", output, "--force", status=2).stderr
    assert Path("out").read_text() == "precious"


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_damage_to_other_formats_is_reported_and_never_raised(suffix):
    blobnet.save("db", {"aa": STATE["aa"][:2]})
    run("convert", "db", f"whole.{suffix}")
    whole, path = Path(f"whole.{suffix}").read_bytes(), Path(f"x.{suffix}")
    for at in range(0, len(whole), 11):
        path.write_bytes(whole[:at])
        run("verify", path, status=1)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        run("verify", path, status=None)


def test_a_cut_safetensors_file_gives_up_what_is_before_the_cut():
    blobnet.save("db", STATE)
    run("convert", "db", "x.safetensors")
    os.truncate("x.safetensors", os.path.getsize("x.safetensors") - 200)
    run("ls", "x.safetensors", status=1)
    names, rest = salvaged("x.safetensors")
    assert names == {"cc", "dd"}
    assert_same(rest, without(STATE, *names))


def test_an_npz_names_the_array_that_fails_its_crc():
    np.savez("x.npz", **STATE)
    flip("x.npz", STATE["bb"].tobytes())
    names, rest = salvaged("x.npz")
    assert names == {"bb"}
    assert_same(rest, without(STATE, "bb"))
