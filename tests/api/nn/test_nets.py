"""What `nn.build` gives is an ordinary net."""

import numpy as np
import pytest

import blobnet
from blobnet import nn
from support.ranks import on_ranks
from support.values_run import computed, started


class Reader(nn.Module):
    def __init__(self):
        self.table, self.places = nn.Embedding(9, 8), nn.Embedding(16, 8)
        self.attention, self.norm = nn.Attention(8, 2, causal=True, dropout=0.1), nn.LayerNorm(8)
        self.lstm, self.head = nn.LSTM(8, 6), nn.Linear(6, 3)

    def forward(self, ids):
        x = self.table(ids) + self.places.weight[: ids.shape[1]]
        return self.head(self.lstm(nn.gelu(x + self.attention(self.norm(x))))[0][:, -1])


def reader():
    model = Reader()
    return model, model(nn.Input("ids", ("batch", "length"), int))


IDS = np.arange(15).reshape(3, 5) % 9


@pytest.mark.parametrize("suffix", ["pb", "pbtxt", "json"])
def test_saved_nets_train_as_the_built_ones(suffix):
    model, scores = reader()
    built = nn.build(model, nn.AdamW(clip=1), loss=scores.var())
    for name, net in zip("ab", built, strict=True):
        net.save(f"{name}.{suffix}")
    loaded = [blobnet.Net.load(f"{name}.{suffix}") for name in "ab"]
    first, second = (
        blobnet.train(*nets, until=3, data=(IDS,), workspace=blobnet.Workspace(seed=0))
        for nets in (built, loaded)
    )
    np.testing.assert_array_equal(first["table.weight"], second["table.weight"])


def test_an_evaluation_net_is_served_and_exported_with_its_sizes_free():
    runtime = pytest.importorskip("onnxruntime")
    import blobnet.onnx

    model, scores = reader()
    net, workspace = started(model, scores=scores)
    blobnet.onnx.save("model.onnx", net, workspace)
    session, predictor = (
        runtime.InferenceSession("model.onnx"),
        blobnet.Predictor.load(net, workspace),
    )
    assert [x.shape for x in session.get_inputs()] == [["batch", "length"]]
    for ids in (IDS, IDS[:1, :2]):
        wanted = workspace.evaluate(net, ids=ids)["scores"]
        np.testing.assert_allclose(session.run(None, {"ids": ids})[0], wanted, atol=1e-6)
        np.testing.assert_allclose(predictor.predict(ids)[0], wanted, atol=1e-6)


def test_a_predictor_takes_its_weights_from_a_run():
    model, scores = reader()
    nets, (test, _) = nn.build(model, nn.SGD(1), loss=scores.var()), nn.build(model, y=scores)
    wanted = blobnet.train(*nets, until=2, data=IDS, checkpoint="run").evaluate(test, ids=IDS)["y"]
    np.testing.assert_allclose(
        blobnet.Predictor.load(test, "run").predict(IDS)[0], wanted, atol=1e-6
    )


def test_saved_nets_train_as_the_built_ones_do_and_are_drawn():
    model, scores = reader()
    nets = nn.build(model, nn.AdamW(), loss=scores.var())
    for net, path in zip(nets, paths := ("net.pb", "init.pb"), strict=True):
        net.save(path)
    loaded = list(map(blobnet.Net.load, paths))
    ours, theirs = (
        blobnet.train(*pair, until=2, data=IDS, workspace=blobnet.Workspace(seed=1))
        for pair in (nets, loaded)
    )
    assert ours["loss"] == theirs["loss"]
    assert "AdamW" in blobnet.net_drawer.GetPydotGraph(loaded[0]).to_string()


def test_a_profile_has_totals_by_type():
    model, scores = reader()
    net, workspace = started(model, nn.SGD(0.1), loss=scores.var())
    workspace["ids"] = IDS
    profile = workspace.profile(net)
    assert profile.by_type["FC"] == sum(op.seconds for op in profile.operators if op.type == "FC")
    assert list(profile.by_type.values()) == sorted(profile.by_type.values(), reverse=True)


def test_pictures_of_any_size_attend_to_themselves():
    """A product of six free sizes."""
    x = nn.Input("x", ("batch", 4, "height", "width"))
    model = nn.Sequential(nn.Conv(4, 4, 3, 2, 1), nn.Attention(4, 2))
    small = model[0](x)
    y = model[1](small.reshape(*small.shape[:2], -1).mT).mT.reshape(small.shape)
    z = (small[..., None, None] * y[:, :, None, None]).reshape(-1, 4).mean(0)
    given = {"x": np.ones((2, 4, 5, 3))}
    assert computed(y, model, **given).shape == (2, 4, 3, 2)
    assert computed(z, model, **given).shape == (4,)


@pytest.mark.parametrize("optimizer", ["SGD(0.1, momentum=0.9)", "AdamW(0.01, clip=0.1)"])
@pytest.mark.slow
def test_two_ranks_train_as_one_with_twice_the_batch(optimizer):
    script = f"""
        from blobnet import nn
        model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 3))
        ids = nn.Input("ids", ("batch",), int)
        net, init = nn.build(model, nn.{optimizer}, loss=nn.cross_entropy(model(ids), ids % 3))
        blobnet.data_parallel(net, init)
        ws, data = blobnet.Workspace(seed=0), np.arange(40) % 9
        blobnet.train(net, init, until=12, data=data, batch_size=8 // size, workspace=ws)
        tell(ws["0.weight"].tolist())
    """
    (alone,), (first, second) = on_ranks(1, script), on_ranks(2, script)
    assert first == second
    np.testing.assert_allclose(first, alone, atol=1e-5)
