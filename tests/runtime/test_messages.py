import json
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import caffe2_pb2, core
from blobnet.runtime import messages

BOM = b"\xef\xbb\xbf"
SAVED_AS = {
    "plain": lambda data: data,
    "mark": lambda data: BOM + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "both": lambda data: BOM + b"\r\n" + data.replace(b"\n", b"\r\n"),
}


def small_net():
    net = blobnet.Net()
    net.Const(np.float32([0.1, -np.inf, 1e-30]), "größe").Scale([], "y", scale=0.3)
    net.ConstantFill([], "big", shape=[1], value=2**60 + 1, dtype=caffe2_pb2.TensorProto.INT64)
    net.Const([b"two\r\nlines \xff"], "text")
    return net


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("suffix", [".pbtxt", ".json"])
def test_a_net_is_the_same_however_an_editor_saved_it(suffix, saved_as):
    net, file = small_net(), Path("net" + suffix)
    net.save("net.pb")
    net.save(file)
    file.write_bytes(SAVED_AS[saved_as](file.read_bytes()))
    assert blobnet.Net.load(file).Proto().op == blobnet.Net.load("net.pb").Proto().op


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_an_info_file_is_the_same_however_an_editor_saved_it(saved_as):
    net, info = blobnet.Net(), {"name": "größe", "extra_info": "two\nlines"}
    net.Relu("x", "y")
    text = json.dumps(info, indent=1, ensure_ascii=False).encode()
    Path("info.json").write_bytes(SAVED_AS[saved_as](text))
    blobnet.pack("m.lite", net, info="info.json")
    assert blobnet.read_pack("m.lite").info.items() >= info.items()


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt", ".json"])
def test_a_plan_is_told_from_a_net(suffix):
    net = blobnet.Net()
    net.Relu("x", "y")
    for message in (net.Proto(), core.Plan(core.execution_step("step", net)).Proto()):
        messages.write(message, "file" + suffix)
        assert messages.parse_net_or_plan(Path("file" + suffix).read_bytes(), "file") == message


def test_json_may_spell_fields_either_way():
    Path("net.json").write_text('{"externalInput": ["x"], "external_output": ["y"]}')
    net = blobnet.Net.load("net.json")
    assert (net.external_inputs, net.external_outputs) == (["x"], ["y"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"op": [{"type": "Relu"},]}', "line 1"),
        ('{"ops": []}', "ops"),
        ('{"name": "a", "name": "b"}', "duplicate"),
        ('{"op": [{"arg": [{"name": "db", "s": "weights"}]}]}', "base64"),
        ('{"op": [{"type": "Save", "arg": [{"name": "db", "s": "path"}]}]}', "cGF0aA=="),
        ('{"op": [{"type": "Conv", "arg": [{"name": "order", "s": "NCHW"}]}]}', "TkNIVw=="),
        ('{"op": ' + "[" * 100_000, "recursion"),
        ("op { arg { " + "floats: 1 " * 100_000 + "flats: 1 } }", "flats"),
    ],
    ids=["comma", "field", "repeat", "base64", "word", "choice", "deep", "long"],
)
def test_a_wrong_file_is_refused_briefly_with_its_cause(text, cause):
    Path("net").write_text(text)
    with pytest.raises(blobnet.Error, match=f"Cannot read net .*{cause}") as refusal:
        blobnet.Net.load("net")
    assert len(str(refusal.value)) < 1000
