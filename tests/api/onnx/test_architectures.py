"""Whole models from both of PyTorch's exporters: served, differentiated, and exported again."""

import numpy as np
import pytest

import blobnet
from support.onnx_models import runtime_answers

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
architectures = pytest.importorskip("support.architectures")

# The newer exporter is slow, and only it can take Whisper.
CASES = [(name, False) for name in architectures.ARCHITECTURES if name != "whisper"]
CASES += [(name, True) for name in ("llama", "whisper", "unet")]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case[0] + "-dynamo" * case[1])
def exported(request, tmp_path_factory):
    name, dynamo = request.param
    make, inputs = architectures.ARCHITECTURES[name]
    path = tmp_path_factory.mktemp(name) / "model.onnx"
    return architectures.export(make, inputs, path, dynamo=dynamo), path, inputs


def assert_close(got, wanted, scale=0.0):
    bound = 1e-4 * max(scale, np.abs(wanted).max())
    np.testing.assert_allclose(got, wanted, rtol=0, atol=bound, strict=True)


def test_it_is_served_and_exported_for_other_sizes(exported):
    model, path, inputs = exported
    predictor = blobnet.Predictor.load(path)
    blobnet.onnx.save("again.onnx", *blobnet.onnx.load(path))
    for size in (3, 1):
        given = inputs(size)
        wanted, arrays = model(*given).detach().numpy(), [x.numpy() for x in given]
        assert_close(predictor.predict(*arrays)[0], wanted)
        assert_close(runtime_answers("again.onnx", *arrays)[0], wanted)


def test_its_gradients_are_pytorchs(exported):
    model, path, inputs = exported
    output = model(*(given := inputs(3)))
    output.backward(above := torch.randn_like(output))
    net, weights = blobnet.onnx.load(path)
    gradients = net.AddGradientOperators({net.Proto().external_output[0]: "above"})
    feeds = {f"in{n}": x.numpy() for n, x in enumerate(given)}
    workspace = blobnet.Workspace(weights | feeds | {"above": above.numpy()})
    workspace.run(net)

    trained = [x for x in model.parameters() if x.grad is not None]
    named = dict(model.named_parameters(remove_duplicate=False))
    shared = [name for name in weights if name in named and named[name].grad is not None]
    assert len(shared) == len(trained)
    largest = max(x.grad.abs().max().item() for x in trained)
    for name in shared:
        assert_close(workspace[gradients[name]], named[name].grad.numpy(), largest / 10)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["llama", "unet", "lstm"])
def test_the_literals_of_an_optimized_export_get_no_gradient_and_its_weights_do(name):
    make, inputs = architectures.ARCHITECTURES[name]
    model = make().eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight)
    torch.onnx.export(model, tuple(inputs(2)), "model.onnx", dynamo=True, verbose=False)
    net, weights = blobnet.onnx.load("model.onnx")
    gradients = net.AddGradientOperators(net.Proto().external_output[:1])
    # A batch norm that follows a convolution is folded into it.
    folded = [x for m in model.modules() if type(m) is torch.nn.BatchNorm2d for x in m.parameters()]
    count = sum(x.numel() for x in model.parameters()) - sum(x.numel() for x in folded)
    assert sum(x.size for name, x in weights.items() if name in gradients) == count
