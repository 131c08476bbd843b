import pydoc
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import core
from blobnet.runtime.schemas.schema import operators


def small_net():
    net = blobnet.Net("small")
    with core.NameScope("é"):
        net.Scale(core.BlobReference("x"), "h", scale=2.0).Add(net.Const([1.0, 2.0], "c"), "y")
    return net


def result_of(net, name="é/y"):
    ws = blobnet.Workspace({"x": np.float32([1, 1])})
    ws.run(net)
    return ws[name].tolist()


def test_scopes_prefix_strings_and_leave_references_alone():
    net = small_net()
    assert [list(op.output) for op in net.Proto().op] == [["é/h"], ["é/c"], ["é/y"]]
    assert net.external_inputs == ["x"]


@pytest.mark.parametrize("name", ["net.pb", "net.pbtxt"])
def test_a_net_survives_a_file_without_its_authors_paths(name):
    small_net().save(name)
    assert result_of(blobnet.Net.load(name)) == [3, 4]
    assert b"test_nets" not in Path(name).read_bytes()


def test_a_text_net_may_have_a_byte_order_mark_and_windows_line_ends():
    small_net().save("net.pbtxt")
    Path("net.pb").write_bytes(
        b"\xef\xbb\xbf" + Path("net.pbtxt").read_bytes().replace(b"\n", b"\r\n")
    )
    assert result_of(blobnet.Net.load("net.pb")) == [3, 4]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b'op { tpye: "FC" }', "tpye"),
        (b"\x12\x7f\x00", "cut short or damaged"),
        (b"\x07\x00", "whole binary"),
        ('name: "n"'.encode("utf-16"), "UTF-8"),
        (b"op { arg { n { " * 9999, "nest more than 100"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_net_file_is_named_with_its_cause(content, words):
    Path("bad.pbtxt").write_bytes(content)
    with pytest.raises(blobnet.Error, match=rf"bad\.pbtxt.*{words}"):
        blobnet.Net.load("bad.pbtxt")


def test_unnamed_outputs_and_nets_get_names_of_their_own():
    net = blobnet.Net("twin")
    names = [net.Relu("x"), net.Relu("x"), *net.Split("x", 2)]
    assert [name.removeprefix(net.Name()) for name in names] == [
        "/Relu",
        "/Relu_2",
        "/Split:0",
        "/Split:1",
    ]
    assert blobnet.Net("twin").Name() != net.Name()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.5, "f4"),
        (3, "i8"),
        ([True], "?"),
        (np.uint8([200]), "u1"),
        (np.int32([[1]]), "i4"),
        (["a"], "O"),
    ],
)
def test_constants_take_caffe2s_types(value, dtype):
    net, ws = blobnet.Net(), blobnet.Workspace()
    net.Const(value, "c")
    ws.run(net)
    assert (ws["c"].dtype, ws["c"].shape) == (dtype, np.shape(value))


def test_a_clone_renames_masks_and_recomputes_its_interface():
    clone = small_net().Clone("clone", {"é/h": "z"}, op_id_mask=[0], update_external_list=True)
    assert (clone.external_inputs, clone.external_outputs) == (["x"], ["z"])
    assert result_of(blobnet.Net().AppendNet(clone), "z") == [2, 2]


def test_inference_gives_what_it_can_and_forgets_what_is_overwritten():
    net = small_net()
    net.Relu("unknown", "é/h")
    assert sorted(net.infer({"x": np.ones(2, "f4")})) == ["x", "é/c", "é/y"]


def test_unnamed_outputs_get_caffe2s_names_inside_the_name_scope():
    net = blobnet.Net()
    n = net.Name()
    with blobnet.core.NameScope("s"):
        made = [net.Relu("x"), net.Relu("x"), net.Relu("x", 1), *net.Split("x", 2)]
    assert made == [f"s/{n}/{op}" for op in ("Relu", "Relu_2", "Relu:0", "Split:0", "Split:1")]
    assert net.Relu("x") == f"{n}/Relu"
    assert [net.NextBlob("k"), net.NextBlob("k")] == ["k", "k_auto_0"]
    assert [net.NextName(), net.NextName()] == [f"{n}_blob_0", f"{n}_blob_1"]


def test_a_blob_renamed_in_the_proto_is_known_by_its_new_name():
    net = blobnet.Net()
    net.Relu("x", "old")
    net.Relu("x", "other")
    net.Proto().op[0].output[0] = "new"
    net.AddExternalOutput("new")
    assert not net.BlobIsDefined("old")


def test_help_and_completion_show_an_operators_own_signature_and_text():
    net = blobnet.Net()
    text = pydoc.render_doc(net.FC, renderer=pydoc.plaintext)
    assert "axis: int = 1" in text
    assert operators["FC"].doc.splitlines()[0] in text
    assert [name for name in operators if not getattr(net, name).__doc__] == []
    assert "FC" in dir(net)
