"""Layers, losses and optimizers train as PyTorch's do, from PyTorch's weights."""

import numpy as np
import pytest

import blobnet
from blobnet import nn
from support.values_run import computed, started

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
theirs, functional = torch.nn, torch.nn.functional

ROWS, STEPS, IMAGES = (5, 6), (3, 5, 6), (3, 4, 8, 6)
SEEN = np.arange(5) < np.array([[5], [2], [3]])


def case(ours, twin, shape, call=None, call_twin=None):
    first = lambda layer, x: layer(x)  # noqa: E731
    return ours, twin, shape, call or first, call_twin or call or first


def mha(**options):
    return lambda: theirs.MultiheadAttention(6, 2, batch_first=True, **options)


def packed(layer, x):
    rnn = theirs.utils.rnn
    y = layer(rnn.pack_padded_sequence(x, SEEN.sum(1), batch_first=True, enforce_sorted=False))[0]
    return rnn.pad_packed_sequence(y, batch_first=True)[0]


LAYERS = {
    "linear": case(lambda: nn.Linear(6, 3), lambda: theirs.Linear(6, 3), STEPS),
    "unbiased": case(
        lambda: nn.Linear(6, 3, bias=False), lambda: theirs.Linear(6, 3, False), STEPS
    ),
    "conv": case(
        lambda: nn.Conv(4, 6, 3, 2, 1, groups=2), lambda: theirs.Conv2d(4, 6, 3, 2, 1, 1, 2), IMAGES
    ),
    "conv1d": case(
        lambda: nn.Conv(5, 2, (3,), padding="same", dilation=2),
        lambda: theirs.Conv1d(5, 2, 3, padding="same", dilation=2),
        STEPS,
    ),
    "layer_norm": case(lambda: nn.LayerNorm(6), lambda: theirs.LayerNorm(6), STEPS),
    "rms_norm": case(lambda: nn.RMSNorm(6), lambda: theirs.RMSNorm(6, 1e-6), STEPS),
    "group_norm": case(lambda: nn.GroupNorm(2, 4), lambda: theirs.GroupNorm(2, 4), IMAGES),
    "batch_norm": case(lambda: nn.BatchNorm(4), lambda: theirs.BatchNorm2d(4), IMAGES),
    "batch_norm1d": case(lambda: nn.BatchNorm(6), lambda: theirs.BatchNorm1d(6), ROWS),
    "sequential": case(
        lambda: nn.Sequential(
            nn.Conv(4, 4, 1),
            nn.gelu,
            lambda x: nn.max_pool(x, 3, 1, 1),
            nn.silu,
            lambda x: nn.average_pool(x, 2, padding=1).flatten(1),
            nn.Linear(80, 3),
            nn.log_softmax,
        ),
        lambda: theirs.Sequential(
            theirs.Conv2d(4, 4, 1),
            theirs.GELU(),
            theirs.MaxPool2d(3, 1, 1),
            theirs.SiLU(),
            theirs.Sequential(theirs.AvgPool2d(2, padding=1), theirs.Flatten()),
            theirs.Linear(80, 3),
            theirs.LogSoftmax(-1),
        ),
        IMAGES,
    ),
    "causal": case(
        lambda: nn.Attention(6, 2, causal=True),
        mha(),
        STEPS,
        call_twin=lambda f, x: f(x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool())[0],
    ),
    "cross": case(
        lambda: nn.Attention(6, 2, bias=False),
        mha(bias=False),
        STEPS,
        lambda f, x: f(x[:, :2], x * 2, mask=nn.Input("seen", ("batch", "free1"), bool)),
        lambda f, x: f(x[:, :2], x * 2, x * 2, key_padding_mask=~torch.tensor(SEEN))[0],
    ),
    "lstm": case(
        lambda: nn.LSTM(6, 4, 2, bidirectional=True),
        lambda: theirs.LSTM(6, 4, 2, batch_first=True, bidirectional=True),
        STEPS,
        lambda f, x: f(x, f(x * 2)[1])[0],
    ),
    "gru": case(
        lambda: nn.GRU(6, 4),
        lambda: theirs.GRU(6, 4, batch_first=True),
        STEPS,
        lambda f, x: f(x, lengths=nn.Input("seen", ("batch", "free1"), bool).sum(1))[0],
        packed,
    ),
}


