import collections
import logging
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet._paddle.proto.paddle_pb2 import CheckpointMeta
from support.serving import PADDLE, refusals_under_damage, small_model
from support.storage import assert_same


def checkpoint_of(pickled, points_to=b"step_1"):
    Path("run").mkdir(exist_ok=True)
    Path("run/ckpt.meta").write_bytes(
        CheckpointMeta(latest_model_dir=points_to).SerializeToString()
    )
    Path("run/step_1.pdparams").write_bytes(pickled)
    ws = blobnet.Workspace()
    blobnet.load_checkpoint("run", ws)
    return dict(ws)


@pytest.mark.parametrize(
    ("name", "progress"),
    [
        ("hub_ckpt", (True, 4, 30, 0.93)),
        ("hub_ckpt_old", (True, 3, 20, -999)),
        ("hub_ckpt_moved", (True, 2, 12, 0.835)),
    ],
)
def test_paddle_hubs_layouts_load_and_say_so(name, progress, caplog):
    ws = blobnet.Workspace()
    with caplog.at_level(logging.INFO, "blobnet"):
        assert blobnet.load_checkpoint(PADDLE / name, ws) == progress
    stored = np.load(PADDLE / f"expected/{name}.npz")
    expected = {key[4:]: stored[key] for key in sorted(stored) if key.startswith("var:")}
    assert_same(dict(sorted(ws.items())), expected)
    assert f"step {progress[2]}" in caplog.text


def test_no_checkpoint_is_a_fresh_start():
    os.mkdir("empty")
    Path("ckpt.meta").touch()
    for folder in ("absent", "empty", "."):
        assert blobnet.load_checkpoint(folder, blobnet.Workspace()) == (False, 1, 0, -999)


@pytest.mark.parametrize("folder", ["absent", PADDLE / "hub_ckpt"])
def test_what_is_no_workspace_is_refused_even_on_a_fresh_start(folder):
    with pytest.raises(blobnet.Error, match="Give a workspace"):
        blobnet.load_checkpoint(folder, None)


@pytest.mark.parametrize("name", ["hub_ckpt", "hub_ckpt_old"])
def test_a_program_chooses_the_variables_and_names_those_missing(name):
    ws, stored = blobnet.Workspace(), np.load(PADDLE / f"expected/{name}.npz")
    program = PADDLE / f"expected/{name}.pdmodel"
    blobnet.load_checkpoint(PADDLE / name, ws, program)
    assert sorted(ws) == ["fc_0.b_0", "fc_0.w_0", "fc_1.b_0", "fc_1.w_0"]
    np.testing.assert_allclose(
        blobnet.Predictor.load(program, ws).predict(stored["in0"])[0], stored["out0"], atol=1e-5
    )
    ws.clear()
    with pytest.raises(blobnet.Error, match=r"lacks the program's .*'conv_0\.w_0'"):
        blobnet.load_checkpoint(PADDLE / name, ws, PADDLE / "legacy_dir/__model__")
    assert not ws


def test_a_run_of_ours_gives_the_same_four_values():
    net, parameters = small_model()
    with blobnet.Checkpointer("run") as run:
        run.save(1, parameters, score=0.5)
        run.save(2, parameters | {"moment": np.ones(1)}, epoch=3, score=0.25)
    ws = blobnet.Workspace()
    assert blobnet.load_checkpoint("run", ws, net) == (True, 3, 2, 0.5)
    assert_same(dict(ws), parameters)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_every_form_of_array_in_a_pickle_loads(protocol):
    w = np.arange(6, dtype="f4").reshape(2, 3)
    arrays = {"fortran": w.T, "empty": np.zeros((0, 2)), "scalar": np.array(True)}
    state = collections.OrderedDict(
        arrays, pair=("name", w), big=w.astype(">f4"), LR_Scheduler={"last": 1}
    )
    assert_same(checkpoint_of(pickle.dumps(state, protocol)), arrays | {"pair": w, "big": w})


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Runs(os.mkdir, ("ran",)), "mkdir', which is no part of an array"),
        (np.array([None]), "not numbers"),
        (Runs(np.ndarray, ((2**40,),)), "damaged"),
        (Runs(bytes, (2**40,)), "damaged"),
    ],
)
def test_a_pickle_runs_nothing_and_claims_no_memory(value, words):
    with pytest.raises(blobnet.Error, match=words):
        checkpoint_of(pickle.dumps({"w": value}, 2))
    assert os.listdir() == ["run"]


