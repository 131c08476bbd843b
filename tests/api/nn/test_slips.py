"""A newcomer's slips are refused or warned of, or else do no harm."""

import numpy as np
import pytest

import blobnet
from blobnet import Error, nn
from support.values_run import started

X = np.random.default_rng(0).standard_normal((16, 4))
x = nn.Input("x", ("batch", 4))


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.relu, nn.Linear(4, 4))


def trained(model, until, y=None, **how):
    nets = nn.build(model, nn.AdamW(0.1), loss=(model(x) if y is None else y).var())
    return blobnet.train(*nets, until=until, data=X, **how)


def test_a_random_array_in_forward_is_warned_of_when_it_differs_from_the_saved_runs():
    for until, seed in ((1, 0), (2, 0)):
        trained(model := layers(), until, model(x @ X[seed:][:4]), checkpoint="run")
    with pytest.warns(UserWarning, match=r"array that the net uses at .*test_slips\.py"):
        trained(model := layers(), 3, model(x @ X[1:5]), checkpoint="run")


def test_a_frozen_parameter_comes_from_the_checkpoint():
    for until in (1, 2):
        model = layers()
        model[0].freeze().weight.reset(X[until:][:4])
        ws = trained(model, until, checkpoint="run")
        np.testing.assert_allclose(ws["0.weight"], X[1:5])


def test_nets_that_take_turns_count_their_own_steps_and_resume():
    def run(until, checkpoint):
        model, ws = layers(), blobnet.Workspace(seed=0)
        first, second = (
            nn.build(model, {model[n]: nn.AdamW(nn.warmup(0.1, 10))}, loss=model(x).var())
            for n in (0, 2)
        )
        ws.run(second[1])
        how = {"data": X, "after_step": lambda step: ws.run(second[0]), "checkpoint": checkpoint}
        return blobnet.train(*first, until=until, workspace=ws, **how)

    assert run(3, "broken")["optimizer/rate"] == pytest.approx(0.03)
    np.testing.assert_array_equal(run(6, "broken")["2.weight"], run(6, None)["2.weight"])


def test_a_part_of_a_model_keeps_its_names_or_is_warned_of():
    model = nn.Sequential(nn.Linear(4, 4), layers())
    nn.build(model, y=model(x))
    assert list(model[1][2:].parameters()) == ["2.weight", "2.bias"]
    with pytest.warns(UserWarning, match="calls '1.0.weight' is '0.weight'"):
        nn.build(model[1], y=model[1](x))


def test_a_trained_workspace_is_not_wiped_unless_a_checkpoint_brings_it_back():
    ws = trained(layers(), 2, checkpoint="run")
    before = ws["0.weight"]
    with pytest.raises(Error, match="leave out `init`"):
        trained(layers(), 2, workspace=ws)
    np.testing.assert_array_equal(ws["0.weight"], before)
    np.testing.assert_array_equal(
        trained(layers(), 2, workspace=ws, checkpoint="run")["0.weight"], before
    )


def test_a_training_net_is_not_evaluated_nor_an_evaluation_net_trained():
    net, ws = started(model := layers(), nn.SGD(1), loss=model(x).var())
    with pytest.raises(Error, match=r"changes '0\.bias'"):
        ws.evaluate(net, x=X)
    with pytest.raises(Error, match="has no optimizer"):
        blobnet.train(*nn.build(model, loss=model(x).var()), until=1, data=X)


def test_a_loss_of_nan_is_warned_of_once():
    with pytest.warns(UserWarning, match="loss of step 1 is NaN") as caught:
        trained(model := layers(), 3, np.log(-abs(model(x))))
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["error", "loss"])
def test_a_net_whose_updates_were_added_by_hand_trains_whatever_its_outputs(name):
    model = nn.Linear(4, 1, bias=False)
    net, init = nn.build(model, **{name: model(x) ** 2})
    gradient = net.AddGradientOperators([name])["weight"]
    net.Sub(["weight", net.Scale(gradient, scale=0.01)], "weight")
    assert blobnet.train(net, init, until=200, data=X)[name].max() < 1e-6


def test_weight_decays_that_are_nearly_equal_stay_apart():
    model, decays = layers(), (0.5, 0.5000004)
    parts = {model[2 * n]: nn.SGD(1, weight_decay=decay) for n, decay in enumerate(decays)}
    for layer in parts:
        layer.weight.reset(1)
    ws = blobnet.train(*nn.build(model, parts, loss=0 * model(x).sum()), until=1, data=X)
    assert [ws["0.weight"][0, 0], ws["2.weight"][0, 0]] == [1 - np.float32(d) for d in decays]


def test_with_patience_any_number_is_a_score_and_nothing_else_is():
    with blobnet.Checkpointer("run", higher_is_better=True) as run:
        trained(layers(), 9, checkpoint=run, patience=2, after_step=lambda step: 7)
        assert run.steps() == [1, 2, 3]
    with (
        blobnet.Checkpointer("b", higher_is_better=True) as run,
        pytest.raises(Error, match="score"),
    ):
        trained(layers(), 9, checkpoint=run, patience=2, after_step=lambda step: {"loss": 1.0})


def test_tied_weights_that_are_stored_apart_are_warned_of():
    model = layers()
    model[2].weight = model[0].weight
    stored = {"0.weight": X[:4], "2.weight": X[:4], "0.bias": X[0], "2.bias": X[0]}
    model.load(stored)
    with pytest.warns(UserWarning, match="are tied, but differ"):
        model.load(stored | {"2.weight": X[1:5]})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("model[0].weight.requires_grad = False", "set `frozen`"),
        ("model[0].weight.data = X", "`reset`"),
        ("model[0].frozen = True", "`freeze`"),
        ("x.transpose(0, 1)", "Use `T`"),
        ("x.size(0)", "use `shape`"),
        ("nn.AdamW(model.parameters())", "rate first"),
        ("nn.Sequential([model])", r"\*layers"),
        ("nn.ReLU()", "nn.relu"),
        ("nn.Conv2d", "Conv"),
        ("nn.Attention(4, 2)(y, mask=y[..., 0])", "dtype `bool`"),
        ("nn.Attention(4, 2)(y, mask=y[0] @ y[0].T > 0)", "`causal`"),
    ],
)
def test_a_habit_from_pytorch_gets_advice(text, advice):
    with pytest.raises((Error, AttributeError), match=advice):
        exec(text, globals() | {"model": layers(), "y": nn.Input("y", ("batch", "length", 4))})
