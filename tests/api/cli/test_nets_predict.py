import os

import numpy as np
import pytest

import blobnet
from support.cli import blobnet_command, report, run
from support.serving import PADDLE, recorded


@pytest.fixture(autouse=True)
def _a_net_that_subtracts():
    net = blobnet.Net()
    net.Sub(["a", "b"], "difference").Relu([], "y")
    net.save("net.pb")
    np.save("a.npy", np.float32([5, 1]))
    np.save("b.npy", np.float32([2, 2]))
    np.savez("named.npz", b=np.load("b.npy"), a=np.load("a.npy"))
    np.savez("unnamed.npz", np.load("a.npy"), np.load("b.npy"))


@pytest.mark.parametrize(
    "inputs", [["b.npy", "a=a.npy"], ["unnamed.npz"], ["--feed", "b=b.npy", "a.npy"]]
)
def test_inputs_go_by_name_and_then_by_position(inputs):
    assert report("predict", "net.pb", *inputs)["blobs"][0]["values"] == [3, 0]


def test_a_net_in_json_is_served_too():
    blobnet.Net.load("net.pb").save("net.json")
    assert report("predict", "net.json", "named.npz")["blobs"][0]["values"] == [3, 0]


def test_an_inner_value_is_printed():
    done = blobnet_command("predict", "net.pb", "named.npz", "--fetch", "difference")
    assert done.stdout == "difference: float32[2]\n[ 3. -1.]\n"


def test_sequences_come_from_an_option_or_an_npz():
    given, expected = recorded("sequence_nested")
    model = PADDLE / "sequence_nested"
    predictor = blobnet.Predictor.load(model, loddable=True)
    (name,), output = predictor.inputs, predictor.outputs[0]
    np.save("ids.npy", given.values)
    levels = {f"{name}_lod{depth}": level for depth, level in enumerate(given.lod)}
    np.savez("ids.npz", **{name: given.values}, **levels)
    assert "--lod" in blobnet_command("predict", model, "ids.npy", status=2).stderr
    lods = [f"--lod={','.join(map(str, level))}" for level in given.lod]
    run("predict", model, "ids.npy", *lods, "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")[output], expected[0], atol=1e-5)
    found = report("predict", model, "ids.npz")["blobs"]
    assert {blob["name"]: blob["values"] for blob in found} == {
        name: array.ravel().tolist() for name, array in np.load("out.npz").items()
    }


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [
        (["a.npy"], "needs the input 'b'"),
        (["a.npy", "named.npz"], "3 arrays"),
        (["c=a.npy"], "has no input 'c'"),
        (["a.npy", "pickled.npy"], "pickled"),
    ],
)
def test_a_mistake_gets_advice(inputs, advice):
    np.save("pickled.npy", np.array([Bomb()]))
    assert advice in run("predict", "net.pb", *inputs, status=2).stderr
    assert not os.path.exists("ran")


def test_a_failing_operator_is_told_by_its_place_in_the_file():
    net = blobnet.Net()
    net.Copy("a", "copy").FC(["w", "bias"], "sums").Relu([], "y")
    net.save("net.pb")
    np.savez("params.npz", w=np.ones((3, 3), "f4"), bias=np.ones(3, "f4"))
    said = run("predict", "net.pb", "a.npy", "--init", "params.npz", status=2).stderr
    assert "of the model's net" in said
    assert ".py" not in said
