"""Models as other systems export them: for a GPU, with padded shapes, or with pickled weights."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.cli import run

ONES = np.ones((1, 3), "f4")
PARAMETERS = {"w": np.ones((2, 3), "f4"), "b": np.zeros(2, "f4")}


def dense():
    net = blobnet.Net()
    net.FC(["x", "w", "b"], "y")
    return net


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("on_the_net", [True, False])
def test_a_net_exported_on_a_gpu_runs_when_the_cpu_is_asked_for(on_the_net, optimize):
    init, net = blobnet.Net(), dense()
    for name, array in PARAMETERS.items():
        init.GivenTensorFill([], name, shape=array.shape, values=array)
    net.Proto().op.add(type="CopyGPUToCPU", input=["y"], output=["on_host"])
    for each, name in ((init, "init_net.pb"), (net, "predict_net.pb")):
        for holder in [each.Proto()] if on_the_net else each.Proto().op:
            holder.device_option.device_type = 1
        each.save(name)
    with pytest.raises(blobnet.Error, match="Give `device` as 'CPU'"):
        blobnet.Predictor.load(".")
    for given in (["."], [net, init]):
        predictor = blobnet.Predictor.load(*given, optimize=optimize, device="CPU")
        assert predictor.predict(ONES)[0].tolist() == [[3, 3]]
    assert "device_type: 1" in str(net.Proto())
    assert "w" in run("ls", "init_net.pb").stdout


def test_zeros_that_pad_a_shape_are_no_axes():
    def packed(width):
        def entry(name, size):
            return [{"name": name, "shape": {"dim0": 1, "dim1": size, "dim2": 0, "dim3": 0}}]

        info = {"IO": {"inputs": entry("x", 3), "outputs": entry("y", width)}}
        blobnet.pack("model.lite", dense(), PARAMETERS, info=info)
        return blobnet.Predictor.load("model.lite")

    assert packed(2).predict(ONES)[0].tolist() == [[3, 3]]
    with pytest.raises(blobnet.Error, match="its info declares"):
        packed(5)


def test_parameters_may_be_paddles_pickle():
    Path("model.pdparams").write_bytes(pickle.dumps(PARAMETERS))
    assert blobnet.Predictor.load(dense(), "model.pdparams").predict(ONES)[0].tolist() == [[3, 3]]
