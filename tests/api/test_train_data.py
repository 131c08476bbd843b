"""`train`'s data, its early stops, its search for NaNs, and its progress bar."""

import os
import pty
import subprocess
import threading

import numpy as np
import pytest

import blobnet
from blobnet import Checkpointer, Error, nn
from support import processes

X = np.random.default_rng(0).standard_normal((22, 3))
Y = np.arange(22)
BATCHES = [(X[n : n + 4], Y[n : n + 4]) for n in range(0, 22, 4)]


def nets():
    model = nn.Sequential(nn.Dropout(0.2), nn.Linear(3, 22))
    x, y = nn.Input("x", ("batch", 3)), nn.Input("y", ("batch",), int)
    return nn.build(model, nn.AdamW(0.1), loss=nn.cross_entropy(model(x), y))


def trained(until, *, after_step=None, **how):
    """Give the workspace, and the labels that each step was fed."""
    ws, seen = blobnet.Workspace(seed=0), []

    def note(step):
        seen.append(ws["y"].tolist())
        return after_step and after_step(step)

    return blobnet.train(*nets(), until=until, workspace=ws, after_step=note, **how), seen


def loader(workers):
    torch = pytest.importorskip("torch")
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    order = torch.Generator().manual_seed(0)
    return kind(rows, 4, shuffle=True, generator=order, num_workers=workers)


class Pairs:
    """An iterable that knows its position, and fills the same arrays again for each batch."""

    def __init__(self):
        self.position, self.arrays = 0, (X[:2].copy(), Y[:2].copy())

    def __iter__(self):
        while self.position < len(X):
            for array, source in zip(self.arrays, (X, Y), strict=True):
                array[:] = source[self.position :][:2]
            self.position += 2
            yield self.arrays
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


SOURCES = {
    "arrays": lambda: {"data": (X, Y), "batch_size": 4},
    "named": lambda: {"data": {"y": Y, "x": X}, "batch_size": 5},
    "whole": lambda: {"data": (X, Y)},
    "list": lambda: {"data": BATCHES},
    "function": lambda: {"data": lambda step: BATCHES[step * step % 5]},
    "stateful": lambda: {"data": Pairs()},
    "loader": lambda: {"data": loader(0)},
    "workers": lambda: {"data": loader(1)},
}


@pytest.mark.filterwarnings("ignore:'set_vital'", "ignore:os.fork", "ignore:This process")
@pytest.mark.parametrize("name", SOURCES)
def test_a_run_that_is_resumed_after_every_few_steps_sees_the_same_batches(name):
    unbroken, wanted = trained(26, **SOURCES[name]())
    seen = []
    for until in (3, 5, 6, 11, 12, 20, 26):
        resumed, more = trained(until, checkpoint="run", **SOURCES[name]())
        seen += more
    assert seen == wanted
    np.testing.assert_array_equal(resumed["1.weight"], unbroken["1.weight"])


def test_each_epoch_takes_the_rows_once_in_a_new_order():
    seen = np.reshape(trained(4, data=(X, Y), batch_size=11)[1], (2, 22))
    assert np.sort(seen).tolist() == [Y.tolist()] * 2
    assert seen[0].tolist() != seen[1].tolist()


def test_a_source_goes_on_from_the_last_batch_that_was_used_not_from_the_one_fetched_ahead():
    def stop(step):
        raise blobnet.Stop

    source = Pairs()
    assert [trained(9, data=source, after_step=stop)[1] for _ in "ab"] == [[[0, 1]], [[2, 3]]]


def test_the_next_batch_is_fetched_while_a_step_runs():
    asked = [threading.Event() for _ in range(5)]

    def batch(step):
        asked[step].set()
        return BATCHES[0]

    def check(step):
        assert step == 3 or asked[step + 1].wait(30)

    trained(3, data=batch, after_step=check)
    assert not asked[4].is_set()


