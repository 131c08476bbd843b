"""Paths, times, sets, enums, dataclasses and the like in a state."""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import importlib.resources
import json
import logging
import random
import re
import warnings
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blobnet
from blobnet.db.format import wire
from blobnet.db.records import headers, single
from blobnet.db.state.flat_state import flatten
from support import cli, processes
from support.ranks import on_ranks
from support.storage import DATA, forged, write_records
from support.values import OWN, STANDARD, Attributes, Config, Frozen, Mode, Pair, assert_alike

EVERYTHING = {name: case[0] for name, case in (STANDARD | OWN).items()}


def fresh():
    templates = {name: case[1] for name, case in (STANDARD | OWN).items()}
    # `deepcopy` cannot deal with these two.
    proxy, attributes = templates["mappingproxy"], templates["dict subclass"]
    return copy.deepcopy(templates, {id(proxy): proxy, id(attributes): Attributes(attributes)})


def restored(saved, template, **options):
    blobnet.save("db", {"x": saved})
    return blobnet.load("db", into={"x": template}, **options)["x"]


def forge(tree):
    notes = wire.delimited(headers.NOTES, json.dumps({"tree": [tree]}).encode())
    header = headers.name_field(b"x") + notes + single.serialize("x", b"")[3:]
    write_records("db", [forged(b"x", header)])


class Refusing:
    def state_dict(self):
        return {"is_saved": False}

    def load_state_dict(self, state):
        if state["is_saved"]:
            raise ValueError("no")


@pytest.mark.parametrize("name", STANDARD)
def test_a_standard_value_comes_back_as_itself(name):
    saved = STANDARD[name][0]
    assert_alike(restored(saved, fresh()[name]), saved)
    assert_alike(restored(saved, None), saved)
    assert_alike(blobnet.load("db")["x"], saved)


@pytest.mark.parametrize("name", OWN)
def test_a_users_class_comes_back_through_the_template_and_plain_without_one(name):
    saved, _, plain = OWN[name]
    assert_alike(restored(saved, fresh()[name]), saved)
    assert_alike(blobnet.load("db")["x"], plain)


def test_the_stored_file_of_everyday_values_opens():
    file = DATA / "format_2" / "values.minidb"
    assert blobnet.verify(file).has_checksums
    plain = {name: case[0] for name, case in STANDARD.items()}
    assert_alike(blobnet.load(file), plain | {name: case[2] for name, case in OWN.items()})
    assert_alike(blobnet.load(file, into=fresh()), EVERYTHING)


MUTABLE = ["bytearray", "set", "deque", "defaultdict", "namespace", "simple", "dataclass"]
MUTABLE += ["dict subclass", "user dict", "list subclass", "enum keys", "set of enums"]


def test_what_can_change_is_restored_in_place():
    blobnet.save("db", EVERYTHING)
    held = dict(state := fresh())
    blobnet.load("db", into=state)
    assert [name for name in MUTABLE if state[name] is not held[name]] == []
    assert_alike(state, EVERYTHING)


def test_a_restore_that_fails_late_changes_none_of_them():
    blobnet.save("db", EVERYTHING | {"last": {"is_saved": True}})
    state = fresh() | {"last": Refusing()}
    with pytest.raises(blobnet.Error, match="refused what was saved"):
        blobnet.load("db", into=state)
    del state["last"]
    assert_alike(state, fresh())


def test_values_inside_an_objects_state_reach_it_with_their_classes():
    class Holder:
        def __init__(self, state):
            self.state = state

        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    assert_alike(restored(Holder(EVERYTHING), Holder(first := fresh())).state, EVERYTHING)
    assert_alike(first, fresh())


@pytest.mark.parametrize(
    ("saved", "template", "words"),
    [
        (3, Path(), "is a PosixPath, but a int"),
        (Path(), {1}, "is a set, but a PosixPath"),
        (Config(), collections.deque(), "is a deque, but a Config"),
        (7, Mode.TRAIN, "is a Mode, but a int"),
        (Mode.EVAL, "", "is a str, but a Mode"),
    ],
)
def test_another_kind_of_value_is_a_mismatch(saved, template, words):
    with pytest.raises(blobnet.Error, match=words):
        restored(saved, template)


