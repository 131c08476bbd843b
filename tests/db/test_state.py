import collections
import copy
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import blobnet
from support.storage import assert_same, records_of

TEXT = st.text(st.characters(exclude_categories=()), max_size=4) | st.sampled_from(
    ["a", "a/b", "b", "0", "a~1"]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | TEXT
    | st.binary()
)
KEYS = TEXT | st.integers(0, 2) | st.none() | st.binary(max_size=2) | st.tuples(TEXT, st.booleans())
ARRAYS = arrays.arrays(
    st.sampled_from(["f2", "f4", "i8", "?", "c8", "S3", "U2"]),
    arrays.array_shapes(min_dims=0, min_side=0),
)
STATES = st.recursive(
    SCALARS | ARRAYS | arrays.from_dtype(np.dtype("f4")),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=4)
        | st.dictionaries(KEYS, inner, max_size=2).map(collections.OrderedDict)
        | st.dictionaries(KEYS, st.integers(), max_size=2).map(collections.Counter)
    ),
)


@given(st.dictionaries(KEYS, STATES), st.sampled_from(["minidb", "lmdb", "shards"]))
def test_any_state_keeps_its_types_keys_and_order(state, db_type):
    blobnet.save("db", state, db_type)
    assert_same(blobnet.load("db"), state)
    assert_same(blobnet.load("db", into=copy.deepcopy(state)), state)


def test_rare_values_survive():
    annotated = collections.OrderedDict(w=np.ones(1))
    annotated._metadata = collections.OrderedDict({"": {"version": 2}})
    state = {
        "huge": -(10**5000),
        "long": bytes(range(256)) * 20_000,
        "objects": np.array([["é", ""]], object),
        "strings": np.array([b"\0", b""], object),
        "annotated": annotated,
    }
    blobnet.save("db", state)
    loaded = blobnet.load("db")
    assert loaded.pop("huge") == state.pop("huge")
    assert_same(loaded, state)
    assert_same(loaded["annotated"]._metadata, annotated._metadata)


def test_only_arrays_and_bytes_take_records():
    blobnet.save("db", {"model": {"w": np.ones(2)}, "step": 3})
    assert [key for key, _ in records_of("db")] == [b"model/w#%0"]
    blobnet.save("db", {})
    assert (len(records_of("db")), blobnet.load("db")) == (1, {})


def nested(depth):
    state = 1
    for _ in range(depth):
        state = [state]
    return state


def cycle():
    state = {}
    state["again"] = state
    return state


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "['a'][0] to db: a object"),
        (len, "builtin_function_or_method"),
        (np.ma.array([1]), "MaskedArray"),
        (random.SystemRandom(), "SystemRandom"),
        (np.array([None]), "objects"),
        (np.zeros(1, "datetime64[s]"), "datetime64"),
        ({object(): 1}, "a key cannot be a object"),
        (cycle(), "['a'][0]['again'] to db: it contains itself"),
        (nested(100_000), "more than 100 deep"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_anything_else_is_refused_with_its_path_before_writing(value, words):
    with pytest.raises(blobnet.Error, match=re.escape(words)):
        blobnet.save("db", {"a": [value]})
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("size", [3, 5 << 20])
def test_bytes_of_any_length_reach_a_workspace_as_bytes(size):
    blobnet.save("db", {"a": {"text": b"x" * size}})
    found = blobnet.load("db", into=blobnet.Workspace())["a/text"]
    assert (type(found), len(found)) == (bytes, size)


def test_the_deepest_state_allowed_loads():
    blobnet.save("db", nested(100))
    assert blobnet.load("db") == blobnet.load("db", into=nested(100)) == nested(100)


def test_tied_arrays_are_stored_once_and_stay_tied(db_type):
    tied = np.ones(3)
    blobnet.save("db", {"in": tied, "out": tied}, db_type)
    assert len(records_of("db")) == 1
    loaded = blobnet.load("db")
    assert loaded["in"] is loaded["out"]
    assert_same(blobnet.load("db", names=["out"]), {"out": tied})
    workspace = blobnet.load("db", into=blobnet.Workspace())
    assert not np.shares_memory(workspace.view("in"), workspace.view("out"))


def test_one_array_in_two_places_of_a_template_takes_two_values():
    blobnet.save("db", {"m": np.ones(2), "v": np.full(2, 2.0)})
    zeros = np.zeros(2)
    assert_same(blobnet.load("db", into={"m": zeros, "v": zeros}), blobnet.load("db"))


STATE = {
    "model": {"w": np.ones((2, 3)), "b": np.ones(2)},
    "layers": [np.ones(1), np.zeros(1)],
    "step": 7,
}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["step"], {"step": 7}),
        (["model"], {"model": STATE["model"]}),
        (["model/b", ("layers", 1)], {"model": {"b": np.ones(2)}, "layers": {1: np.zeros(1)}}),
        ([], {}),
    ],
)
def test_names_choose_entries_at_any_depth(db_type, names, expected):
    blobnet.save("db", STATE, db_type)
    assert_same(blobnet.load("db", names=names), expected)


@pytest.mark.parametrize("state", [STATE, {"model/w": np.ones(1)}])
def test_an_absent_name_gets_a_suggestion(state):
    blobnet.save("db", state)
    with pytest.raises(blobnet.Error, match="Did you mean 'model/w'"):
        blobnet.load("db", names=["modle/w"])