def test_an_iterator_is_warned_of_and_its_end_loses_no_step():
    with (
        Checkpointer("run", every=100) as run,
        pytest.warns(UserWarning, match="cannot hold the position of `data`"),
        pytest.raises(Error, match="no batch for step 7"),
    ):
        trained(9, data=iter(BATCHES), checkpoint=run)
    assert Checkpointer("run").steps() == [6]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"data": (X, Y[1:]), "batch_size": 4}, "equally many rows"),
        ({"data": (X, Y), "batch_size": 23}, "Lower `batch_size`"),
        ({"data": X, "batch_size": 4}, "a tuple of 'x', 'y'"),
        ({"data": (Y, X)}, r"must be float32\[batch, 3\]"),
        ({"data": {"x": X, "labels": Y}}, "lacks the input 'y'"),
        ({"data": [X, Y]}, "a tuple"),
        ({"data": BATCHES, "batch_size": 4}, "batch_size"),
        ({"data": "digits.csv"}, "must be arrays"),
        ({"batch_size": 4}, "needs `data`"),
        ({"data": (X, Y), "patience": 2}, "higher_is_better"),
    ],
)
def test_a_mistake_in_the_data_is_named(how, cause):
    with pytest.raises(Error, match=cause):
        trained(2, **how)


def test_a_callback_stops_the_training_and_that_step_is_saved():
    def stop_at_3(step):
        if step == 3:
            raise blobnet.Stop(0.5)

    with Checkpointer("run", every=100, keep_best=1, higher_is_better=True) as run:
        assert len(trained(9, data=BATCHES, checkpoint=run, after_step=stop_at_3)[1]) == 3
        assert (run.steps(), run.best) == ([3], 3)


@pytest.mark.parametrize("pause", [1, 5, 7])
def test_patience_runs_out_at_the_same_step_in_a_resumed_run(pause):
    scores = {2: 5.0, 4: 3.0, 6: 4.0, 8: float("nan"), 10: 3.0, 12: 1.0}
    for until in (pause, 20, 20):
        with Checkpointer("run", every=2, keep=1, keep_best=1, higher_is_better=False) as run:
            trained(until, data=BATCHES, checkpoint=run, after_step=scores.get, patience=3)
    assert Checkpointer("run").steps() == [4, 10]


def test_the_first_nan_is_traced_to_its_operator_and_line():
    weight, x = nn.Parameter([1.0]), nn.Input("x", (1,))
    root = np.sqrt(x * weight)
    built = nn.build(weight, nn.SGD(0.1), loss=(root + 1).sum())
    line = rf"test_train_data\.py:{root._node.line.rpartition(':')[2]}"
    with pytest.raises(Error, match=rf"(?s)Operator Sqrt .*first result with a NaN.*{line}"):
        blobnet.train(*built, until=3, data=lambda step: np.float32([1.5 - step]), find_nans=True)
    with pytest.raises(Error, match=r"(?s)an infinity.*gradient of the operator"):
        blobnet.train(*built, until=1, data=np.float32([0]), find_nans=True)


def test_the_search_for_nans_changes_no_result():
    plain, searched = (trained(5, data=BATCHES, find_nans=x)[0]["1.weight"] for x in (False, True))
    np.testing.assert_array_equal(plain, searched)


def test_progress_shows_on_a_terminal_and_nowhere_else():
    script = """
        import time, blobnet, numpy as np
        from blobnet import nn
        w = nn.Parameter(2.0)
        nets = nn.build(w, nn.SGD(0.1), loss=w * 0 + 1.25)
        blobnet.train(*nets, until=5, after_step=lambda step: time.sleep(0.11))
    """
    assert processes.python(script).stderr == ""
    ours, theirs = pty.openpty()
    environment = processes.environment() | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run(processes.command(script, ()), stderr=theirs, env=environment, check=True)
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        shown = b""
        while b"5/5" not in shown or b"loss 1.25" not in shown:
            shown += terminal.read(1 << 16)
    assert b"steps/s" in shown