def assert_same_weights(workspace, twin):
    for name, weight in twin.state_dict().items():
        if not name.endswith("tracked"):
            np.testing.assert_allclose(workspace[name], weight, 1e-3, 2e-5, err_msg=name)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains_and_evaluates_as_pytorchs(name):
    make, make_twin, shape, call, call_twin = LAYERS[name]
    torch.manual_seed(0)
    layer, twin, x = make(), make_twin(), torch.randn(shape)
    sizes = ["batch", *shape[1:]]
    if shape == STEPS and name != "conv1d":
        sizes[1] = "free1"
    y = call(layer.load(twin.state_dict()), nn.Input("x", sizes))
    net, workspace = started(layer, nn.SGD(0.1), loss=np.sin(y).mean())
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    workspace.update(x=x, seen=SEEN)
    for _ in range(3):
        workspace.run(net)
        optimizer.zero_grad()
        call_twin(twin, x).sin().mean().backward()
        optimizer.step()
    assert_same_weights(workspace, twin)
    got = workspace.evaluate(nn.build(layer, y=y)[0], x=x, seen=SEEN)["y"]
    np.testing.assert_allclose(got, call_twin(twin.eval(), x).detach(), 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("ours", "twin"),
    [
        (nn.cross_entropy, functional.cross_entropy),
        (
            lambda x, y: nn.cross_entropy(x[None], y[None], ignore=1, smoothing=0.1),
            lambda x, y: functional.cross_entropy(x, y, ignore_index=1, label_smoothing=0.1),
        ),
        (
            lambda x, y: nn.cross_entropy(x, nn.softmax(-x), smoothing=0.2),
            lambda x, y: functional.cross_entropy(x, (-x).softmax(-1), label_smoothing=0.2),
        ),
        (
            lambda x, y: nn.binary_cross_entropy(x[:, 0], y > 1),
            lambda x, y: functional.binary_cross_entropy_with_logits(x[:, 0], (y > 1).float()),
        ),
        (
            lambda x, y: nn.mean_squared_error(x[:, 0], nn.stop_gradient(x[:, 1]) + y),
            lambda x, y: functional.mse_loss(x[:, 0], x[:, 1].detach() + y),
        ),
    ],
)
def test_a_loss_and_its_gradient_are_pytorchs(ours, twin):
    x, y = torch.randn(ROWS, requires_grad=True), torch.tensor([0, 1, 5, 1, 2])
    scores = nn.Parameter(x)
    net, workspace = started(scores, nn.SGD(1), loss=ours(scores, nn.Input("y", (5,), int)))
    workspace["y"] = y
    workspace.run(net)
    (loss := twin(x, y)).backward()
    assert workspace["loss"] == pytest.approx(loss.item(), 1e-5)
    np.testing.assert_allclose(workspace["weight"], (x - x.grad).detach(), atol=1e-6)


