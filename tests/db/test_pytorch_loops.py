"""Loops with others' optimizers and loaders resume as if unbroken, or get a warning."""

import pytest

import blobnet

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error:A run that resumes")


def outcomes(make, folder, until):
    torch.manual_seed(0)
    state, step = make()
    state["random"], seen = torch.default_generator, []
    with blobnet.Checkpointer(folder) as run:
        found = run.restore(state)
        for number in range(found.step + 1 if found else 1, until + 1):
            seen.append(step())
            run.save(number, state)
    return seen


def assert_resumes(make):
    assert outcomes(make, "broken", 3) + outcomes(make, "broken", 8) == outcomes(make, "whole", 8)


def training(optimizer_for, state_of=dict):
    def make():
        model = nn.Linear(3, 2)
        optimizer = optimizer_for(list(model.parameters()))
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        def step():
            model.zero_grad()
            (loss := model(torch.randn(4, 3)).square().mean()).backward()
            optimizer.step()
            schedule.step()
            return loss.item()

        return state_of(model=model, optimizer=optimizer, schedule=schedule), step

    return make


class Wrapper(torch.optim.Optimizer):
    """It shares its groups with the optimizer that does the work, but not its state."""

    def __init__(self, parameters, momentum=0.0):
        self.inner = torch.optim.SGD(parameters, 0.1, momentum)
        super().__init__(self.inner.param_groups, self.inner.defaults)
        self.param_groups = self.inner.param_groups

    def step(self):
        self.inner.step()

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.inner.param_groups = self.param_groups


class Delegate(Wrapper):
    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)
        self.param_groups = self.inner.param_groups


class Flat(torch.optim.Optimizer):
    """Its state is views of one buffer, whose type is not the parameters'."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.buffer = torch.zeros(8, dtype=torch.float64)
        for parameter, view in zip(parameters, self.buffer.split([6, 2]), strict=True):
            self.state[parameter]["velocity"] = view

    @torch.no_grad()
    def step(self):
        parameters = self.param_groups[0]["params"]
        self.buffer.mul_(0.9).add_(torch.cat([p.grad.flatten() for p in parameters]))
        for parameter in parameters:
            parameter -= 0.1 * self.state[parameter]["velocity"].view_as(parameter)


@pytest.mark.parametrize("optimizer", [Wrapper, lambda p: Delegate(p, 0.9), Flat])
def test_an_optimizer_still_shares_what_it_shared(optimizer):
    assert_resumes(training(optimizer))


def test_a_failed_restore_leaves_a_wrapper_joined_to_its_optimizer():
    state, _ = training(Wrapper)()
    blobnet.save("db", state | {"random": torch.zeros_like(torch.get_rng_state())})
    with pytest.raises(blobnet.Error, match="refused"):
        blobnet.load("db", into=state | {"random": torch.Generator()})
    assert state["optimizer"].inner.param_groups is state["optimizer"].param_groups


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("size", [6, 10])
@pytest.mark.parametrize("has_generator", [False, True])
def test_a_stateful_loader_shifts_no_generator(size, has_generator):
    loaders = pytest.importorskip("torchdata.stateful_dataloader")

    def make():
        generator = torch.Generator().manual_seed(1) if has_generator else None
        loader = loaders.StatefulDataLoader(range(size), 2, shuffle=True, generator=generator)
        batches = (batch for _ in range(9) for batch in loader)
        return {"loader": loader}, lambda: (next(batches).tolist(), torch.rand(()).item())

    assert_resumes(make)


def with_temperature(parameters):
    return torch.optim.Adam([*parameters, nn.Parameter(torch.ones(()))])


def with_a_copy(**state):
    return state | {"optimizer": state["optimizer"].state_dict()}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (training(with_temperature), r"a parameter, float32\[\], that is not in the state"),
        (training(lambda p: Wrapper(p, 0.9)), "leaves out the state of its 'inner'"),
        (training(torch.optim.Adam, with_a_copy), "is a copy"),
    ],
)
def test_what_a_state_leaves_out_is_warned_of_once(make, cause):
    with pytest.warns(UserWarning, match=cause) as told:
        outcomes(make, "run", 4)
    assert len(told) == 1


def test_what_is_saved_in_another_way_is_not_warned_of():
    def with_parameter(**state):
        return state | {"last": state["optimizer"].param_groups[0]["params"][-1].detach()}

    def with_inner(**state):
        return state | {"inner": state["optimizer"].inner}

    assert_resumes(training(lambda p: Wrapper(p, 0.9), with_inner))
    outcomes(training(with_temperature, with_parameter), "parameter", 3)
    state, _ = training(torch.optim.Adam)()
    with blobnet.Checkpointer("copies") as run:
        for step in range(3):
            run.save(step, with_a_copy(**state))