def test_what_was_once_saved_as_a_plain_value_fits_its_class():
    saved = [2, {"rate": 0.5, "mode": 2}, {"a": 1, "b": 2}, np.ones(1)]
    got = restored(saved, [Mode.TRAIN, Config(), Pair(0, 0), np.zeros(1)])
    assert_alike(got[:3], [Mode.EVAL, Config(0.5, Mode.EVAL), Pair(1, 2)])


def test_another_librarys_time_zone_keeps_its_offset():
    class Zone(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=2)

        def tzname(self, moment):
            return "mine"

    got = restored(moment := datetime(2020, 1, 1, tzinfo=Zone()), None)
    assert (got, got.hour, got.tzname()) == (moment, 0, "mine")


def test_a_time_zone_that_is_unknown_here_keeps_its_offset():
    forge(["as", "datetime", "2020-01-01T00:00:00+02:00", 0, "Mars/Olympus", None])
    with pytest.warns(UserWarning, match="Mars/Olympus"):
        assert blobnet.load("db").utcoffset() == timedelta(hours=2)


def test_other_keys_name_their_blobs_as_they_always_have():
    blobnet.save("db", {(1, np.int64(2)): np.ones(1)})
    with blobnet.open("db") as stored:
        assert list(stored) == [str((1, np.int64(2)))]


def test_keys_that_would_have_one_name_are_refused():
    with pytest.raises(blobnet.Error, match="two of its keys"):
        blobnet.save("db", {"x": {Mode.TRAIN: 0, 1: 0}})


def test_what_a_value_cannot_hold_is_refused_with_its_path():
    state = {"config": Config(rate=len), "set": {object()}, "type": Config}
    with pytest.raises(blobnet.Error) as raised:
        blobnet.save("db", state)
    assert re.findall(r"save state(\S+)", str(raised.value)) == [
        "['config']['rate']",
        "['set']",
        "['type']",
    ]


def test_a_value_that_would_not_load_is_refused():
    with (importlib.resources.files(pytest.importorskip("tzdata")) / "zoneinfo/UTC").open(
        "rb"
    ) as file:
        zone = ZoneInfo.from_file(file, key="/not/a/key")
    with pytest.raises(blobnet.Error, match="this datetime would not load"):
        blobnet.save("db", {"x": datetime(2020, 1, 1, tzinfo=zone)})


@pytest.mark.parametrize(
    "wrap", [Config, lambda x: collections.deque([x]), lambda x: Attributes(a=x)]
)
def test_they_nest_as_deep_as_dicts_do(wrap):
    def nested(depth, value):
        return functools.reduce(lambda inner, _: wrap(inner), range(depth), value)

    assert restored(nested(98, 1), nested(98, 0)) == nested(98, 1)
    with pytest.raises(blobnet.Error, match="more than 100 deep"):
        blobnet.save("db", nested(2000, 1))


# Enums and dataclasses


def test_an_enum_is_found_by_name_when_its_values_have_moved():
    moved = enum.Enum("Mode", "WARM_UP TRAIN EVAL")
    assert restored(Mode.EVAL, moved.TRAIN) is moved.EVAL


def test_an_enum_whose_value_cannot_be_stored_goes_by_its_name():
    loss = enum.Enum("Loss", {"L1": functools.partial(abs), "L2": object()})
    assert restored(loss.L2, loss.L1) is loss.L2
    assert blobnet.load("db") == {"x": "L2"}


@pytest.mark.parametrize("within", [lambda x: x, lambda x: [x], lambda x: {x: 1}, lambda x: {x}])
def test_an_enum_member_that_is_gone_is_named(within):
    renamed = enum.Enum("Mode", "TRAIN EVALUATE")
    with pytest.raises(blobnet.Error, match=r"Mode has no member 'EVAL'\. Did you mean 'EVALUATE'"):
        restored(within(Mode.EVAL), within(renamed.TRAIN))