optim, COSINE = torch.optim, nn.cosine(0.1, 6, warmup=2, final=0.01)
OPTIMIZERS = {
    "sgd": (nn.SGD(0.1, clip=0.1), optim.SGD, {}),
    "momentum": (
        nn.SGD(COSINE, momentum=0.9, nesterov=True, weight_decay=0.1),
        optim.SGD,
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ),
    "adagrad": (nn.Adagrad(0.1, weight_decay=0.1, clip=0.1), optim.Adagrad, {"weight_decay": 0.1}),
    "adamw": (nn.AdamW(COSINE, epsilon=1e-3, clip=0.1), optim.AdamW, {"eps": 1e-3}),
    "sparse-sgd": (nn.SGD(nn.warmup(0.1, 3)), optim.SGD, {}),
    "sparse-adagrad": (nn.Adagrad(0.1), optim.Adagrad, {}),
    "sparse-adam": (nn.AdamW(0.1), optim.SparseAdam, {}),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_takes_pytorchs_steps(name):
    (ours, kind, options), is_sparse = OPTIMIZERS[name], name.startswith("sparse")
    torch.manual_seed(0)
    model, twin = (x.Sequential(x.Embedding(9, 4, sparse=is_sparse)) for x in (nn, theirs))
    if not is_sparse:
        model, twin = nn.Sequential(model[0], nn.Linear(4, 2)), twin.append(theirs.Linear(4, 2))
    loss = np.sin(model.load(twin.state_dict())(nn.Input("ids", ("batch", 3), int))).sum()
    net, workspace = started(model, ours, loss=loss)
    groups = [{"params": [x]} for x in twin.parameters()]
    optimizer = kind(groups, 0.1, **options)
    for step in range(8):
        workspace["ids"] = ids = torch.randint(9, (4, 3))
        workspace.run(net)
        optimizer.zero_grad()
        twin(ids).sin().sum().backward()
        for group in optimizer.param_groups:
            group["lr"] = float(ours._rate(step) if callable(ours._rate) else ours._rate)
            if group["params"][0].ndim == 1:
                group["weight_decay"] = 0
        if ours._clip:
            theirs.utils.clip_grad_norm_(twin.parameters(), ours._clip)
        optimizer.step()
    assert_same_weights(workspace, twin)


def test_the_schedules_rise_and_fall():
    assert [float(COSINE(n)) for n in (0, 1, 2, 4, 6, 99)] == pytest.approx(
        [0.05, 0.1, 0.1, 0.055, 0.01, 0.01]
    )


def test_dropout_drops_only_in_training():
    scale, x = nn.Parameter(1.0), nn.Input("x", (1000,))
    y = nn.Dropout(0.25)(x * scale)
    net, workspace = started(scale, nn.SGD(1e-9), loss=y.mean(), y=y)
    workspace["x"] = ones = np.ones(1000, np.float32)
    workspace.run(net)
    assert 200 < (workspace["y"] == 0).sum() < 300
    assert computed(y, scale, x=ones).tolist() == ones.tolist()


def test_frozen_parts_stay_and_get_no_backward_pass_and_parts_have_optimizers_of_their_own():
    body = nn.Sequential(nn.Conv(2, 2, 1), nn.BatchNorm(2)).freeze()
    model = {"body": body, "heads": [nn.Linear(8, 1), nn.Linear(8, 1), nn.Linear(8, 1)]}
    features = body(nn.Input("x", ("batch", 2, 2, 2))).flatten(1)
    optimizers = {model["heads"][0]: nn.SGD(0.5), model["heads"][1]: nn.AdamW(0.01)}
    net, workspace = started(
        model, optimizers, loss=sum(f(features) for f in model["heads"]).mean()
    )
    before = dict(workspace)
    workspace["x"] = torch.randn(3, 2, 2, 2)
    workspace.run(net)
    changes = {name: before[name] - workspace[name] for name in before if "optimizer" not in name}
    assert {name[:7] for name, x in changes.items() if x.any()} == {"heads.0", "heads.1"}
    assert [changes[f"heads.{n}.bias"].item() for n in (0, 1)] == pytest.approx([0.5, 0.01], 1e-4)
    assert "ConvGradient" not in {op.type for op in net.Proto().op}


def test_pretrained_weights_come_from_any_file_under_other_names_or_change_nothing():
    twin = theirs.Sequential(theirs.Linear(3, 4), theirs.Linear(4, 2)).bfloat16()
    torch.save({"model": twin.state_dict(), "epoch": 3}, "twin.pt")
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5))
    with pytest.raises(blobnet.Error, match=r"'0.weight' is absent. Did you mean 'model.0.weight'"):
        model.load("twin.pt")
    with pytest.raises(blobnet.Error, match=r"'1.weight' is \[5, 4\], but is stored as \[2, 4\]"):
        model.load("twin.pt", rename={"model": ""})
    assert not np.allclose(computed(model[0].bias, model), twin[0].bias.detach().float())
    model.load("twin.pt", rename={"model": ""}, strict=False)
    np.testing.assert_array_equal(computed(model[0].bias, model), twin[0].bias.detach().float())
    with pytest.warns(UserWarning, match="no place for '1.weight'"):
        model[:1].load(twin.state_dict())


def test_a_tied_weight_is_one_parameter():
    table, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
    head.weight = table.weight
    assert list(nn.Sequential(table, head).parameters()) == ["0.weight"]
