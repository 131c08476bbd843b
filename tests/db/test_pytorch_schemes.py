"""Real jobs under each of PyTorch's schemes are killed, and resume: as they were, or otherwise."""

import signal

import numpy as np
import pytest

import blobnet
from support import forks

pytestmark = pytest.mark.slow

pytest.importorskip("torch")
schemes = pytest.importorskip("support.schemes")

ON_TWO = ["ddp", "ddp_unsynced", "zero", "fsdp", "mixed", "wrapped", "tp", "hsdp", "fsdp_tp"]
ON_FOUR = ["hsdp", "fsdp_tp"]
# What the resumes under other schemes start from.
SOURCES = ["plain", "ddp-2", "zero-2", "fsdp-2", "wrapped-2", "tp-2", "hsdp-4", "fsdp_tp-4"]
TARGETS = {2: ["ddp", "zero", "fsdp", "meta", "tp"], 3: ["zero", "fsdp", "tp"], 4: ON_FOUR}

_PRELUDE = """
import signal
from support.schemes import Job
warnings.filterwarnings("error", category=UserWarning, module="__main__|blobnet")
os.chdir(sys.argv[1])
names, sources, targets = (each.split() for each in sys.argv[2:])

def run_of(name):
    return blobnet.Checkpointer(name, every=3, db_type="shards")
"""
_KILLED = """
unbroken = {}
for name in names:
    for folder, noisy in ((f"{name}-{size}", False), (f"noisy-{name}-{size}", True)):
        job, run = Job(name, noisy=noisy), run_of(folder)
        assert run.restore(job.state) is None
        for step in range(1, 5):
            job.train(step).evaluate()
            run.save(step, job.state)
        run.wait()
    for step in (5, 6):
        job.train(step).evaluate()
    unbroken[name] = job.digest()
tell(unbroken)
try:
    dist.barrier()
finally:
    os.kill(os.getpid(), signal.SIGKILL)
"""
_RESUMED = """
resumed = {}
for name in names:
    job = Job(name, noisy=True, seed=7)
    with run_of(f"noisy-{name}-{size}") as run:
        for step in range(run.restore(job.state).step + 1, 7):
            job.train(step).evaluate()
    resumed[name] = job.digest()
moved = {}
for source in sources:
    for target in targets:
        job = Job(target, seed=7)
        blobnet.load(source, into=job.state)
        moved[f"{source} {target}"] = job.train(4, 5, 6).weights()
tell({"resumed": resumed, "moved": moved})
"""


@pytest.fixture(scope="module")
def launch():
    with forks.launcher() as launch:
        yield launch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemes")
    with blobnet.Checkpointer(folder / "plain") as run:
        run.save(3, schemes.Job("plain").train(1, 2, 3).state)
    return folder


@pytest.fixture(scope="module")
def unbroken(launch, folder):
    """By the number of ranks: each rank's digests, of a job that has since been killed."""
    digests = {}
    for count, names in ((2, ON_TWO), (4, ON_FOUR)):
        script = _PRELUDE + _KILLED
        told = launch(count, script, folder, " ".join(names), "", "", status=-signal.SIGKILL)
        digests[count] = [own[0] for own in told]
    return digests


@pytest.fixture(scope="module")
def later(launch, folder, unbroken):
    found = {}
    for count, targets in TARGETS.items():
        lists = (unbroken.get(count, [()])[0], SOURCES, targets)
        told = launch(count, _PRELUDE + _RESUMED, folder, *map(" ".join, lists))
        found[count] = [own[0] for own in told]
    return found


@pytest.fixture(scope="module")
def expected():
    return schemes.Job("plain").train(*range(1, 7)).weights()


@pytest.mark.parametrize(("count", "name"), [*((2, x) for x in ON_TWO), *((4, x) for x in ON_FOUR)])
def test_a_killed_job_resumes_with_the_same_bits_on_every_rank(unbroken, later, count, name):
    assert [own["resumed"][name] for own in later[count]] == [own[name] for own in unbroken[count]]


@pytest.mark.parametrize(("count", "target"), [(n, x) for n in TARGETS for x in TARGETS[n]])
def test_a_run_resumes_under_another_scheme_and_number_of_ranks(later, expected, count, target):
    for source in SOURCES:
        for own in later[count]:
            found = own["moved"][f"{source} {target}"]
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=source)


@pytest.mark.parametrize("source", SOURCES[1:])
def test_a_run_of_many_ranks_resumes_in_one_plain_process(folder, unbroken, expected, source):
    job = schemes.Job("plain", seed=7)
    with blobnet.Checkpointer(folder / source) as run:
        assert run.restore(job.state).step == 3
    np.testing.assert_allclose(job.train(4, 5, 6).weights(), expected, atol=1e-5)