def test_a_dataclass_whose_fields_changed_is_a_mismatch_unless_strict_is_off():
    changed = dataclasses.make_dataclass("Config", [("rate", float), ("decay", float)])
    template = changed(0.0, 0.25)
    with pytest.raises(blobnet.Error, match=r"(?s)missing.*'decay'.*extra.*'mode'"):
        restored(Config(0.5), template)
    assert template == changed(0.0, 0.25)
    with pytest.warns(UserWarning, match="decay"):
        assert vars(restored(Config(0.5), template, strict=False)) == {"rate": 0.5, "decay": 0.25}
    with pytest.raises(blobnet.Error, match="has the fields 'rate', 'decay', and was saved with"):
        restored([None, Config()], [template])


def test_a_part_of_a_dataclass_needs_an_instance_to_go_into():
    assert restored(Config(0.5, Mode.EVAL), Config(), names=["x/rate"]) == Config(0.5)
    with pytest.raises(blobnet.Error, match="nothing was loaded for its 'mode'"):
        blobnet.load("db", into={"x": None, "other": Config()}, names=["x/rate"])


def test_a_renamed_field_is_found_by_rename():
    changed = dataclasses.make_dataclass("Config", [("speed", float), ("mode", Mode)])
    got = restored(Config(0.5), changed(0.0, Mode.EVAL), rename={"x/rate": "x/speed"})
    assert got == changed(0.5, Mode.TRAIN)


def test_a_frozen_dataclass_is_made_anew_around_the_same_arrays_and_objects():
    @dataclasses.dataclass(frozen=True)
    class Run:
        w: np.ndarray
        stream: random.Random
        inner: Frozen

    old = Run(np.zeros(2), random.Random(0), Frozen())
    new = restored(Run(np.ones(2), random.Random(1), Frozen(5)), old)
    assert (new.w is old.w, new.stream is old.stream, new.inner, old.inner.step) == (
        1,
        1,
        Frozen(5),
        0,
    )
    assert (old.w.tolist(), old.stream.random()) == ([1, 1], random.Random(1).random())
    assert restored(new, new) is new


def test_a_dataclass_keeps_its_other_attributes_and_forgets_what_it_cached():
    @dataclasses.dataclass
    class Tracker:
        size: int
        later: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.size *= 2
            self.best, self.log = 0.0, logging.getLogger("a")

        @functools.cached_property
        def double(self):
            return 2 * self.size

    saved, live = Tracker(5), Tracker(1)
    saved.best, saved.later, saved.seen = 0.5, 7, np.ones(1)
    assert (saved.double, live.double) == (20, 4)
    restored(saved, live)
    assert (live.size, live.best, live.later, live.seen, live.double) == (10, 0.5, 7, [1], 20)
    assert live.log is saved.log


def test_a_dataclass_that_holds_itself_is_refused():
    config = Config()
    config.parent = config
    with pytest.raises(blobnet.Error, match="contains itself"):
        blobnet.save("db", config)


def test_a_dict_subclass_keeps_its_attributes():
    class Recent(collections.OrderedDict):
        def __init__(self, most):
            self.most, self.writes = most, 0

        def __setitem__(self, key, value):
            super().__setitem__(key, value)
            self.writes += 1
            if len(self) > self.most:
                self.popitem(last=False)

    saved = Recent(2)
    saved.update(a=1, b=2, c=3)
    got = restored(saved, Recent(1))
    assert (list(got.items()), got.most, got.writes) == ([("b", 2), ("c", 3)], 2, 3)


