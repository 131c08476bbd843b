import concurrent.futures
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet import LoDTensor, Predictor, mobile_exporter, predictor_exporter, workspace
from blobnet._paddle.proto.paddle_pb2 import ProgramDesc
from blobnet.base import threads
from support.serving import (
    PADDLE,
    expected_for,
    pictures,
    recorded,
    refusals_under_damage,
    small_model,
)

MLP = PADDLE / "mlp/inference.pdmodel", PADDLE / "mlp/inference.pdiparams"


def assert_close(outputs, expected):
    for output, wanted in zip(outputs, expected, strict=True):
        values = output.values if isinstance(output, LoDTensor) else output
        np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=5e-5, strict=True)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "name",
    ["mlp", "legacy_dir", "legacy_quant_dir", "mobilenet_quant", "sequence", "sequence_nested"],
)
def test_each_of_paddles_layouts_is_told_from_its_folder(name, optimize):
    x, expected = recorded(name)
    assert_close(
        Predictor.load(PADDLE / name, optimize=optimize, loddable=True).predict(x), expected
    )


def test_a_combined_model_loads_by_its_files_its_prefix_or_its_bytes():
    x, expected = recorded("mlp")
    for predictor in (
        Predictor.load(*MLP),
        Predictor.load(MLP[0]),
        Predictor.load(PADDLE / "mlp/inference"),
        Predictor.from_bytes(*(bytearray(path.read_bytes()) for path in MLP)),
    ):
        assert (predictor.inputs, predictor.outputs) == (["x"], ["save_infer_model/scale_0.tmp_0"])
        assert_close(predictor.predict(x), expected)


@pytest.fixture
def exported():
    net, parameters = small_model()
    workspace.ResetWorkspace(".")
    workspace.blobs.update(parameters)
    init, predict = mobile_exporter.Export(workspace, net, parameters)
    blobnet.Net(init).save("init_net.pb")
    blobnet.Net(predict).save("predict_net.pb")
    net.save("net.pbtxt")
    meta = predictor_exporter.PredictorExportMeta(net, list(parameters), ["data"], ["y"])
    for db_type in ("minidb", "lmdb"):
        blobnet.save(
            f"parameters.{db_type}", parameters | {"data": pictures(), "other": b""}, db_type
        )
        predictor_exporter.save_to_db(db_type, f"export.{db_type}", meta)


@pytest.mark.usefixtures("exported")
@pytest.mark.parametrize(
    "files",
    [
        ".",
        "predict_net.pb init_net.pb",
        "init_net.pb predict_net.pb",
        "net.pbtxt parameters.minidb",
        "net.pbtxt parameters.lmdb",
        "export.minidb",
        "export.lmdb",
    ],
)
def test_caffe2s_forms_are_told_from_their_content_and_can_be_packed(files):
    blobnet.pack("model.lite", *files.split())
    for predictor in (Predictor.load(*files.split()), Predictor.load("model.lite")):
        assert (predictor.inputs, predictor.outputs) == (["data"], ["y"])
        assert_close(predictor.predict(pictures(3)), [expected_for(pictures(3))])


def test_flat_values_take_the_models_type():
    x, expected = recorded("mlp")
    assert_close(Predictor.load(*MLP).predict(x.ravel().tolist(), dims=x.shape), expected)


@pytest.mark.parametrize(("name", "flag"), [("legacy_dir", True), ("mobilenet_quant", False)])
def test_a_wrong_quantification_flag_is_an_error(name, flag):
    Predictor.load(PADDLE / name, quantification=not flag)
    with pytest.raises(blobnet.Error, match="sizes say otherwise"):
        Predictor.load(PADDLE / name, quantification=flag)


def test_batch_size_plans_at_load_and_other_batches_still_work():
    x, expected = recorded("mlp")
    predictor = Predictor.load(*MLP, batch_size=7)
    assert list(predictor._sessions._idle) == [((7, *x.shape[1:]),)]
    assert_close(predictor.predict(x), expected)
    assert not Predictor.load(*MLP)._sessions._idle


def test_results_stay_as_they_were_while_threads_call_at_once():
    predictor, batches = (
        Predictor.load(*small_model()),
        [pictures(n % 6 + 1) * n for n in range(200)],
    )
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.predict, batches))
    for batch, result in zip(batches, results, strict=True):
        assert_close(result, [expected_for(batch)])


