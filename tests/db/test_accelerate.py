"""What accelerate has prepared goes into a state as it is, and the run goes on as if unbroken."""

import itertools
import pickle
import signal

import pytest

import blobnet
from support import processes
from support.ranks import on_torch

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("accelerate")
pytest.importorskip("torchdata")

from support import accelerated  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*set_vital")]
either_kind = pytest.mark.parametrize("stateful", [False, True], ids=["default", "stateful"])
# In mid-epoch, at once again, at an epoch's last batch, between two epochs, and in a later one.
CUTS = [2, 0, 1, 4, 1, 1, 3]


@pytest.fixture(autouse=True)
def _without_accelerates_globals():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def advanced(state, count):
    """Give the loop, which must be kept for its pass to stay under way."""
    loop = accelerated.events(state["loader"])
    list(itertools.islice(loop, count))
    return loop


@pytest.mark.parametrize(
    ("name", "stateful"),
    [
        *((name, True) for name in accelerated.LOADERS),
        *((name, False) for name in accelerated.LOADERS if name != "a stream with state"),
    ],
)
def test_a_loader_resumes_with_the_same_batches_and_draws(name, stateful):
    cuts = [2, 7, 2] if "workers" in name else CUTS
    unbroken, resumed = accelerated.unbroken_and_resumed(name, stateful, cuts, "run")
    assert resumed == unbroken


@either_kind
@pytest.mark.parametrize("first_cut", [2, 11])
@pytest.mark.parametrize(
    "name", ["in order", "shuffled", "with a generator", "seedable", "dispatched"]
)
def test_a_loader_that_is_first_seen_in_mid_epoch_resumes_too(name, first_cut, stateful):
    unbroken, resumed = accelerated.unbroken_and_resumed(
        name, stateful, [first_cut, 2], "run", restores_first=False
    )
    assert resumed == unbroken


def test_a_loader_that_was_joined_in_mid_epoch_is_followed_from_then_on():
    state = accelerated.prepared_loader("shuffled", False, 0)
    loop = advanced(state, 1)
    blobnet.save("db", state)
    next(loop), next(loop)
    blobnet.save("db", state)
    rest = list(loop)

    other = blobnet.load("db", into=accelerated.prepared_loader("shuffled", False, 1))
    assert list(accelerated.events(other["loader"])) == rest


def test_an_order_that_cannot_be_found_out_is_refused_with_the_fix():
    state = accelerated.prepared_loader("weighted", False, 0)
    loop = advanced(state, 2)
    with pytest.raises(blobnet.Error, match=r"record of its order.*`restore` before the loop"):
        blobnet.save("db", state)

    list(itertools.islice(loop, 9))
    blobnet.save("db", state)


def test_a_stateful_loader_whose_order_is_lost_is_saved_with_a_warning():
    state = accelerated.prepared_loader("weighted", True, 0)
    _loop = advanced(state, 2)
    with pytest.warns(UserWarning, match="would get other batches.*use_seedable_sampler"):
        blobnet.save("db", state)


@either_kind
def test_a_loop_that_was_left_goes_on_from_there(stateful):
    unbroken = list(
        accelerated.events(accelerated.prepared_loader("shuffled", stateful, 0)["loader"])
    )
    state = accelerated.prepared_loader("shuffled", stateful, 0)
    if not stateful:
        blobnet.Checkpointer("run").restore(state)
    advanced(state, 3).close()
    blobnet.save("db", state)

    other = blobnet.load("db", into=accelerated.prepared_loader("shuffled", stateful, 1))
    assert list(accelerated.events(other["loader"])) == unbroken[3:]


def test_a_loader_that_is_followed_can_still_be_pickled():
    state = accelerated.prepared_loader("in order", False, 0)
    blobnet.save("db", state)
    copy = pickle.loads(pickle.dumps(state.pop("loader")))
    assert torch.cat(list(copy))[:, 0].tolist() == list(range(22))


def test_a_resume_that_meets_other_data_says_so():
    state = accelerated.prepared_loader("shuffled", False, 0)
    _loop = advanced(state, 2)
    blobnet.save("db", state)

    other = blobnet.load("db", into=accelerated.prepared_loader("random transforms", False, 0))
    with pytest.warns(UserWarning, match="another batch than the saved run had next"):
        next(iter(other["loader"]))
    with pytest.warns(UserWarning, match="another number of ranks or of batches"):
        blobnet.load("db", into=accelerated.prepared_loader("with a generator", False, 0))


