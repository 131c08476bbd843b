"""Files that releases wrote. They are never written again, and must always open."""

import collections
import shutil

import ml_dtypes
import numpy as np
import pytest

import blobnet
from support.storage import DATA, assert_same

FILES = DATA / "format_1"
_TIED = np.arange(6, dtype=np.float32).reshape(2, 3)
_NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]

FLAT = {
    **{kind: np.arange(-2, 3).astype(kind) for kind in _NUMBERS},
    "bfloat16": np.arange(3).astype(ml_dtypes.bfloat16),
    "float8": np.arange(3).astype(ml_dtypes.float8_e4m3fn),
    "empty": np.zeros((0, 2), np.float32),
    "odd #% name é": np.array(1.5),
}
NESTED = {
    "model": collections.OrderedDict(w=_TIED, tied=_TIED, ramp=np.arange(2000, dtype=np.float32)),
    "sequences": [1, (2.5, None), [True, "text"], b"bytes"],
    "keys": {1: "int", (2, "a"): "tuple", b"\0": "bytes", None: 1j},
    "counts": collections.Counter(a=2),
    "huge": 2**1100,
    "scalar": np.float16(0.5),
    "words": np.array(["a", "é"]),
    "strings": np.array([b"\0", b""], object),
}
TABLE = np.arange(20.0).reshape(4, 5)


@pytest.mark.parametrize("db_type", ["minidb", "lmdb", "leveldb", "shards"])
@pytest.mark.parametrize(
    ("name", "state"), [("flat", FLAT), ("nested", NESTED), ("compressed", NESTED), ("empty", {})]
)
def test_a_state_opens_whole(name, state, db_type):
    assert blobnet.verify(FILES / f"{name}.{db_type}").has_checksums
    loaded = blobnet.load(FILES / f"{name}.{db_type}")
    assert_same(loaded, state)
    assert "model" not in state or loaded["model"]["w"] is loaded["model"]["tied"]


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
def test_a_db_from_an_object_store_opens_whole(db_type):
    assert_same(blobnet.load(f"file://{FILES}/store/nested.{db_type}"), NESTED)


def test_what_two_ranks_saved_opens_whole_and_by_slices():
    saved = {"shared": NESTED, "rows": TABLE, "columns": TABLE, "own": [{"at": 0}, {"at": 10}]}
    assert_same(blobnet.load(FILES / "two_ranks.shards"), saved)
    part = blobnet.Slice(np.zeros((2, 5)), 1, 4)
    blobnet.load(FILES / "two_ranks.shards", names=["columns"], into={"columns": part})
    assert_same(part.array, TABLE[1:3])


def test_a_run_resumes_with_its_scores_its_reader_and_its_random_stream():
    shutil.copytree(FILES / "training", ".", dirs_exist_ok=True)
    net, init = blobnet.Net.load("train.pbtxt"), blobnet.Net.load("init.pb")
    found = (run := blobnet.Checkpointer("run")).restore()
    assert (run.steps(), run.best, found.score, found.best_score) == ([1, 2], 1, 0.5, 1.0)
    resumed = blobnet.train(net, init, until=4, checkpoint="run")
    assert resumed["row"] == 3
    # The nets give no seed, so only the saved stream draws this.
    assert_same(resumed["total"], np.load("total_at_4.npy"))


def test_a_pack_predicts():
    predictor = blobnet.Predictor.load(FILES / "model.lite")
    assert predictor.predict(np.float32([[1, 1, 1]]))[0].tolist() == [[4, 13]]
    assert predictor.extra_info == {"labels": ["a", "b"]}


def with_traits(torch, jnp, order="qk"):
    model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in order})
    return {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), momentum=0.5),
        "transposed": torch.arange(6.0).reshape(2, 3).T,
        "sparse": torch.eye(2).to_sparse(),
        "packed": torch.tensor([0x21], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "weak": jnp.asarray(0.5),
        "int4": jnp.asarray([-3, 2], jnp.int4),
        "mask": np.array([np.nan, 0]),
    }


def test_a_step_with_traits_opens_whole():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    run, live = blobnet.Checkpointer(DATA / "format_1_traits"), with_traits(torch, jnp, "kq")
    found = run.restore().state
    assert (found["transposed"].stride(), found["weak"].weak_type) == ((1, 3), True)
    assert found["packed"].view(torch.uint8).tolist() == [0x21]
    assert all(repr(found[name]) == repr(live[name]) for name in ("sparse", "int4", "mask"))
    run.restore(live)
    moments = {name: live["optimizer"].state[live["model"][name].weight] for name in "qk"}
    assert {name: x["momentum_buffer"].item() for name, x in moments.items()} == {"q": 1, "k": 2}