def test_threads_limits_this_predictor_alone():
    blobnet.operator("Threads")(lambda x: threads.available())
    net = blobnet.Net()
    net.Threads("x", "y")
    predictor = Predictor.load(net, threads=1)
    assert (predictor.predict(0), Predictor.load(net).predict(0)) == ([1], [threads.available()])
    predictor.threads = 2
    assert predictor.predict(0) == [min(2, threads.available())]
    with pytest.raises(blobnet.Error, match="threads"):
        predictor.threads = 0


def test_a_range_runs_the_files_own_operators_and_feed_leaves_the_rest():
    x, expected = recorded("mlp")
    predictor = Predictor.load(*MLP, optimize=False)
    with pytest.raises(blobnet.Error, match="Call `feed`"):
        predictor.run_range()
    predictor.feed(x)
    predictor.run_range(0, 5)
    tap = np.load(PADDLE / "expected/mlp.0.npz")["tap0"]
    assert_close([predictor.fetch("relu_0.tmp_0"), predictor.fetch()], [tap, tap])
    with pytest.raises(blobnet.Error, match="not been computed"):
        predictor.fetch(predictor.outputs[0])
    predictor.feed(np.zeros_like(x))
    predictor.run_range(5)
    assert_close([predictor.fetch()], expected)
    with pytest.raises(blobnet.Error, match="which has 14"):
        predictor.run_range(3, 15)


@pytest.mark.parametrize("optimize", [True, False])
def test_stepping_goes_on_from_a_predict_made_in_between(optimize):
    net = blobnet.Net()
    net.Negative("x", "a").Abs([], "b").Sqr([], "y")
    predictor = Predictor.load(net, optimize=optimize)
    predictor.feed(np.float32([2]))
    predictor.run_range(0, 1)
    (result,) = predictor.predict(np.float32([3, 4]))
    predictor.feed(np.float32([5, 6]))
    predictor.run_range(1)
    assert (predictor.fetch("a").tolist(), predictor.fetch().tolist()) == ([-3, -4], [9, 16])
    predictor.run_range()
    assert (predictor.fetch().tolist(), result.tolist()) == ([25, 36], [9, 16])


def test_a_predict_that_fails_leaves_no_earlier_value_to_fetch():
    net = blobnet.Net()
    net.Gather(["table", "ids"], "y")
    predictor = Predictor.load(net, {"table": np.float32([1, 2])})
    predictor.predict(np.int32([1]))
    with pytest.raises(blobnet.Error, match="out of range"):
        predictor.predict(np.int32([2]))
    with pytest.raises(blobnet.Error, match="not been computed"):
        predictor.fetch()


def test_optimizing_fuses_values_away_and_clear_frees_the_rest():
    predictor = Predictor.load(*small_model())
    (result,) = predictor.predict(pictures())
    with pytest.raises(blobnet.Error, match="optimize=False"):
        predictor.fetch("norm")
    predictor.clear()
    with pytest.raises(blobnet.Error, match="cleared"):
        predictor.predict(pictures())
    assert_close([result], [expected_for(pictures())])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: [x.astype("f8")], "must be float32"),
        (lambda x: [x[0]], "must have the shape"),
        (lambda x: [x[:, 1:]], r"cannot run on the input 'x' float32.*declared \[-1"),
        (lambda x: [x, x], "takes 1 inputs"),
        (lambda x: [LoDTensor(x, [[0, len(x)]])], "loddable=True"),
    ],
)
def test_a_wrong_input_is_named(change, words):
    with pytest.raises(blobnet.Error, match=words):
        Predictor.load(*MLP).predict(*change(recorded("mlp")[0]))


@pytest.mark.parametrize("lod", [None, [[0, 2]], [[2, 1]], [[0, 3, 1, 3]], [[0, 9], [0, 3]], [[]]])
def test_sequences_must_cover_the_rows(lod):
    ids = np.int64([[1], [2], [3]])
    with pytest.raises(blobnet.Error, match="LoD"):
        Predictor.load(PADDLE / "sequence", loddable=True).predict(
            LoDTensor(ids, lod) if lod else ids
        )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-10], "cut short"),
        (lambda data: data + b"\0", "1 bytes follow"),
        (lambda data: (PADDLE / "sequence/params").read_bytes(), "in the program"),
    ],
)
def test_cut_or_mismatched_parameters_are_named(change, words):
    Path("params").write_bytes(change(MLP[1].read_bytes()))
    with pytest.raises(blobnet.Error, match=f"from params: .*{words}"):
        Predictor.load(MLP[0], "params")


