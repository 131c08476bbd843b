import numpy as np
import pytest

import blobnet
from support.running import run

X = np.float32([[0, 0.5], [1, 2.5]])


def test_print_logs_every_nth_run_to_a_fresh_file(tmp_path):
    (tmp_path / "x.log").write_text("stale\n")
    net = blobnet.Net()
    net.Print("x", [], to_file=True, limit=3, every_n=2)
    blobnet.Workspace({"x": X}, root=tmp_path).run(net, 3)
    line = "Tensor x of type float. Dims: (2,2,): 0,0.5,1\n"
    assert (tmp_path / "x.log").read_text() == 2 * line


@pytest.mark.parametrize("value", [b"a\x1b[2J\n\xff", np.array([b"a\x1b[2J\n\xff"], object)])
def test_print_escapes_control_characters(value, capsys):
    run("Print", {"x\r": value}, "")
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert r"x\r" in line
    assert line.endswith(r"a\x1b[2J\n\xff")


@pytest.mark.parametrize("op_type", ["Print", "Summarize"])
def test_every_name_gets_its_own_file_inside_the_root(op_type, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    names = ["../up", "..", "scope/x", "scope%2Fx", "nul\0", str(tmp_path / "absolute")]
    net = blobnet.Net()
    for name in names:
        net.add(op_type, name, [], to_file=True)
    blobnet.Workspace(dict.fromkeys(names, X), root=root).run(net)
    assert [path.parent for path in tmp_path.rglob("*") if path != root] == [root] * len(names)


def test_summarize_gives_the_range_the_mean_and_the_sample_deviation(tmp_path):
    net, workspace = blobnet.Net(), blobnet.Workspace({"x": X}, root=tmp_path)
    net.Summarize("x", "y", to_file=True)
    workspace.run(net, 2)
    assert workspace["y"] == pytest.approx([0, 2.5, 1, X.std(ddof=1)])
    assert (tmp_path / "x.summary").read_text() == 2 * "0 2.5 1 1.08012\n"
    assert run("Summarize", {"x": np.float32([3])}).tolist() == [3, 3, 3, 0]


def test_an_empty_tensor_has_no_summary():
    with pytest.raises(blobnet.Error, match="empty"):
        run("Summarize", {"x": X[:0]})
