"""A run, against a model that knows each step's true line."""

import math
import os
import tempfile
import warnings

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from blobnet import Checkpointer

pytestmark = pytest.mark.slow


class Training(RuleBasedStateMachine):
    """`history` is every step of the line that training is on, with its score and soundness."""

    @initialize(every=st.integers(1, 3), keep=st.integers(1, 3), keep_best=st.integers(0, 1))
    def start(self, every, keep, keep_best):
        self.every, self.keep, self.keep_best = every, keep, keep_best
        self.folder = tempfile.mkdtemp(dir=".")
        self.saved, self.abandoned, self.made = {}, 0, 0
        self.run = None
        self.open()

    def open(self):
        if self.run is not None:
            self.run.close()
        options = {"every": self.every, "keep": self.keep, "keep_best": self.keep_best}
        self.run = Checkpointer(self.folder, **options)
        self.state = {"w": np.zeros(1), "mask": np.array([np.nan, -np.inf])}
        self.history, self.is_fresh = [], True

    def teardown(self):
        if getattr(self, "run", None) is not None:
            self.run.close()

    def leave_old_line(self):
        left = [n for n, past in self.saved.items() if past != self.history[:n]]
        self.abandoned += len(left)
        for number in left:
            del self.saved[number]

    @rule(score=st.sampled_from([None, 0.1, 0.5, 0.9, math.nan]), diverges=st.integers(0, 7))
    def train(self, score, diverges):
        # A fresh start that saves the newest step again is taken to replace it.
        if self.is_fresh and not self.history and list(self.saved) == [1]:
            return
        self.made += 1
        scores = [s for _, s, _ in self.history if s is not None and not math.isnan(s)]
        has_sound_step = any(self.is_sound(n) for n in self.own_steps())
        w = self.state["w"]
        w[0] = math.nan if math.isnan(w[0]) or (diverges == 7 and has_sound_step) else self.made
        self.history.append((self.made, score, not math.isnan(w[0])))
        step = len(self.history)
        is_best = score is not None and score > max(scores, default=0)
        is_due = step % self.every == 0 or bool(self.keep_best and is_best)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            assert self.run.save(step, self.state, score=score) == is_due
            self.run.wait()
        if is_due or not self.is_fresh:
            self.leave_old_line()
        if is_due:
            self.saved[step], self.is_fresh = list(self.history), False
            self.prune()

    def own_steps(self):
        return [n for n, past in self.saved.items() if past == self.history[:n]]

    def is_sound(self, number):
        _, score, is_finite = self.saved[number][-1]
        return is_finite and not math.isnan(score or 0)

    def best_of(self, numbers):
        scored = [(-s, n) for n in numbers if (s := self.saved[n][-1][1]) and not math.isnan(s)]
        return min(scored)[1] if scored else None

    def prune(self):
        sound = sorted(filter(self.is_sound, self.saved))
        kept = {*sorted(self.saved)[-self.keep :], *sound[-1:]}
        if self.keep_best:
            kept |= {self.best_of(self.saved), self.best_of(sound)}
        self.saved = {n: past for n, past in self.saved.items() if n in kept}

    @rule()
    def restart_afresh(self):
        self.open()

    @precondition(lambda self: self.saved)
    @rule(data=st.data(), restarts=st.booleans())
    def go_back(self, data, restarts):
        if restarts:
            self.open()
        step = data.draw(st.sampled_from([None, *self.saved]))
        found = self.run.restore(self.state, step=step)
        self.history, self.is_fresh = list(self.saved[step or max(self.saved)]), False
        made, _, is_finite = self.history[-1]
        assert found.step == len(self.history)
        assert self.state["w"][0] == made if is_finite else math.isnan(self.state["w"][0])
        scores = [s for _, s, _ in self.history if s is not None and not math.isnan(s)]
        assert found.best_score == max(scores, default=None)

    @precondition(lambda self: self.saved and not self.is_fresh)
    @rule(data=st.data())
    def look(self, data):
        self.run.restore(step=data.draw(st.sampled_from(list(self.saved))))

    @invariant()
    def the_folder_holds_what_it_should(self):
        reader = Checkpointer(self.folder)
        assert reader.steps() == sorted(self.saved)
        assert reader.best == self.best_of(self.saved)
        assert len(os.listdir(self.folder)) == len(self.saved) + self.abandoned


TestTraining = Training.TestCase
TestTraining.settings = settings(max_examples=60, stateful_step_count=25)