def test_missing_parameters_are_listed():
    net, parameters = small_model()
    with pytest.raises(blobnet.Error, match="lack 'm', 'v'"):
        Predictor.load(net, {name: parameters[name] for name in "wsb"})
    shutil.copytree(PADDLE / "legacy_dir", "model")
    os.remove("model/fc_0.b_0")
    with pytest.raises(blobnet.Error, match=r"no file for 'fc_0\.b_0'"):
        Predictor.load("model")


@pytest.mark.parametrize("name", ["../outside", "/etc/hostname"])
def test_no_name_in_a_program_leads_outside_its_folder(name):
    shutil.copytree(PADDLE / "legacy_dir", "model")
    shutil.copy("model/fc_0.b_0", "outside")
    program = ProgramDesc.FromString(Path("model/__model__").read_bytes())
    variables = program.blocks[0].vars
    variables.append(next(variable for variable in variables if variable.name == "fc_0.b_0"))
    variables[-1].name = name
    Path("model/__model__").write_bytes(program.SerializeToString())
    with pytest.raises(blobnet.Error, match="leads outside"):
        Predictor.load("model")


def test_a_model_may_not_touch_files_or_fill_memory():
    net, _ = small_model()
    init = blobnet.Net()
    init.Save(init.ConstantFill([], "w", shape=[2**40]), db="written", db_type="minidb")
    with pytest.raises(blobnet.Error, match="may not hold 'Save'"):
        Predictor.load(net, init)
    del init.Proto().op[1]
    with pytest.raises(blobnet.Error, match="far more than it holds"):
        Predictor.load(net, init)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("content", "words"),
    [(b'\xef\xbb\xbf {"base_code": {}}', "Paddle 3"), (b"", "no model"), (b"\0\1\2", "Nor is it")],
)
def test_what_is_no_model_of_ours_says_so(content, words):
    Path("inference.json").write_bytes(content)
    with pytest.raises(blobnet.Error, match=rf"inference\.json.*{words}"):
        Predictor.load(".")


@pytest.mark.parametrize("file", ["__model__", "conv_1.w_0"])
@pytest.mark.slow
def test_damaged_paddle_files_are_refused_or_load(file):
    shutil.copytree(PADDLE / "legacy_dir", "model")
    assert refusals_under_damage(Path("model", file), lambda: Predictor.load("model")) > 30


@pytest.mark.usefixtures("exported")
@pytest.mark.parametrize("file", ["init_net.pb", "predict_net.pb"])
@pytest.mark.slow
def test_damaged_caffe2_files_are_refused_or_load(file):
    assert refusals_under_damage(Path(file), lambda: Predictor.load(".")) > 30


def test_inner_values_share_memory_and_can_still_be_fetched():
    net = blobnet.Net()
    net.Negative("x", "a").Tanh([], "b").Sigmoid([], "c").Add("b", "d").Negative([], "y")
    predictor, x = Predictor.load(net), np.float32([1, 2])
    assert_close(predictor.predict(x), Predictor.load(net, optimize=False).predict(x))
    assert len(set(predictor._shown[0].arenas.values())) == 3
    assert predictor.fetch("a").tolist() == [-1, -2]


def test_a_branchs_own_value_takes_no_memory_that_is_in_use():
    branch, net = blobnet.Net(), blobnet.Net()
    branch.Sqr("x", "t").Copy([], "u")
    net.Negative("x", "a")
    net.If("yes", "u", then_net=branch.Proto())
    net.Scale("a", "b", scale=10.0).Negative([], "t").Add("u", "y")
    predictor = Predictor.load(net, {"yes": np.array(True)})
    assert [predictor.predict([2.0])[0].item() for _ in range(4)] == [24] * 4


