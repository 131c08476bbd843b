"""A run that stores only changed rows, against a model that keeps a full copy of every step."""

import copy
import tempfile
import uuid

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import blobnet
from blobnet.db import drivers
from blobnet.db.shards import part_plan, reuse
from support.storage import assert_same
from support.tables import reusing

pytestmark = pytest.mark.slow

NAMES = st.sampled_from(["a", "b", "c"])
SHAPES = st.sampled_from([(6000,), (6000, 1), (1500, 4), (2000, 3), (10, 60, 10), (2, 3000), (9,)])


class Training(RuleBasedStateMachine):
    def __init__(self, new_location):
        super().__init__()
        self.location, self.run, self.saved = new_location(), None, {}
        self.random = np.random.default_rng(0)

    @initialize(shapes=st.tuples(SHAPES, SHAPES, SHAPES))
    def start(self, shapes):
        self.state = {name: self.fresh(shape) for name, shape in zip("abc", shapes, strict=True)}
        self.step = 0
        self.restart(background=False, compress=False)
        self.save()

    def fresh(self, shape, dtype="u4"):
        return self.random.integers(0, 200, shape).astype(dtype)

    def save(self, steps_on=1):
        self.step += steps_on
        self.run.save(self.step, self.state)
        kept = {step: state for step, state in self.saved.items() if step < self.step}
        self.saved = kept | {self.step: copy.deepcopy(self.state)}

    @rule(
        share=st.sampled_from([0, 0.002, 0.03, 0.2, 1]),
        steps=st.integers(1, 5),
        names=st.sets(NAMES),
    )
    def train(self, share, steps, names):
        for _ in range(steps):
            for array in map(self.state.get, sorted(names or "abc")):
                rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
                # Twice undoes it, so that rows also go back to what an older part holds.
                rows[self.random.random(len(rows)) < share, -1] ^= 1
            self.save()

    @rule(name=NAMES)
    def save_the_same_step_again(self, name):
        self.state[name].flat[0] ^= 1
        self.save(steps_on=0)

    @rule(name=NAMES, shape=SHAPES, dtype=st.sampled_from(["u4", "i4", "u1", "i8"]))
    def reshape(self, name, shape, dtype):
        self.state[name] = np.resize(self.state[name], shape).astype(dtype)

    @rule(name=NAMES, rows=st.integers(1, 40))
    def grow(self, name, rows):
        old = self.state[name]
        self.state[name] = np.concatenate([old, self.fresh(old[:rows].shape, old.dtype)])[:8000]

    @rule(background=st.booleans(), compress=st.booleans())
    def restart(self, background, compress):
        self.teardown()
        self.run = reusing(self.location, background=background, compress=compress)
        if found := self.run.restore():
            self.state, self.step = found.state, found.step

    @rule(data=st.data())
    def roll_back(self, data):
        self.step = data.draw(st.sampled_from(sorted(self.saved)))
        self.state = self.run.restore(step=self.step).state
        self.train(0.03, 1, "a")

    @precondition(lambda self: len(self.saved) > 1)
    @rule(data=st.data())
    def delete(self, data):
        self.run.wait()
        del self.saved[step := data.draw(st.sampled_from(sorted(self.saved)))]
        drivers.at(self.location, "shards").delete(f"{self.location}/step_{step:08}.shards")

    @invariant()
    def the_newest_steps_are_exact(self):
        self.check(sorted(self.saved)[-2:])

    def check(self, steps):
        assert self.run.steps() == sorted(self.saved)
        for step in steps:
            assert_same(blobnet.load(f"{self.location}/step_{step:08}.shards"), self.saved[step])

    def teardown(self):
        if self.run is not None:
            self.check(self.saved)
            self.run.close()


@pytest.mark.parametrize(
    "new_location",
    [lambda: tempfile.mkdtemp(dir="."), lambda: f"memory://reuse/{uuid.uuid4().hex}"],
    ids=["disk", "store"],
)
def test_every_step_restores_exactly(new_location, monkeypatch):
    monkeypatch.setattr(part_plan, "SMALLEST_CUT", 10_000)
    monkeypatch.setattr(reuse, "_MOST_LAYERS", 3)
    run_state_machine_as_test(
        lambda: Training(new_location), settings=settings(max_examples=12, stateful_step_count=15)
    )