def test_a_dict_that_grows_attributes_on_demand_can_be_the_whole_state():
    class Growing(dict):
        def __getattr__(self, name):
            return self.setdefault(name, Growing())

    with blobnet.Checkpointer("run") as run:
        run.save(1, saved := Growing(a=Growing(b=1), w=np.ones(1)))
        run.wait()
        run.restore(live := Growing(a=Growing(), w=np.zeros(1)))
    assert saved == live == {"a": {"b": 1}, "w": 1}


@dataclasses.dataclass
class Search:
    best: Config | None = None
    trials: "list[Pair]" = dataclasses.field(default_factory=list)


def test_a_class_is_known_from_anywhere_in_the_template_or_from_an_annotation():
    saved = Search(Config(0.5, Mode.EVAL), [Pair(1, 2)])
    assert_alike(restored(saved, Search()), saved)
    saved = {"now": Frozen(3), "history": [Frozen(1), Frozen(2)], "best": Frozen(2)}
    assert restored(saved, {"now": Frozen(), "history": [], "best": None}) == saved


def test_a_class_that_the_template_does_not_show_is_warned_of():
    with pytest.warns(RuntimeWarning, match="instances of 'Frozen'.*plain values"):
        assert restored([Frozen(1)], []) == [{"step": 1}]


def test_one_dataclass_in_two_places_takes_two_values():
    got = restored([Config(0.5), Config(0.25), Config(1.0)], [Config()] * 2)
    assert [config.rate for config in got] == [0.5, 0.25, 1.0]


# Metrics


def test_metrics_that_have_gained_a_key_restore_as_they_were_saved():
    saved = {"valid": {"top1": np.float32(0.5)}, "loss": [3.0, 2.0], "last": np.array(1.0)}
    losses = [0.0]
    assert_alike(restored(saved, {"loss": losses}), saved)
    assert losses == [3.0, 2.0]


def test_a_key_that_was_not_saved_goes_with_a_warning_unless_strict_is_off():
    with pytest.warns(RuntimeWarning, match=r"has no state\['x'\]\['new'\].*strict=False"):
        assert restored({"loss": 1.0}, {"loss": 0.0, "new": 0.0}) == {"loss": 1.0}
    with pytest.warns(UserWarning, match="missing"):
        got = restored({"loss": 1.0}, {"loss": 0.0, "new": 0.0}, strict=False)
    assert got == {"loss": 1.0, "new": 0.0}


def test_keys_that_were_not_asked_for_stay():
    got = restored(argparse.Namespace(a=1, b=1), argparse.Namespace(a=0, b=0), names=["x/a"])
    assert got == argparse.Namespace(a=1, b=0)


def test_the_states_own_entries_and_an_objects_must_be_there():
    blobnet.save("db", {"step": 1, "object": {}})
    with pytest.raises(blobnet.Error, match=r"missing: state\['epoch'\]"):
        blobnet.load("db", into={"step": 0, "object": {}, "epoch": 0})
    with pytest.raises(blobnet.Error, match=r"missing: state\['object'\]\['is_saved'\]"):
        blobnet.load("db", into={"step": 0, "object": Refusing()})


@pytest.mark.parametrize("cls", [dict, Attributes, argparse.Namespace])
def test_arrays_and_objects_that_are_missing_or_extra_remain_errors(cls):
    with pytest.raises(blobnet.Error, match=r"extra: state\['x'\]\['w'\]"):
        restored(cls(a=1, w=np.ones(2)), cls(a=0))
    for value in (np.ones(2), random.Random()):
        with pytest.raises(blobnet.Error, match=r"missing: state\['x'\]\['w'\]"):
            restored(cls(a=1), cls(a=0, w=value))


def test_a_defaultdict_makes_its_new_entries_with_the_templates_factory():
    def tallies():
        return collections.defaultdict(lambda: collections.defaultdict(lambda: Config(0.0)))

    saved, live = tallies(), tallies()
    saved["train"]["loss"].rate = 2.0
    live["looked at"]
    restored(saved, live)
    assert (live, live["train"]["other"]) == ({"train": live["train"]}, Config(0.0))
    assert live["train"]["loss"] == Config(2.0)
    streams = collections.defaultdict(random.Random, a=random.Random(1))
    got = restored(streams, collections.defaultdict(random.Random))
    assert got["a"].random() == random.Random(1).random()


