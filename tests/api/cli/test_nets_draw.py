import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pydot
import pytest

import blobnet
from support.cli import blobnet_command, report, run
from support.serving import PADDLE

MARKUP = '"]; evil [label=<b>&amp;\\N'


@pytest.fixture(autouse=True)
def _a_layer_whose_blob_changes_shape():
    init, net = blobnet.Net(), blobnet.Net(MARKUP)
    init.XavierFill([], "w", shape=[5, 3])
    init.ConstantFill([], "b", shape=[5])
    net.FC(["x", "w", "b"], "y").Transpose([], MARKUP)
    net.Copy(MARKUP, "y")
    init.save("init.pb")
    net.save("net.json")


def labels_in(dot):
    (graph,) = pydot.graph_from_dot_data(dot)
    return [node.get_label().strip('"') for node in graph.get_nodes() if node.get_shape()]


def test_each_write_of_a_blob_has_its_own_shape():
    done = blobnet_command("draw", "net.json", "--init", "init.pb", "--shape", "x=2,3")
    labels = labels_in(done.stdout)
    assert (len(labels), done.stderr) == (9, "")
    assert [text for text in labels if text[0] == "y"] == [r"y\nfloat32[2, 5]", r"y\nfloat32[5, 2]"]


def test_a_net_that_cannot_run_is_drawn_with_the_reason():
    done = run("draw", "net.json", "--init", "init.pb", "--shape", "2x4")
    assert "FC (op#0) cannot run on 'x' float32[2, 4]" in done.stderr
    assert done.stdout.count("salmon") == 1


def test_a_model_brings_its_own_shapes():
    done = run("draw", PADDLE / "mlp")
    assert all("[" in text or "op#" in text for text in labels_in(done.stdout))


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_names_stay_text_in_an_svg():
    assert "--shape" in run("draw", "net.json", "-o", "net.svg").stderr
    texts = [text.text for text in ElementTree.parse("net.svg").findall(".//{*}text")]
    assert texts.count(MARKUP) == 1


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["-o", "net.svg"], "install graphviz"),
        (["-o", "net.png"], ".dot or .svg"),
        (["--shape", "x=-1,3"], "data=1,3,224,224"),
    ],
)
def test_a_mistake_or_a_missing_graphviz_gets_advice(options, advice, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert advice in run("draw", "net.json", *options, status=2).stderr
    assert sorted(os.listdir()) == ["init.pb", "net.json"]


def test_the_report_holds_the_drawing_unless_a_file_does():
    printed, saved = report("draw", "net.json"), report("draw", "net.json", "net.dot")
    assert printed["drawing"] == Path("net.dot").read_text()
    assert (saved["operators"], saved["output"], len(saved["warnings"])) == (3, "net.dot", 1)


def test_dot_is_utf8_in_any_locale_and_a_missing_net_is_a_mistake(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    net = blobnet.Net()
    net.Relu("größe", "y")
    net.save("net.pb")
    assert "größe" in blobnet_command("draw", "net.pb").stdout
    assert "absent.pb" in blobnet_command("draw", "absent.pb", status=2).stderr
