"""`train` goes back to a step when it is asked to, and says so when it does not."""

import numpy as np
import pytest

import blobnet


def doubling():
    init, net = blobnet.Net("init"), blobnet.Net("train")
    init.ConstantFill([], "w", shape=[1], value=1.0)
    net.Scale("w", "w", scale=2.0)
    return net, init


def test_a_diverged_run_goes_back_as_its_warning_says():
    ws = blobnet.Workspace()

    def diverge(step):
        if step == 3:
            ws["w"] = np.float32([np.nan])

    with blobnet.Checkpointer("run", keep=2) as run, pytest.warns(match="from_step=2"):
        blobnet.train(*doubling(), until=6, checkpoint=run, workspace=ws, after_step=diverge)
    assert blobnet.train(*doubling(), until=4, checkpoint="run", from_step=2)["w"] == 16
    assert blobnet.train(*doubling(), until=7, checkpoint="run")["w"] == 128


def test_a_step_that_is_not_the_one_expected_is_logged(caplog):
    with blobnet.Checkpointer("run") as run:
        ws = blobnet.train(*doubling(), until=4, checkpoint=run)
        blobnet.train(*doubling(), until=5, checkpoint=run, workspace=ws)
        assert not caplog.text
        blobnet.train(*doubling(), until=3, checkpoint=run)
        assert "and not step 3" in caplog.text
        run.restore(ws, step=2)
        assert blobnet.train(*doubling(), until=6, checkpoint=run, workspace=ws)["w"] == 64
        assert "and not step 2" in caplog.text
        caplog.clear()
        blobnet.train(*doubling(), until=7, checkpoint=run, workspace=ws)
        assert not caplog.text


def test_going_back_needs_a_run_that_has_the_step():
    with pytest.raises(blobnet.Error, match="from_step needs a checkpoint"):
        blobnet.train(*doubling(), until=4, from_step=2)
    with pytest.raises(blobnet.Error, match="has no step 2"):
        blobnet.train(*doubling(), until=4, checkpoint="run", from_step=2)
