import os
import re
import shutil
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import blobnet

MARKUP = '<script>alert("&lt;")</script> $a$ \\N \x1b[2J'
SHOWN = '<script>alert("&lt;")</script> $a$ \\N \\x1b[2J'
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def page_of(thing):
    page = ElementTree.fromstring(thing._repr_html_())
    assert not page.findall(".//{*}script")
    return page


def rows_of(thing):
    rows = page_of(thing).findall(".//tbody/tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def text_of(thing):
    return "".join(page_of(thing).itertext())


def test_a_workspace_shows_its_blobs_as_text():
    class Opaque:
        def __repr__(self):
            raise AssertionError

    ws = blobnet.Workspace({MARKUP: np.arange(8, dtype="f4").reshape(2, 4), "b": b"<i>"})
    ws["object"] = Opaque()
    assert rows_of(ws) == [
        [SHOWN, "float32[2, 4]", "32 bytes", "0, 1, 2, 3, 4, 5, …"],
        ["b", "bytes", "3 bytes", '"<i>"'],
        ["object", "Opaque", "0 bytes", ""],
    ]


def test_a_net_shows_its_operators_without_graphviz(monkeypatch):
    monkeypatch.setenv("PATH", "")
    net = blobnet.Net(MARKUP)
    net.Save([MARKUP], [], db="<b>", db_type="minidb")
    before = net.Proto().SerializeToString()
    assert rows_of(net) == [["0", "Save", SHOWN, "", 'db="<b>", db_type="minidb"']]
    assert "install graphviz" in text_of(net)
    assert (net.Proto().SerializeToString(), os.listdir()) == (before, [])


@needs_dot
def test_a_net_shows_its_graph_with_names_as_text():
    net = blobnet.Net()
    net.Relu(MARKUP, "y")
    labels = {text.text for text in page_of(net).findall(".//{*}svg//{*}text")}
    assert labels == {SHOWN, "Relu (op#0)", "y"}


def test_little_of_what_is_huge_is_shown_or_copied():
    net, weights = blobnet.Net(), np.zeros(2_000_000, "f4")
    net.Const(weights, "x" * 100_000)
    for n in range(2000):
        net.Relu(f"x{n}", f"x{n + 1}")
    ws = blobnet.Workspace({"w": weights} | {f"x{n}": 1.0 for n in range(2000)})
    blobnet.Workspace()._repr_html_()
    tracemalloc.start()
    pages = [thing._repr_html_() for thing in (net, ws)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 4
    assert all(len(page) < 50_000 and re.search("2,001 .*first 100", page) for page in pages)


@pytest.mark.filterwarnings("ignore:.*score is NaN")
def test_a_run_shows_its_steps_and_a_chart_of_their_scores():
    with blobnet.Checkpointer("<b>", higher_is_better=False) as run:
        assert "0 steps" in text_of(run)
        assert os.listdir() == []
        for step, score in enumerate([0.5, 0.25, float("nan"), 0.75, None], 1):
            run.save(step, {"w": np.ones(2)}, epoch=step // 2, score=score)
    Path("<b>/step_00000001.minidb").write_bytes(b"cut")
    assert rows_of(run) == [
        ["1", "", "", "unreadable"],
        ["2", "1", "0.25", "best"],
        ["3", "1", "nan", ""],
        ["4", "2", "0.75", ""],
        ["5", "2", "", ""],
    ]
    assert len(page_of(run).find(".//polyline").get("points").split()) == 2


def test_a_long_run_shows_its_newest_steps():
    os.mkdir("run")
    for step in range(500):
        Path(f"run/step_{step:08}.minidb").touch()
    run = blobnet.Checkpointer("run")
    assert [row[0] for row in rows_of(run)] == list(map(str, range(470, 500)))
    assert "500 steps" in text_of(run)
