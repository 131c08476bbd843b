import functools
import time

import pytest

from blobnet.base import threads
from support.processes import python


def test_results_are_handed_over_in_order():
    def slow(n):
        time.sleep(0.002 * (n % 3 == 0))
        return n

    results = []
    threads.run((functools.partial(slow, n) for n in range(40)), in_order=results.append)
    assert results == list(range(40))


@pytest.mark.parametrize("failing", [0, 1, 5])
def test_a_failure_stops_the_rest_and_is_raised(failing):
    started = []

    def task(n):
        started.append(n)
        time.sleep(0.001)
        return 1 / (n - failing)

    with pytest.raises(ZeroDivisionError):
        threads.run((functools.partial(task, n) for n in range(9999)), in_order=id)
    assert len(started) < 9999


def test_tasks_may_run_tasks_of_their_own():
    results = []
    inner = [functools.partial(results.append, 1)] * 4
    threads.run([functools.partial(threads.run, inner)] * 4)
    assert len(results) == 16


@pytest.mark.skipif(threads.available() < 2, reason="needs two cores")
def test_the_pool_works_in_a_forked_child():
    python("""
        import os, threading
        from blobnet.base import threads

        def meet():
            threads.run([threading.Barrier(2, timeout=30).wait] * 2)

        meet()
        if os.fork() == 0:
            meet()
            os._exit(0)
        assert os.wait()[1] == 0
    """)