def test_a_loader_does_not_load_the_batches_that_it_passes_over(monkeypatch):
    state = accelerated.prepared_loader("in order", False, 0)
    _loop = advanced(state, 5)
    blobnet.save("db", state)
    other = blobnet.load("db", into=accelerated.prepared_loader("in order", False, 0))
    loaded, load = [], accelerated.Numbers.__getitem__
    monkeypatch.setattr(
        accelerated.Numbers, "__getitem__", lambda self, n: (loaded.append(n), load(self, n))[1]
    )

    list(other["loader"])
    assert loaded == list(range(15, 22))


@either_kind
def test_a_restore_that_fails_leaves_the_loader_and_the_streams_as_they_were(stateful):
    class Refusing:
        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            if not hasattr(self, "has_refused"):
                self.has_refused = True
                raise ValueError("no")

    unbroken = list(
        accelerated.events(accelerated.prepared_loader("shuffled", stateful, 1)["loader"])
    )
    state = accelerated.prepared_loader("shuffled", stateful, 0)
    _loop = advanced(state, 11)
    blobnet.save("db", state | {"last": Refusing()})

    other = accelerated.prepared_loader("shuffled", stateful, 1)
    with pytest.raises(blobnet.Error, match="refused"):
        blobnet.load("db", into=other | {"last": Refusing()})
    assert list(accelerated.events(other["loader"])) == unbroken


def test_stateful_loaders_go_from_prepared_to_plain_and_back():
    order = [batch for _, batch, _ in accelerated.events(prepared_torchdata(0), epochs=1)]
    loader = prepared_torchdata(0)
    next(batches := iter(loader)), next(batches)
    blobnet.save("prepared", {"loader": loader})

    plain = accelerated.shuffled(accelerated.StatefulDataLoader)
    blobnet.load("prepared", into={"loader": plain})
    assert next(iter(plain)).tolist() == order[2]
    blobnet.save("plain", {"loader": plain})

    blobnet.load("plain", into={"loader": (loader := prepared_torchdata(1))})
    assert [batch.tolist() for batch in loader] == order[3:-1]


def prepared_torchdata(seed):
    return accelerated.prepared_loader("torchdata's", True, seed)["loader"]