def test_into_fills_the_callers_own_arrays_and_containers():
    blobnet.save("db", STATE | {"losses": [0.5, 0.4], "best": 0.4, "pair": (np.ones(1), 2)})
    w, losses = np.zeros((2, 3)), [9.0]
    layers = [np.zeros(1), np.ones(1)]
    state = {
        "model": {"w": w, "b": np.zeros(2)},
        "layers": layers,
        "step": 0,
        "losses": losses,
        "best": None,
        "pair": (np.zeros(1), 0),
    }
    assert blobnet.load("db", into=state) is state
    assert_same(state, blobnet.load("db"))
    assert state["model"]["w"] is w
    assert losses == [0.5, 0.4]


def misfit():
    return {
        "model": {"w": np.zeros((3, 2)), "b": np.zeros(2), "new": np.zeros(1)},
        "layers": [np.zeros(1, "f4"), np.ones(1)],
    }


def test_every_misfit_is_listed_in_one_error_and_nothing_changes():
    blobnet.save("db", STATE)
    state = misfit()
    with pytest.raises(blobnet.Error) as raised:
        blobnet.load("db", into=state)
    assert str(raised.value).splitlines()[1:-1] == [
        "  mismatched: state['model']['w'] is float64[3, 2], but float64[2, 3] in the db",
        "  missing: state['model']['new'] is not in the db",
        "  mismatched: state['layers'][0] is float32[1], but float64[1] in the db",
        "  extra: state['step'] is only in the db",
    ]
    assert_same(state, misfit())


def test_without_strict_what_fits_is_loaded_and_the_rest_reported():
    blobnet.save("db", STATE)
    with pytest.warns(UserWarning, match=r"(?s)mismatched.*missing.*extra"):
        state = blobnet.load("db", into=misfit(), strict=False)
    assert state["model"]["b"].all()
    assert not state["model"]["w"].any()


def test_names_and_into_fill_a_part():
    blobnet.save("db", STATE)
    state = blobnet.load("db", names=["model/b", "layers/1"], into=misfit())
    assert (state["model"]["b"].all(), state["layers"][1][0]) == (True, 0)


def test_a_workspace_takes_a_nested_state_by_its_paths():
    blobnet.save("db", STATE)
    workspace = blobnet.load("db", into=blobnet.Workspace({"other": b"kept"}))
    assert list(workspace) == ["other", "model/w", "model/b", "layers/0", "layers/1", "step"]


@pytest.mark.parametrize(
    "make",
    [
        random.Random,
        lambda seed: random.seed(seed) or random,
        np.random.default_rng,
        np.random.RandomState,
        lambda seed: np.random.Generator(np.random.Philox(seed)),
        lambda seed: np.random.seed(seed) or np.random,
    ],
)
def test_random_generators_are_restored_in_place(make):
    generator = make(1)
    generator.random()
    blobnet.save("db", {"random": generator})
    expected = generator.random()
    other = make(2)
    blobnet.load("db", into={"random": other})
    assert other.random() == expected


def test_an_object_that_refuses_its_state_leaves_all_unchanged():
    blobnet.save("db", {"w": np.ones(1), "random": random.Random(1), "data": blobnet.batches(9, 2)})
    state = {"w": np.zeros(1), "random": random.Random(2), "data": blobnet.batches(8, 2)}
    with pytest.raises(blobnet.Error, match=r"\['data'\] refused.*9 items"):
        blobnet.load("db", into=state)
    assert (state["w"][0], state["random"].random()) == (0, random.Random(2).random())


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_batches_cover_each_epoch_in_a_new_order(drop_last, sizes):
    batches = blobnet.batches(10, 4, drop_last=drop_last)
    first, second = ([next(batches) for _ in sizes] for _ in range(2))
    assert list(map(len, first)) == sizes
    assert len(set(np.concatenate(first))) == sum(sizes)
    assert np.concatenate(first).tolist() != np.concatenate(second).tolist()
    assert batches.epoch == 2


def test_batches_resume_in_mid_epoch():
    batches = blobnet.batches(10, 3, seed=5)
    for _ in range(6):
        next(batches)
    blobnet.save("db", {"data": batches})
    resumed = blobnet.load("db", into={"data": blobnet.batches(10, 3)})["data"]
    assert all(np.array_equal(next(batches), next(resumed)) for _ in range(9))


def test_a_flat_states_entry_can_be_named_by_its_path_and_bad_names_are_refused():
    blobnet.save("db", {"w": np.ones(1), "b": np.ones(1)})
    assert list(blobnet.load("db", names=[("w",)])) == ["w"]
    for names in (3, [["w"]]):
        with pytest.raises(blobnet.Error, match="names must be"):
            blobnet.load("db", names=names)


def test_two_entries_never_load_as_one_blob():
    blobnet.save("db", {"a/b": np.ones(1), "a": {"b": np.zeros(1)}})
    with pytest.raises(blobnet.Error, match="both be blob 'a/b'"):
        blobnet.load("db", into=(workspace := blobnet.Workspace()))
    assert not workspace


@pytest.mark.parametrize("bad", [{"size": 10.5}, {"size": np.arange(4)}, {"seed": None}])
def test_batches_take_only_whole_numbers(bad):
    with pytest.raises(blobnet.Error, match=f"{next(iter(bad))} must be a whole number"):
        blobnet.batches(**{"size": 10, "batch_size": 2} | bad)
