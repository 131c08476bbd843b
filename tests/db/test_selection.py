"""`names=`, `rename=`, and what is said of a state that does not fit."""

import ast
import re

import numpy as np
import pytest

import blobnet


def filled(names, value):
    return {name: np.full(2, float(value)) for name in names}


def ones_in(state):
    return [name for name, array in state.items() if array.all()]


LAYERS = ["encoder.0.w", "encoder.1.w", "encoder.10.w", "head.w", "head2.w"]


@pytest.fixture
def flat(db_type):
    blobnet.save("db", filled(LAYERS, 1), db_type=db_type)
    return "db"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["encoder"], LAYERS[:3]),
        (["encoder.1"], ["encoder.1.w"]),
        (["head*"], LAYERS[3:]),
        (["*.0.*", "head."], ["encoder.0.w", "head.w"]),
    ],
)
def test_a_name_may_be_a_prefix_or_a_glob(flat, names, expected):
    assert list(blobnet.load(flat, names=names)) == expected
    assert ones_in(blobnet.load(flat, names=names, into=filled(LAYERS, 0))) == expected


def test_an_empty_key_does_not_get_in_the_way_of_names():
    blobnet.save("db", {"": 1, "a": {"b": 2}})
    assert blobnet.load("db", names=["a"]) == {"a": {"b": 2}}
    assert blobnet.load("db", names=[""]) == {"": 1}


def test_items_that_are_named_one_by_one_come_by_position():
    blobnet.save("db", {"list": [5, 6]})
    assert blobnet.load("db", names=["list/0", "list/1"]) == {"list": {0: 5, 1: 6}}
    assert blobnet.load("db", names=["list"]) == {"list": [5, 6]}


def test_what_a_glob_asks_for_inside_an_absent_entry_is_missed():
    blobnet.save("db", {"model": filled(LAYERS, 1)})
    state = {"model": filled(LAYERS, 0), "average": filled(LAYERS, 0), "step": 0}
    with pytest.raises(blobnet.Error, match=r"missing: state\['average'\] is not in the db\nNo"):
        blobnet.load("db", into=state, names=["*/encoder.*"])


def test_a_prefix_stops_at_a_separator_if_it_can(flat):
    state = blobnet.load(flat, into=filled(LAYERS, 0), rename={"head": None, "encoder.1": None})
    assert ones_in(state) == ["encoder.0.w", "encoder.10.w", "head2.w"]
    assert "coder.0.w" in blobnet.load(flat, rename={"en": ""})


@pytest.mark.parametrize("prefix", ["encoder", "encoder."])
def test_a_prefix_that_is_taken_off_leaves_no_separator(flat, prefix):
    loaded = blobnet.load(flat, names=["encoder"], rename={prefix: ""})
    assert list(loaded) == ["0.w", "1.w", "10.w"]


def test_a_prefix_at_the_top_leaves_inner_keys_of_that_name_alone():
    blobnet.save("db", {"epoch": 3, "loader": {"epoch": 3}})
    state = {"epoch": 0, "loader": {"epoch": 0}}
    blobnet.load("db", into=state, rename={"epoch": None})
    assert state == {"epoch": 0, "loader": {"epoch": 3}}


@pytest.mark.parametrize(
    "rename", [{"b": None}, {"b/": None}, lambda name: None if name[0] == "b" else name]
)
def test_a_whole_entry_can_be_left_out(rename):
    blobnet.save("db", {"a": 1, "b": {"x": 1, "y": 1}})
    state = blobnet.load("db", into={"a": 0, "b": {"x": 0}}, rename=rename)
    assert state == {"a": 1, "b": {"x": 0}}


def test_a_new_head_need_not_be_in_the_db(flat):
    state = filled([*LAYERS, "classifier.w"], 0)
    assert ones_in(blobnet.load(flat, into=state, rename={"classifier.": None})) == LAYERS


def test_what_takes_the_place_of_a_dropped_entry_must_fill_it(flat):
    state = filled([*LAYERS[:4], "head.b"], 0)
    with pytest.raises(blobnet.Error, match=r"missing: state\['head\.b'\]"):
        blobnet.load(flat, into=state, rename={"head.": None, "head2.": "head."})


def test_a_misspelt_prefix_to_leave_out_is_told_of(flat):
    with pytest.warns(UserWarning, match="no 'haed.' for rename to leave out"):
        blobnet.load(flat, into=filled(LAYERS, 0), rename={"haed.": None})


def test_a_function_that_returns_nothing_is_refused(flat):
    with pytest.raises(blobnet.Error, match="rename leaves out all"):
        blobnet.load(flat, into=filled(LAYERS, 0), rename=lambda name: None)


