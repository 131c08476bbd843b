import json
import os
from pathlib import Path

import pytest

import blobnet
from support.cli import blobnet_command, report, run
from support.serving import PADDLE, small_model
from support.storage import DATA

PACKED = DATA / "packed"


@pytest.mark.parametrize("kind", ["caffe2", "paddle", "megengine"])
def test_a_pack_survives_the_round_trip_whatever_it_is_named(kind):
    model = {
        "caffe2": small_model(),
        "paddle": [PADDLE / "legacy_quant_dir"],
        "megengine": [PACKED / "tiny_cnn.mge"],
    }[kind]
    blobnet.pack("first.lite", *model, info={"name": "../\x1b[2J", "extra_info": ["größe"]})
    assert "\x1b" not in run("unpack", "first.lite", "in/out").stdout
    assert (sorted(os.listdir()), os.listdir("in")) == (["first.lite", "in"], ["out"])
    assert json.loads(Path("in/out/info.json").read_bytes())["extra_info"] == ["größe"]
    assert report("pack", "in/out", "-o", "second.lite")["bytes"] == os.path.getsize("first.lite")
    assert Path("second.lite").read_bytes() == Path("first.lite").read_bytes()


def test_force_replaces_only_what_an_unpack_wrote():
    blobnet.pack("ours.lite", *small_model())
    blobnet_command("unpack", PACKED / "aes.lite", "out")
    assert "--force" in run("unpack", "ours.lite", "out", status=2).stderr
    files = report("unpack", "ours.lite", "out", "--force")["files"]
    assert sorted(os.listdir("out")) == sorted(files) == ["params", "predict_net.pb"]
    Path("outside").write_text("mine")
    os.symlink("../outside", "out/info.json")
    Path("out/notes").write_text("mine")
    done = run("unpack", PACKED / "valid_false.lite", "out", "--force")
    assert "still holds 'params'" in done.stderr
    assert Path("outside").read_text() == Path("out/notes").read_text() == "mine"
    assert json.loads(Path("out/info.json").read_bytes())["valid"] is False


def test_a_failure_leaves_nothing_behind():
    Path("cut.lite").write_bytes((PACKED / "tiny_cnn.lite").read_bytes()[:500])
    Path("info.json").write_text('{"device": {"type": "CPU", "number_threads": "two"}}')
    packing = "pack", PACKED / "tiny_cnn.mge"
    assert "cut short" in blobnet_command("unpack", "cut.lite", "out", status=1).stderr
    assert "--force" in blobnet_command(*packing, "cut.lite", status=2).stderr
    done = run(*packing, "out", "--info", "info.json", status=2)
    assert "device.number_threads" in done.stderr
    Path("key").write_bytes(bytes(32))
    done = run("unpack", PACKED / "aes.lite", "out", "--key-file", "key", status=2)
    assert "Check the key" in done.stderr
    assert sorted(os.listdir()) == ["cut.lite", "info.json", "key"]


def test_a_model_is_packed_with_its_db_and_unpacked():
    net, parameters = small_model()
    net.save("net.pb")
    blobnet.save("params", parameters)
    blobnet_command("pack", "net.pb", "model.lite", "--params", "params")
    assert report("unpack", "model.lite", "--output", "out")["output"] == "out"
    assert "Name one output" in run("unpack", "model.lite", status=2).stderr


def test_ls_takes_a_packs_own_key():
    Path("right").write_bytes(bytes(range(32)))
    Path("wrong").write_bytes(bytes(32))
    assert report("ls", PACKED / "aes.lite", "--key-file", "right")["inputs"][0]["name"] == "data"
    assert "key" in run("ls", PACKED / "aes.lite", "--key-file", "wrong", status=2).stderr
