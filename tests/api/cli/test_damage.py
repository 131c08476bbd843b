"""Damage gives 1, a mistake 2, and a whole file 0, whatever the format and the command."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import core
from blobnet.runtime import messages
from support.cli import report, run
from support.serving import PADDLE


@pytest.fixture(autouse=True)
def _whole_files():
    net = blobnet.Net()
    net.Relu("x", "y")
    for suffix in (".pb", ".pbtxt", ".json"):
        net.save("net" + suffix)
    messages.write(core.Plan(core.execution_step("step", net)).Proto(), "plan.pb")
    blobnet.pack("model.lite", net)
    (program,) = (PADDLE / "mlp").glob("*.pdmodel")
    shutil.copyfile(program, "__model__")


@pytest.mark.parametrize("command", ["ls", "verify", "predict", "draw"])
@pytest.mark.parametrize(("path", "size"), [("net.pb", 12), ("__model__", 100), ("model.lite", 50)])
def test_a_cut_model_is_damage(command, path, size):
    os.truncate(path, size)
    run(command, path, status=1)


def test_an_emptied_pack_is_damage():
    os.truncate("model.lite", 0)
    run("verify", "model.lite", status=1)
    run("unpack", "model.lite", "out", status=1)


@pytest.mark.parametrize("command", ["ls", "run", "predict", "draw"])
def test_a_huge_net_is_refused_unread(command):
    os.truncate("net.pb", 2**31)
    assert "2 GiB" in run(command, "net.pb", status=2).stderr


@pytest.mark.parametrize("path", ["__model__", "model.lite"])
def test_a_whole_file_of_another_kind_is_a_mistake(path):
    run("run", path, status=2)
    run("run", "net.pb", "--init", path, status=2)


@pytest.mark.parametrize("path", ["net.pb", "net.pbtxt", "net.json", "plan.pb"])
def test_a_net_is_known_in_every_form(path):
    assert report("verify", path)["ok"]
    assert report("ls", path)["format"] == Path(path).stem


def test_metadata_too_deep_to_print_gets_a_message():
    header = b'{"__metadata__":' + b'{"a":' * 700 + b"1" + b"}" * 701
    Path("deep.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    done = run("ls", "deep.safetensors", "--json", status=None)
    assert done.status == 0 or "nests too deeply" in done.stderr


@pytest.mark.parametrize("changed", [np.float32(7).tobytes(), b"weight"], ids=["value", "name"])
def test_pytorchs_crcs_are_checked(changed):
    torch = pytest.importorskip("torch")
    torch.save({"weight": torch.full([4], 7.0)}, "model.pt")
    assert report("verify", "model.pt")["checksums"]
    data = Path("model.pt").read_bytes()
    Path("model.pt").write_bytes(data.replace(changed, changed[::-1], 1))
    assert "CRC" in run("verify", "model.pt", status=1).stdout
    run("convert", "model.pt", "out.minidb", status=1)
    assert not os.path.exists("out.minidb")


def test_a_pytorch_file_without_crcs_is_not_damaged():
    torch = pytest.importorskip("torch")
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save({"weight": torch.ones(4)}, "model.pt")
    assert not report("verify", "model.pt")["checksums"]