def test_a_function_that_fails_is_no_damage():
    with blobnet.Checkpointer("run") as run:
        run.save(1, {"a": 1})
        run.save(2, {"a": 2})
        with pytest.raises(blobnet.Error, match="rename failed on 'a'") as caught:
            run.restore(rename={}.__getitem__)
    assert not isinstance(caught.value, blobnet.CorruptDBError)
    assert isinstance(caught.value.__cause__, KeyError)


def net(*, layers=3):
    nn = pytest.importorskip("torch.nn")
    blocks = (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)) for _ in range(layers))
    return nn.ModuleDict({"encoder": nn.Sequential(*blocks), "head": nn.Linear(2, 2)})


def inside(module, *names):
    for name in reversed(names):
        module = pytest.importorskip("torch.nn").ModuleDict({name: module})
    return module


def weights_of(module):
    return [parameter.tolist() for parameter in module.parameters()]


WRAPPERS = [(), ("module",), ("_orig_mod",), ("_orig_mod", "module")]


@pytest.mark.parametrize("saved_in", WRAPPERS)
@pytest.mark.parametrize("live_in", WRAPPERS)
def test_wrappers_do_not_matter_to_names(saved_in, live_in):
    saved, live = net(), net()
    head = weights_of(live["head"])
    with blobnet.Checkpointer("run") as run:
        run.save(1, {"model": inside(saved, *saved_in), "epoch": 1})
        run.restore({"model": inside(live, *live_in)}, names=["model/encoder"])
        assert weights_of(live) == weights_of(saved["encoder"]) + head
        with pytest.raises(blobnet.Error, match=r"missing: .*encoder\.3\.0\.weight"):
            run.restore({"model": inside(net(layers=4), *live_in)}, names=["model/encoder"])


def with_a_backbone(module):
    wrapped = inside(module["encoder"], "backbone", "encoder")
    wrapped["head"] = module["head"]
    return wrapped


@pytest.mark.parametrize(
    ("stored", "template"),
    [
        (lambda m: m, lambda m: inside(m, "module", "backbone")),
        (lambda m: inside(m, "_orig_mod", "backbone"), lambda m: m),
        (lambda m: m, with_a_backbone),
        (lambda m: m, lambda m: {"model": m}),
        (lambda m: {"model": m, "epoch": 1}, lambda m: m),
        (lambda m: {"model": m, "epoch": 1}, lambda m: {"net": m, "epoch": 0}),
        (lambda m: {"state_dict": inside(m, "model"), "epoch": 1}, lambda m: {"model": m}),
    ],
)
def test_the_suggested_rename_works(stored, template):
    saved, live = net(), net()
    blobnet.save("db", stored(saved))
    with pytest.raises(blobnet.Error, match="differ by a prefix") as caught:
        blobnet.load("db", into=template(live))
    advice = re.findall(r"(rename|names)=([{\[].*?[}\]])", str(caught.value))
    blobnet.load("db", into=template(live), **{k: ast.literal_eval(v) for k, v in advice})
    assert weights_of(live) == weights_of(saved)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (lambda: net(layers=2), "more layers"),
        (lambda: net(layers=20), "fewer layers"),
        (lambda: net(layers=9).half(), "saved in float32"),
    ],
)
def test_a_long_list_is_summed_up_by_its_cause(template, cause):
    blobnet.save("db", net(layers=9))
    with pytest.raises(blobnet.Error) as caught:
        blobnet.load("db", into=template())
    lines = str(caught.value).splitlines()
    assert cause in lines[0]
    assert len(lines) < 10


def test_a_model_on_the_meta_device_is_not_said_to_be_of_another_size():
    blobnet.save("db", net(layers=9))
    with pytest.raises(blobnet.Error, match=r"fit the state:\n.*meta device"):
        blobnet.load("db", into=net(layers=9).to("meta"))


def test_names_that_a_model_calls_obsolete_block_neither_a_wrapper_nor_the_advice():
    saved, live = net(), net()
    live._keys_to_ignore_on_load_unexpected = [r"\.mask"]
    blobnet.save("db", saved.state_dict() | {"encoder.0.mask": np.ones(1)})
    blobnet.load("db", into=inside(live, "module"))
    assert weights_of(live) == weights_of(saved)

    blobnet.save("db", blobnet.load("db", rename={"": "base."}))
    with pytest.raises(blobnet.Error, match=r"rename=\{'base\.': ''\}\."):
        blobnet.load("db", into=live)
