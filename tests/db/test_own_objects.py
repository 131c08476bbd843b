"""What a user's own objects and generators hold can be restored, if it could be saved."""

import random

import numpy as np
import pytest

import blobnet


class Tracker:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


class Stubborn(Tracker):
    def load_state_dict(self, state):
        if state != vars(self):
            raise ValueError("no")


def restored(saved, live):
    blobnet.save("db", saved)
    return blobnet.load("db", into=live)


def test_an_object_may_hold_a_global_generator():
    assert restored(Tracker(random=random, count=3), Tracker(random=random, count=0)).count == 3


@pytest.mark.filterwarnings("error")
def test_an_object_may_hold_a_loss_that_was_never_detached():
    weight = pytest.importorskip("torch").ones((), requires_grad=True)
    assert restored(Tracker(loss=weight * 2), Tracker(loss=weight * 3)).loss == 2


def test_a_failed_restore_leaves_an_object_its_own_members():
    member = Tracker(count=0)
    live = [Tracker(member=member), Stubborn(count=0)]
    with pytest.raises(blobnet.Error, match="refused"):
        restored([Tracker(member=Tracker(count=1)), Stubborn(count=1)], live)
    assert live[0].member is member
    assert member.count == 0


def test_an_object_that_drops_its_parameter_is_warned_of():
    torch = pytest.importorskip("torch")
    saved, live = (Tracker(scale=torch.nn.Parameter(torch.ones(()))) for _ in range(2))
    with pytest.warns(UserWarning, match=r"state\['scale'\] is no longer trained"):
        restored(saved, live)


@pytest.mark.parametrize("spawned", [0, 5])
def test_a_restored_generator_does_not_spawn_the_same_children_again(spawned):
    saved, live = np.random.default_rng(0), np.random.default_rng(0)
    saved.spawn(2), live.spawn(spawned)
    restored({"random": saved}, {"random": live})
    assert live.spawn(1)[0].random() == saved.spawn(1)[0].random()