def test_a_result_in_place_of_another_type_does_not_overwrite_its_input():
    @blobnet.operator("Widen", in_place=True)
    def widen(x, *, out):
        for position in range(len(x)):
            out[position] = x[position]

    widen.infer(lambda x: blobnet.TensorSpec(x.shape, np.float64))
    net = blobnet.Net()
    net.Cast("x", "wide", to="double").Cast([], "narrow", to="float").Negative([], "a")
    net.Widen("a", "a").Negative([], "y")
    assert Predictor.load(net).predict([1.0, 2.0, 3.0])[0].tolist() == [1, 2, 3]


def test_an_inner_value_is_right_though_the_net_overwrites_its_input():
    net = blobnet.Net()
    net.Scale("x", "x", scale=2.0).Negative([], "a").Tanh([], "b").Sigmoid([], "c")
    net.Add(["c", "b"], "d").Negative([], "y")
    predictor, x = Predictor.load(net), np.float32([1, 2])
    predictor.predict(x)
    x[:] = 0
    assert predictor.fetch("a").tolist() == [-2, -4]


def test_a_channels_scale_that_is_listed_first_is_not_taken_for_the_input():
    net = blobnet.Net()
    net.Mul(["data", "scale"], "y", broadcast=1, axis=1)
    net.Proto().external_input[:] = ["scale", "data"]
    predictor = Predictor.load(net, {"scale": np.float32([2, 3]), "data": np.zeros(1, "f4")})
    assert predictor.inputs == ["data"]
    assert predictor.predict([[1.0, 1.0]])[0].tolist() == [[2, 3]]


def test_pythons_integers_take_the_models_type_only_if_they_fit():
    net = blobnet.Net()
    net.Copy("x", "y")
    blobnet.pack("model.lite", net, info={"IO": {"inputs": [{"name": "x", "dtype": "uint8"}]}})
    predictor = Predictor.load("model.lite")
    assert_close(predictor.predict([0, 255], dims=2), [np.uint8([0, 255])])
    with pytest.raises(blobnet.Error, match=r"'x'.*uint8, which cannot hold 300"):
        predictor.predict([1, 300])


def test_sequences_may_be_made_of_pythons_floats():
    x, expected = recorded("mlp")
    flat = LoDTensor(x.tolist(), [[0, len(x)]])
    assert_close(Predictor.load(*MLP, loddable=True).predict(flat), expected)
    with pytest.raises(blobnet.Error, match="end to end"):
        LoDTensor([[1.0, 2.0], [3.0]], [[0, 2, 3]])


def test_arguments_that_cannot_be_met_are_named():
    with pytest.raises(blobnet.Error, match="smaller `batch_size`"):
        Predictor.load(*MLP, batch_size=2**55)
    with pytest.raises(blobnet.Error, match="whole numbers"):
        Predictor.load(*MLP).run_range(0, None)
    with pytest.raises(blobnet.Error, match="needs the name"):
        Predictor.load(*MLP).fetch(3)


@pytest.mark.parametrize("path", ["a\0", b"", None, 3])
def test_what_is_no_path_is_refused(path):
    for call in (
        lambda: Predictor.load(path),
        lambda: blobnet.pack(path, *MLP),
        lambda: blobnet.read_pack(path),
        lambda: blobnet.load_checkpoint(path, {}),
    ):
        with pytest.raises(blobnet.Error, match="path"):
            call()


def test_batch_size_does_not_vouch_for_the_other_sizes_that_a_file_declares():
    inputs = [{"name": "data", "shape": [1, 2, 2**20, 2**20]}]
    blobnet.pack("model.lite", *small_model(), info={"IO": {"inputs": inputs}})
    assert not Predictor.load("model.lite", batch_size=2)._sessions._idle


def test_a_net_that_updates_its_parameters_has_one_state_which_warming_up_leaves_alone():
    net = blobnet.Net()
    net.Affine("calls", "calls", shift=1.0)
    net.Add(["x", "calls"], "sum").Negative([], "y")
    inputs = [{"name": "x", "shape": [1]}]
    info = {"options": {"fake_next_exec": True}, "IO": {"inputs": inputs}}
    blobnet.pack("counter.lite", net, {"calls": np.float32([0])}, info)
    predictor = Predictor.load("counter.lite")

    def calls(batch):
        return -predictor.predict(np.zeros(batch, np.float32))[0][0]

    assert [calls(1), calls(2), calls(1)] == [1, 2, 3]
    assert predictor.fetch("sum") == 3
    predictor.threads = 1
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(calls, [1, 2] * 8)) == list(range(4, 20))