def test_a_deque_of_arrays_is_as_long_as_it_was_but_one_of_objects_must_agree():
    got = restored(collections.deque([np.ones(1)] * 3, 4), collections.deque([np.zeros(1)], 4))
    assert_alike(got, collections.deque([np.ones(1)] * 3, 4))
    with pytest.raises(blobnet.Error, match=r"extra: state\['x'\]\[1\]"):
        restored(collections.deque([random.Random()] * 2), collections.deque([random.Random()]))


# Other readers


def test_entries_of_everyday_containers_have_names():
    queue = collections.deque([np.ones(1), np.zeros(1)], 3)
    state = {"args": argparse.Namespace(a=1, b=2), "by": {Path("p"): Config(queue)}}
    blobnet.save("db", state | {"mode": {Mode.EVAL: np.ones(1)}})
    with blobnet.open("db") as stored:
        assert list(stored) == ["by/p/rate/0", "by/p/rate/1", "mode/2"]
    assert blobnet.load("db", names=["args/a"]) == {"args": argparse.Namespace(a=1)}
    assert_alike(blobnet.load("db", names=["by/p/rate"]), {"by": {Path("p"): {"rate": queue}}})
    assert blobnet.load("db", names=["args"], rename={"args": "old"}) == {"old": state["args"]}


def test_a_workspace_takes_them_as_blobs_that_it_can_save():
    blobnet.save("db", {"args": argparse.Namespace(out=Path("a"), mode=Mode.EVAL)})
    blobnet.save("again", blobnet.load("db", into=blobnet.Workspace()))
    assert blobnet.load("again") == {"args/out": b"a", "args/mode": 2}


def test_the_command_lists_compares_and_converts_them():
    blobnet.save("db", EVERYTHING)
    scalars = cli.report("ls", "db")["scalars"]
    assert [scalars[name] for name in ("path", "set", "range", "dataclass/rate")] == [
        "data/é",
        [1, 2, 3],
        str(EVERYTHING["range"]),
        0.5,
    ]
    assert "PosixPath('data/é')" in cli.run("ls", "db").stdout
    assert "fold=1" in cli.run("show", "db", "fold").stdout
    cli.run("convert", "db", "copy.lmdb")
    cli.run("diff", "db", "copy.lmdb")
    assert_alike(blobnet.load("copy.lmdb", into=fresh()), EVERYTHING)
    cli.run("convert", "db", "arrays.npz", "--partial")
    assert "simple/w" in np.load("arrays.npz")
    other = {"set": {1}, "fold": EVERYTHING["fold"].replace(fold=0), "enum": Mode.TRAIN}
    blobnet.save("other", EVERYTHING | other)
    changes = cli.report("diff", "db", "other", status=1)["changed"]
    assert {change["name"] for change in changes} == {*other}
    assert "{1, 2, 3} -> {1}" in cli.run("diff", "db", "other", status=1).stdout


def test_ranks_agree_on_sets_and_disagree_on_values():
    script = """
        import argparse, collections, pathlib
        words = [f"word {n}" for n in range(50)]
        words = words[::-1] if rank else words
        def state(at):
            own = argparse.Namespace(at=blobnet.PerRank({at}))
            return {"set": set(words), "by": {frozenset(words[:50]): np.ones(1)}, "own": own}
        blobnet.save("db", state(rank), db_type="shards")
        got = blobnet.load("db", into=state(-1))
        tell([hash("a"), got["set"] == set(words), list(got["own"].at.value)])
        for value in (pathlib.Path(str(rank)), {rank}, collections.deque([], rank)):
            tell(failure_of(blobnet.save, "db", {"x": value}, db_type="shards"))
    """
    first, second = on_ranks(2, script)
    assert first[0][0] != second[0][0]
    assert [first[0][1:], second[0][1:]] == [[True, [0]], [True, [1]]]
    assert all("the ranks disagree about state['x']" in told for told in first[1:] + second[1:])