def test_the_stored_path_may_be_from_windows_but_never_leads_outside():
    pickled = pickle.dumps({"w": np.ones(1)})
    assert list(checkpoint_of(pickled, rb"C:\old\run\step_1.pdparams")) == ["w"]
    Path("step_2.pdparams").write_bytes(pickled)
    for outside in (b"../step_2", os.path.abspath(b"step_2")):
        with pytest.raises(blobnet.Error, match="no such parameters"):
            checkpoint_of(pickled, outside)


@pytest.mark.parametrize(
    "file",
    [
        "hub_ckpt/ckpt.meta",
        "hub_ckpt/step_30.pdopt",
        "hub_ckpt_moved/step_12.pdparams",
        "hub_ckpt_old/step_20/fc_1.b_0",
    ],
)
def test_damage_is_refused_whole_or_loads(file):
    folder = Path(file).parts[0]
    shutil.copytree(PADDLE / folder, folder)

    def attempt():
        ws = blobnet.Workspace()
        try:
            blobnet.load_checkpoint(folder, ws)
        except blobnet.Error:
            assert not ws
            raise

    assert refusals_under_damage(Path(file), attempt) > 30


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_cannot_multiply_its_bytes_but_may_tie_weights(protocol):
    w = np.ones(1000, "f4")
    assert_same(checkpoint_of(pickle.dumps({"a": w, "b": w}, protocol)), {"a": w, "b": w})
    call = w.__reduce__()
    with pytest.raises(blobnet.Error, match="larger than the file"):
        checkpoint_of(pickle.dumps({str(n): Runs(*call) for n in range(100)}, protocol))


def test_paddle_hub_2s_last_epoch_is_loaded():
    for name, value in [("epoch_9", 9), ("epoch_10", 10), ("best_model", 7)]:
        Path("run", name).mkdir(parents=True)
        Path("run", name, "model.pdparams").write_bytes(pickle.dumps({"w": np.full(1, value)}))
    Path("run/epoch_10/model.pdopt").write_bytes(pickle.dumps({"moment": np.ones(1)}))
    ws = {}
    assert blobnet.load_checkpoint("run", ws) == (True, 10, 0, -999)
    assert_same(ws, {"w": np.full(1, 10), "moment": np.ones(1)})
    assert blobnet.load_checkpoint("run/best_model", ws).found
    assert ws["w"].tolist() == [7]


def test_paddles_uint16_is_bfloat16():
    (w,) = checkpoint_of(pickle.dumps({"w": np.array([0x3F80, 0xC040], "u2")})).values()
    assert (w.dtype.name, w.astype("f4").tolist()) == ("bfloat16", [1, -3])


def test_arrays_in_lists_and_in_shared_dicts_are_not_dropped():
    inner = {"w": np.ones(1)}
    loaded = checkpoint_of(pickle.dumps({"a": inner, "b": inner, "c": [np.ones(1)]}, 5))
    assert list(loaded) == ["a/w", "b/w", "c/0"]


def test_a_split_array_cannot_multiply_one_part():
    part = np.zeros(1 << 20, "u1")
    parts = {f"w@@.{n}": part for n in range(1000)}
    split = {"w": {"OriginShape": (1000 << 20,), "slices": list(parts)}}
    with pytest.raises(blobnet.Error, match="MiB of memory"):
        checkpoint_of(pickle.dumps(parts | {"UnpackBigParamInfor@@": split}))
