"""PyTorch's files, read by our own reader and compared with what PyTorch saved."""

import argparse
import collections
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.cli import report, run

torch = pytest.importorskip("torch")


def rewrite(path, compression=zipfile.ZIP_STORED, change=lambda name, data: data):
    with zipfile.ZipFile(path) as old:
        members = {name: change(name, old.read(name)) for name in reversed(old.namelist())}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in members.items():
            new.writestr(name, data)


def converted(path, *options):
    run("convert", path, "out.minidb", "--force", *options)
    return blobnet.load("out.minidb")


def tensors():
    flat = torch.arange(24.0)
    wave = torch.complex(flat[:3], flat[3:6])
    marked = torch.ones(2)
    marked.note = "kept by PyTorch beside the values"
    kinds = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float64 complex128"
    return {
        "flat": flat,
        "tied": flat,
        "slice": flat[5:17:3],
        "transposed": flat.reshape(2, 3, 4).permute(2, 0, 1),
        "expanded": flat[2:3].expand(2, 3),
        "scalar": flat[7],
        "empty": torch.zeros(0, 3),
        "conjugate": wave.conj(),
        "negative": wave.clone().conj().imag,
        "parameter": torch.nn.Parameter(flat + 1),
        "marked": marked,
        **{kind: flat.to(getattr(torch, kind)) for kind in kinds.split()},
    }


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["zip", "deflated", "old"])
def test_every_form_of_file_gives_the_tensors_that_were_saved(form, protocol):
    saved = tensors()
    saved |= {str(t): torch.arange(4).to(t) for t in (torch.uint16, torch.float8_e4m3fn)}
    torch.save(
        saved, "x.bin", pickle_protocol=protocol, _use_new_zipfile_serialization=form != "old"
    )
    if form == "deflated":
        rewrite("x.bin", zipfile.ZIP_DEFLATED)
    assert report("verify", "x.bin")["checksums"] == (form != "old")
    loaded = converted("x.bin")
    assert list(loaded) == list(saved)
    for name, tensor in saved.items():
        found = loaded[name]
        assert (found.dtype, found.shape, found.tolist()) == (
            tensor.dtype,
            tensor.shape,
            tensor.tolist(),
        ), name
    assert loaded["tied"] is loaded["flat"]


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_values_and_numpys_come_through(protocol):
    plain = {"n": 2**70, 3: (1.5, None, [b"\xff", 1j]), b"key": collections.Counter(a=2)}
    array = np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)
    torch.save(
        {"plain": plain, "array": array, "best": np.float32(0.5)}, "x.pt", pickle_protocol=protocol
    )
    loaded = converted("x.pt")
    assert (loaded["plain"], loaded["best"]) == (plain, 0.5)
    np.testing.assert_array_equal(loaded["array"], array, strict=True)


def test_a_file_from_a_big_endian_machine_keeps_its_values():
    def swapped(name, data):
        if "/data/" in name:
            return np.frombuffer(data, "u2").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    torch.save({"w": torch.tensor([1, 2.5], dtype=torch.bfloat16)}, "x.pt")
    rewrite("x.pt", change=swapped)
    assert converted("x.pt")["w"].tolist() == [1, 2.5]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_zip", [True, False])
def test_odd_entries_block_no_others(is_zip):
    loop = []
    loop.append(loop)
    odd = {
        "coo": torch.eye(3).to_sparse(),
        "csr": torch.eye(3).to_sparse_csr(),
        "quantised": torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
        "four_bit": torch.ones(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "meta": torch.empty(2, device="meta"),
        "arguments": argparse.Namespace(rate=torch.ones(1)),
        "by_type": {torch.float16: 1},
    }
    state = {"w": torch.ones(2), **odd, "loop": loop}
    torch.save(state, "x.pt", _use_new_zipfile_serialization=is_zip)
    listed = {blob["name"]: blob for blob in report("ls", "x.pt")["blobs"]}
    assert (listed["coo"]["type"], listed["csr"]["shape"]) == ("sparse_coo", [3, 3])
    assert report("verify", "x.pt")["ok"]
    assert report("show", "x.pt", "w")["values"] == [1, 1]
    assert "sparse_coo" in run("show", "x.pt", "coo", status=2).stderr
    assert report("diff", "x.pt", "x.pt")["not_compared"] == [*odd, "loop/0"]
    assert "--partial" in run("convert", "x.pt", "y.minidb", status=2).stderr
    assert list(converted("x.pt", "--partial")) == ["w", "loop"]


def test_damage_to_one_tensor_leaves_the_others_to_salvage():
    torch.save({"a": torch.full([4], 7.0), "b": torch.ones(2)}, "x.pt")
    Path("x.pt").write_bytes(Path("x.pt").read_bytes().replace(struct.pack("<f", 7), bytes(4), 1))
    found = report("verify", "x.pt", "--salvage", "out", status=1)
    assert [fault["blob"] for fault in found["damaged"]] == ["a"]
    assert list(blobnet.load("out")) == ["b"]


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_cut_file_is_damage(is_zip):
    torch.save({"w": torch.ones(99)}, "x.pt", _use_new_zipfile_serialization=is_zip)
    whole = Path("x.pt").read_bytes()
    for size in (0, 20, 150, len(whole) // 2, len(whole) - 1):
        Path("x.pt").write_bytes(whole[:size])
        run("verify", "x.pt", status=1)


def test_a_tensor_may_not_reach_past_its_storage():
    torch.save({"w": torch.ones(4)}, "x.pt")
    rewrite("x.pt", change=lambda name, data: data[:-1] if "/data/" in name else data)
    assert "past the end" in run("ls", "x.pt", status=1).stderr


def test_a_member_may_not_claim_more_bytes_than_it_holds():
    torch.save({"w": torch.ones(4)}, "x.pt")
    data = bytearray(Path("x.pt").read_bytes())
    # The last byte of the first member's size, in the zip's directory.
    data[data.index(b"PK\1\2") + 27] ^= 0x40
    Path("x.pt").write_bytes(data)
    assert "claims more bytes" in run("ls", "x.pt", status=1).stderr


@pytest.mark.filterwarnings("ignore")
def test_a_whole_module_is_refused_with_the_way_out():
    torch.save(torch.nn.Linear(2, 2), "module.pt")
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save("script.pt")
    for path in ("module.pt", "script.pt"):
        assert "state_dict" in run("ls", path, status=2).stderr


def test_safetensors_say_that_they_hold_pytorchs_tensors():
    torch.save(torch.nn.Linear(2, 2).state_dict(), "x.pt")
    blobnet.save("ours", {"w": torch.ones(1)})
    blobnet.save("numpys", {"w": np.ones(1)})
    for path, metadata in [
        ("x.pt", {"format": "pt"}),
        ("ours", {"format": "pt"}),
        ("numpys", None),
    ]:
        run("convert", path, "x.safetensors", "--force")
        assert report("ls", "x.safetensors").get("metadata") == metadata


def test_an_unknown_type_in_safetensors_blocks_no_other_entry():
    entries = {
        "w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
        "narrow": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [2, 5]},
    }
    header = json.dumps(entries).encode()
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\1\2\0\0\0")
    assert "F6_E2M3" in run("ls", "x.safetensors").stdout
    assert {k: v.tolist() for k, v in converted("x.safetensors", "--partial").items()} == {
        "w": [1, 2]
    }
