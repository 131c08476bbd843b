"""In an object store, the server copies what has not changed."""

import numpy as np
import pytest

import blobnet
from support import stores
from support.storage import assert_same
from support.stores import Answer
from support.tables import reusing, save_steps, table_at


def state_at(step):
    return {"wide": table_at(step, 4000, 64), "narrow": table_at(step, 200_000, 1)}


SIZE = sum(array.nbytes for array in state_at(0).values())


def traffic(proxy, work):
    """Give the bytes that went up and that came down, as shares of the state's size."""
    proxy.seen.clear()
    work()
    up = sum(int(request.headers.get("content-length", 0)) for request, _ in proxy.seen)
    down = sum(size for request, size in proxy.seen if request.does("GET", ".part"))
    return up / SIZE, down / SIZE


def test_only_changed_rows_go_up_and_the_last_step_comes_down_only_once(proxy, s3):
    save_steps([state_at(1)], s3)
    with reusing(s3, keep=2) as run:
        ups, downs = zip(
            *(traffic(proxy, lambda n=n: run.save(n, state_at(n))) for n in range(2, 6)),
            strict=True,
        )
    assert max(ups) < 0.02
    assert downs[0] >= 1
    assert max(downs[1:]) < 0.01
    assert_same([run.restore(step=step).state for step in (4, 5)], [state_at(4), state_at(5)])


@pytest.mark.parametrize("harm", ["changed", "deleted"])
def test_an_object_that_is_not_as_it_was_left_makes_the_next_step_a_full_one(url, harm):
    with reusing(url) as run:
        for step in (1, 2, 3):
            run.save(step, state_at(step))
        last = f"{url}/step_00000003.shards"
        victim = f"{last}/{stores.parts(last)[-1]}"
        data = stores.get(victim)
        stores.delete(victim)
        if harm == "changed":
            stores.put(victim, data[:-1] + bytes([data[-1] ^ 1]))
        with pytest.warns(UserWarning, match="written in full"):
            run.save(4, state_at(4))
    assert_same(run.restore(step=4).state, state_at(4))


def test_a_failed_copy_leaves_no_litter_and_the_next_step_is_right(proxy, s3):
    with reusing(s3) as run:
        for step in (1, 2):
            run.save(step, state_at(step))
        before = stores.keys(s3)
        proxy.meddle = lambda request: (
            Answer(403)
            if "x-amz-copy-source" in request.headers and request.path.endswith(".json")
            else None
        )
        with pytest.raises(blobnet.Error, match="step_00000003"):
            run.save(3, state_at(3))
        proxy.stop_meddling()
        assert stores.keys(s3) == before
        run.save(4, state_at(4))
    assert_same(run.restore().state, state_at(4))


def test_digests_tell_rows_whose_words_have_changed_places():
    table = np.zeros((1000, 4))
    table[:, 0] = 1
    with reusing("memory://reuse/swapped") as run:
        for step in range(1, 5):
            table[step] = np.roll(table[step], 1)
            run.save(step, {"w": table})
    assert_same(run.restore().state, {"w": table})