def plain_objects(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def contents(state):
    moments = [x["exp_avg"].tolist() for x in state["optimizer"].state.values()]
    weights = [p.tolist() for p in state["model"].parameters()]
    return weights, moments, state["scheduler"].get_last_lr(), state["scheduler"].state_dict()


@pytest.mark.parametrize(
    "options", [{}, {"mixed_precision": "bf16"}, {"dynamo_backend": "eager"}], ids=str
)
def test_prepared_objects_and_plain_ones_take_each_others_checkpoints(options):
    def prepared(seed):
        state = plain_objects(seed)
        objects = accelerate.Accelerator(cpu=True, **options).prepare(*state.values())
        return dict(zip(state, objects, strict=True))

    first = prepared(0)
    sum(p.square().sum() for p in first["model"].parameters()).backward()
    first["optimizer"].step(), first["scheduler"].step()
    blobnet.save("prepared", first)
    plain = blobnet.load("prepared", into=plain_objects(1))
    blobnet.save("plain", plain)

    assert contents(first) == contents(plain) == contents(blobnet.load("plain", into=prepared(2)))


def test_the_accelerator_stands_for_its_scaler_and_what_is_registered_with_it():
    def state(scale, size=9):
        accelerator = accelerate.Accelerator(cpu=True)
        # accelerate makes one only for a GPU.
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        accelerator.register_for_checkpointing(*[blobnet.batches(9, 2)] * bool(size))
        return {"accelerator": accelerator}

    first = state(8.0)
    next(first["accelerator"]._custom_objects[0])
    blobnet.save("db", first)
    restored = blobnet.load("db", into=state(2.0))["accelerator"]

    assert restored.scaler.get_scale() == 8.0
    assert restored._custom_objects[0].state_dict()["at"] == 2
    with pytest.raises(blobnet.Error, match="has 0 registered objects, but 1 in the db"):
        blobnet.load("db", into=state(2.0, size=0))


def test_what_a_state_leaves_out_is_warned_of():
    state = accelerated.training()
    accelerator, model = state["accelerator"], state["model"]
    with pytest.warns(UserWarning, match="does not stand for what it has prepared"):
        blobnet.save("db", {"accelerator": accelerator})

    with accelerator.accumulate(model):
        accelerator.backward(model(torch.rand(4, 2)).sum())
    with pytest.warns(UserWarning, match="accumulating gradients.*Put the Accelerator"):
        blobnet.save("db", {"model": model, "optimizer": state["optimizer"]})


def test_a_job_that_is_killed_between_two_steps_of_its_optimizer_resumes_with_the_same_bits():
    killed = processes.python(
        """
        from support.accelerated import train, training
        train(training(mixed_precision="bf16"), "killed", killed_after=13)
        """,
        check=False,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    _, unbroken = accelerated.train(accelerated.training(mixed_precision="bf16"), "unbroken")
    resumed = accelerated.train(accelerated.training(1, mixed_precision="bf16"), "killed")
    assert resumed == (13, unbroken)


def test_two_ranks_are_killed_and_resume_with_the_same_bits_and_their_own_batches():
    _, killed = on_torch(
        2,
        """
        from support.accelerated import train, training
        train(training(), "killed", killed_after=6, db_type="shards")
        """,
        check=False,
    )
    assert [each.returncode for each in killed] == [-signal.SIGKILL] * 2, killed[0].stderr

    told = on_torch(
        2,
        """
        from support.accelerated import events, prepared_loader, train, training
        from support.accelerated import unbroken_and_resumed
        warnings.filterwarnings("error", module="__main__|support|accelerate.data_loader")
        warnings.filterwarnings("ignore", ".*set_vital")
        tell([train(training(seed), x, db_type="shards") for seed, x in enumerate(["a", "killed"])])
        kinds = {"shuffled": True, "seedable": True, "dispatched": True, "a stream": False}
        for name, stateful in kinds.items():
            tell(unbroken_and_resumed(name, stateful, [1, 3, 2], name, db_type="shards"))
        tell(unbroken_and_resumed("shuffled", False, [6], "late", False, db_type="shards"))

        loader = prepared_loader("shuffled", False, 0)["loader"]
        next(loop := events(loader))
        if rank == 0:
            blobnet.save("by rank 0", {"loader": loader})
        rest = [batch for _, batch, _ in loop]
        dist.barrier()
        loader = prepared_loader("shuffled", False, 1)["loader"]
        blobnet.load("by rank 0", into={"loader": loader})
        tell([rest, [batch for _, batch, _ in events(loader)]])
        """,
    )
    for ((_, unbroken), resumed), *loaders in told:
        assert resumed == [6, unbroken]
        assert [resumed for _, resumed in loaders] == [unbroken for unbroken, _ in loaders]
    assert told[0][1] != told[1][1]

    alone = accelerated.training(2)
    with pytest.warns(UserWarning, match="another number of ranks|does not carry over") as warned:
        blobnet.Checkpointer("killed").restore(alone, step=6)
    assert len(warned) == 2
    assert (alone["loader"].iteration, len(list(alone["loader"]))) == (1, 8)


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_validation_loader_that_the_state_lacks_draws_as_it_would_have():
    def draws(folder, stop=None):
        settings = accelerate.DataLoaderConfiguration(
            use_seedable_sampler=True, use_stateful_dataloader=True
        )
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
        torch.manual_seed(0)
        loaders = (torch.utils.data.DataLoader(torch.arange(8), 2, x) for x in (True, False))
        loader, validation = accelerator.prepare(*loaders)
        state = {"accelerator": accelerator, "loader": loader}
        with blobnet.Checkpointer(folder) as run:
            step = found.step if (found := run.restore(state)) else 0
            for _ in range(loader.iteration, 3):
                for batch in loader:
                    yield batch.tolist(), torch.rand(()).item()
                    run.save(step := step + 1, state)
                    if step == stop:
                        return
                list(validation)

    assert [*draws("run", stop=6), *draws("run")] == [*draws("unbroken")]