# Files that cannot be trusted


@pytest.mark.parametrize("node", [["hologram", 1], ["as", "hologram", 1], ["as", "numpy.new", 1]])
def test_an_unknown_kind_is_from_a_newer_blobnet_and_not_damage(node):
    forge(["dict", "new", node, "old", 1])
    for read in (blobnet.load, blobnet.verify):
        with pytest.raises(blobnet.Error, match="a newer blobnet wrote it") as raised:
            read("db")
        assert not isinstance(raised.value, blobnet.CorruptDBError)
    assert blobnet.load("db", names=["old"]) == {"old": 1}


@pytest.mark.parametrize(
    "node",
    [
        ["as"],
        ["as", "Path", 1],
        ["as", "bytearray", 2**60],
        ["as", "Decimal", "many"],
        ["as", "Fraction", ["tuple", 1, 0]],
        ["as", "Fraction", ["tuple", ["int", "f" * 300_000], 3]],
        ["as", "datetime", "2020-01-01", 0, "../../etc/passwd", None],
        ["as", "deque", ["list"], -1],
        ["as", "defaultdict", ["dict"], "eval"],
        ["as", "set", ["tuple", ["list"]]],
        ["as", "numpy.dtype", "(9999999999,)f8"],
        ["as", "dataclass", ["dict"], "Config", 5],
        ["as", "enum", 1],
        ["dict", ["as", "deque", ["list"], None], 1],
    ],
    ids=lambda node: str(node)[:50],
)
def test_a_forged_value_is_damage(node):
    forge(node)
    for read in (blobnet.load, blobnet.verify, functools.partial(blobnet.load, into=Config())):
        with pytest.raises(blobnet.CorruptDBError):
            read("db")


def test_a_file_cannot_replace_a_method_or_a_class():
    entries = ["dict", "rate", 1.0, "mode", None, "__class__", 1, "__eq__", 1]
    forge(["as", "dataclass", entries, "Config", ["tuple", "rate", "mode"]])
    assert vars(blobnet.load("db", into=Config())) == {"rate": 1.0, "mode": None}


def test_nothing_is_imported_because_a_file_names_it():
    size, config = ["as", "torch.Size", ["tuple", 2]], ["dict", "a", "${b}"]
    nodes = [size, ["as", "jax.type", "bfloat16"], ["as", "omegaconf.DictConfig", config, ["dict"]]]
    forge(["list", *nodes, ["as", "enum", 1, "this.s", "A"], ["as", "type", "this.s"]])
    script = """
        import blobnet, sys
        assert blobnet.load("db") == [(2,), "bfloat16", {"a": "${b}"}, 1, "this.s"]
        assert not {"torch", "jax", "omegaconf", "this"} & sys.modules.keys()
    """
    processes.python(script)


def places_in(node):
    for n, child in enumerate(node):
        yield node, n
        if isinstance(child, list):
            yield from places_in(child)


@functools.cache
def stored_nodes():
    tree = flatten(EVERYTHING, "db").notes["tree"][0]
    return {n: json.dumps(x) for n, x in zip(tree[1::2], tree[2::2], strict=True)}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_changed_node_loads_or_raises_our_own_error(data):
    nodes = {name: json.loads(text) for name, text in stored_nodes().items()}
    name = data.draw(st.sampled_from(list(nodes)))
    others = [node[n] for node, n in places_in(list(nodes.values()))]
    node, n = data.draw(st.sampled_from(list(places_in(nodes[name]))))
    node[n : n + 1] = copy.deepcopy(data.draw(st.lists(st.sampled_from(others), max_size=2)))
    forge(["dict", "x", nodes[name]])
    for template in (None, {"x": None}, {"x": fresh()[name]}, {"x": None, "classes": fresh()}):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(blobnet.Error):
            blobnet.load("db", into=template, strict=False)
