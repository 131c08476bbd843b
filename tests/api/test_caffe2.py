import numpy as np
import pytest

import blobnet
from blobnet import (
    brew,
    cnn,
    core,
    dyndep,
    mobile_exporter,
    model_helper,
    net_drawer,
    optimizer,
    predictor_exporter,
    utils,
    workspace,
)
from blobnet.initializers import Initializer
from support.processes import python


@pytest.fixture(autouse=True)
def _fresh_workspace():
    workspace.ResetWorkspace(".")


def test_caffe2s_names_give_our_modules_and_a_lacking_one_says_so():
    script = """
        import blobnet
        blobnet.alias_caffe2()
        blobnet.alias_caffe2()
        import caffe2.python.predictor.mobile_exporter
        from caffe2.proto.caffe2_pb2 import NetDef
        from caffe2.python import core
        assert core is blobnet.core and core.Net is blobnet.Net
        from caffe2.python import memonger
    """
    assert (
        "does not provide Caffe2's module 'caffe2.python.memonger'"
        in python(script, check=False).stderr
    )


@pytest.mark.parametrize("value", [[1.0], 1.0, np.float32(1), np.uint32([1])], ids=repr)
def test_feed_blob_refuses_what_caffe2_refuses(value):
    with pytest.raises(blobnet.Error, match="'x'"):
        workspace.FeedBlob("x", value)


def test_unset_and_opaque_blobs_cannot_be_fetched():
    workspace.CreateBlob("unset")
    workspace.RunOperatorOnce(core.CreateOperator("CreateMutex", [], "mutex"))
    for name in workspace.Blobs():
        with pytest.raises(blobnet.Error, match=name):
            workspace.FetchBlob(name)


def test_a_created_net_ignores_later_edits_and_belongs_to_its_workspace():
    net = core.Net("double")
    net.Scale("x", "x", scale=2.0)
    workspace.FeedBlob("x", np.float32([1]))
    workspace.CreateNet(net)
    net.Negative("x", "x")
    workspace.RunNet(net, 3)
    assert workspace.blobs["x"] == 8
    with pytest.raises(blobnet.Error, match="overwrite=True"):
        workspace.CreateNet(net)
    with workspace.WorkspaceGuard("other"), pytest.raises(blobnet.Error, match="not been created"):
        workspace.RunNet(net)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "?", "S"])
def test_arrays_survive_messages(dtype):
    array = np.array([[-1, 0, 99]]).astype(dtype)
    workspace.FeedBlob("x", utils.NumpyArrayToCaffe2Tensor(array))
    workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
    assert workspace.FetchBlob("y").tolist() == array.tolist()


def test_records_go_in_and_out_of_a_db(db_type):
    for mode, key in [(core.C.Mode.new, "a"), (core.C.Mode.write, "b")]:
        core.C.create_db(db_type, "db", mode).new_transaction().put(key, b"value")
    cursor, keys = core.C.create_db(db_type, "db", core.C.Mode.read).new_cursor(), []
    while cursor.valid():
        keys.append(cursor.key() + cursor.value())
        cursor.next()
    assert keys == [b"avalue", b"bvalue"]


def counter(name):
    workspace.FeedBlob(name, np.int64([0]))
    net = core.Net(name)
    net.Iter(name, name)
    return net


def test_steps_nest_repeat_and_run_side_by_side():
    sides = [core.execution_step("a", counter("a"), num_iter=4), counter("b")]
    both = core.execution_step(
        "both",
        sides,
        num_iter=3,
        concurrent_substeps=True,
        report_net=counter("c"),
        report_interval=999,
    )
    workspace.RunPlan(core.Plan(both).Proto().SerializeToString())
    assert np.ravel(workspace.FetchBlobs("abc")).tolist() == [12, 3, 1]


def test_a_stop_blob_is_tested_after_each_net():
    first = counter("a")
    stop = first.GE(["a", first.Const([3])])
    workspace.RunPlan(core.execution_step("until", [first, counter("b")], should_stop_blob=stop))
    assert np.ravel(workspace.FetchBlobs("ab")).tolist() == [3, 2]


def test_a_failure_stops_the_steps_beside_it():
    endless, failing = counter("a"), core.Net("failing")
    never = endless.LT(["a", "a"])
    failing.Relu("absent", "y")
    steps = [core.execution_step("endless", endless, should_stop_blob=never), failing]
    with pytest.raises(blobnet.Error, match="'absent' does not exist"):
        workspace.RunPlan(core.execution_step("both", steps, concurrent_substeps=True))


def test_instances_share_a_count_and_a_steps_own_workspace_hides_its_blobs():
    workspace.FeedBlob("n", np.int64([0]))
    workspace.RunOperatorOnce(core.CreateOperator("CreateMutex", [], "mutex"))
    net = core.Net("count")
    net.Copy(net.AtomicIter(["mutex", "n"], "n"), "local")
    each = core.execution_step("each", net, num_iter=500, create_workspace=True)
    workspace.RunPlan(core.execution_step("all", each, num_concurrent_instances=4))
    assert (workspace.FetchBlob("n"), workspace.HasBlob("local")) == (2000, False)


def test_brews_arguments_come_from_the_model_the_scope_and_the_call():
    model = model_helper.ModelHelper(arg_scope={"order": "NHWC"})
    with brew.arg_scope([brew.conv], kernel=3, pad=1, no_bias=True), core.NameScope("tower"):
        brew.conv(model, "x", "y", 2, 4, pad=0)
    (op,) = model.net.Proto().op
    assert utils.ArgsToDict(op.arg) == {"order": b"NHWC", "kernel": 3, "pad": 0}
    assert workspace.InferShapesAndTypes([model.param_init_net])[0] == {"tower/y_w": [4, 3, 3, 2]}
    assert (model.GetParams("tower"), model.GetParams("tow")) == (["tower/y_w"], [])


def test_a_parameter_is_shared_by_name_unless_its_shape_differs():
    model = cnn.CNNModelHelper()
    model.FC("x", "y", 2, 3)
    model.FC("z", "y", 2, 3)
    assert model.params == ["y_w", "y_b"]
    with pytest.raises(blobnet.Error, match=r"'y_w' has shape \[3, 2\]"):
        model.FC("x", "y", 2, 4)


def test_parameters_that_share_a_gradient_blob_are_updated_alike():
    model = model_helper.ModelHelper()
    ones = Initializer("ConstantFill", value=1.0)
    model.AddGradientOperators(
        [model.Sum([model.create_param(name, [1], ones, "WEIGHT") for name in "ab"])]
    )
    optimizer.add_weight_decay(model, 0.5)
    optimizer.build_sgd(model, 0.1, momentum=0.5, nesterov=False)
    ws = blobnet.train(model.net, model.param_init_net, until=1)
    assert ws["a"] == ws["b"] == pytest.approx(0.85)


def test_row_wise_adagrad_keeps_one_sum_for_each_row():
    model = model_helper.ModelHelper()
    table = model.create_param("table", [3, 2], Initializer("ConstantFill"))
    model.AddGradientOperators([model.Gather([table, model.net.Const([1])])])
    optimizer.build_adagrad(model, 0.1, rowWise=True)
    ws = blobnet.train(model.net, model.param_init_net, until=2)
    assert ws["table_avg_squared_sum"].tolist() == [0, 2, 0]


def test_an_optimizers_option_that_we_lack_is_not_ignored():
    with pytest.raises(blobnet.Error, match="no option 'allow_lr_injection'"):
        optimizer.SgdOptimizer(0.1, allow_lr_injection=True)
    with pytest.raises(blobnet.Error, match=r"no option 'weight_scale'\. "):
        optimizer.AdagradOptimizer(weight_scale=0.5, counter_halflife=-1)


def test_an_optimizers_option_that_caffe2_ignores_only_warns():
    model = model_helper.ModelHelper()
    model.AddGradientOperators(
        [model.Copy(model.create_param("w", [1], Initializer("ConstantFill")))]
    )
    optimizer.build_sgd(model, 0.5, weight_decay=0.004)
    with pytest.warns(UserWarning, match="weight_decay"):
        assert blobnet.train(model.net, model.param_init_net, until=2)["w"] == -1


def test_an_operators_fields_may_be_given_by_position():
    op = core.CreateOperator("Relu", "x", "y", "name", ["c"], core.DeviceOption(0, random_seed=3))
    assert (op.name, op.control_input, op.device_option.random_seed) == ("name", ["c"], 3)


def test_one_operators_gradient_is_what_its_rule_gives():
    registry = core.GradientRegistry

    @registry.RegisterGradient("MadeByHand")
    def _(op, above):
        return core.CreateOperator("Negative", above, "dx"), ["dx"]

    ops, below = registry.GetGradientForOp(core.CreateOperator("MadeByHand", "x", "y"), ["dy"])
    assert (ops[0].output, below) == (["dx"], ["dx"])
    stop = core.CreateOperator("StopGradient", "x", "y")
    assert registry.GetGradientForOp(stop, ["dy"]) == ([], [None])


def test_a_child_workspace_removes_only_its_own_blobs():
    parent = workspace.C.Workspace()
    child = workspace.C.Workspace(parent)
    parent.create_blob("theirs")
    child.create_blob("own")
    child.remove_blob("theirs")
    child.remove_blob("own")
    assert list(child.blobs) == list(parent.blobs) == ["theirs"]


def test_a_feed_to_a_gpu_is_refused():
    with pytest.raises(blobnet.Error, match="'x' to a GPU"):
        workspace.FeedBlob("x", np.ones(1), core.DeviceOption(workspace.GpuDeviceType))


@pytest.fixture
def trained():
    model = model_helper.ModelHelper()
    brew.softmax(model, brew.fc(model, "data", "Scores", 2, 3), "p")
    workspace.FeedBlob("data", np.float32([[1, 2]]))
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    return model, workspace.FetchBlob("p").tolist()


def test_an_exported_pair_of_nets_predicts(trained):
    model, expected = trained
    predictor = workspace.Predictor(*mobile_exporter.Export(workspace, model.net, model.params))
    assert predictor.run([np.float32([[1, 2]])])[0].tolist() == expected


def test_an_exported_db_predicts(trained, db_type):
    model, expected = trained
    meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["data"], ["p"])
    predictor_exporter.save_to_db(db_type, "db", meta)
    workspace.ResetWorkspace()
    net = predictor_exporter.prepare_prediction_net("db", db_type)
    workspace.FeedBlob("data", np.float32([[1, 2]]))
    workspace.RunNet(net)
    assert workspace.FetchBlob("p").tolist() == expected


def test_a_drawing_keeps_names_as_text():
    import pydot

    net = core.Net('a"}')
    net.Sum([net.Relu('x:0"]; evil [label="\\N', "<b>"), net.Tanh("<b>", "t")], "y")
    (graph,) = pydot.graph_from_dot_data(net_drawer.GetPydotGraph(net).to_string())
    assert (len(graph.get_nodes()), len(graph.get_edges())) == (7, 7)
    assert len(net_drawer.GetPydotGraphMinimal(net).get_edges()) == 3
    assert len(net_drawer.GetPydotGraphMinimal(net, minimal_dependency=True).get_edges()) == 2


@pytest.mark.parametrize(
    ("module", "ours"),
    [
        ("rnn_cell", "`blobnet.nn.LSTM` or `blobnet.nn.GRU`"),
        ("data_parallel_model", "`blobnet.data_parallel`"),
    ],
)
def test_a_lacking_module_points_to_ours(module, ours):
    script = f"import blobnet; blobnet.alias_caffe2(); from caffe2.python import {module}"
    assert f"{module}'. Use {ours}." in python(script, check=False).stderr


def test_a_library_of_operators_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="nccl_ops"):
        dyndep.InitOpsLibrary("//caffe2/contrib/nccl:nccl_ops")
    assert not dyndep.GetImportedOpsLibraries()


def test_a_benchmark_runs_as_often_as_caffe2s_and_times_each_operator(capsys):
    net = core.Net()
    net.Scale(net.Relu("x", "x"), "x", scale=2.0)
    workspace.FeedBlob("x", np.float32([1]))
    with pytest.raises(blobnet.Error, match="Call CreateNet first"):
        workspace.BenchmarkNet(net.Name(), 1, 2, True)
    workspace.CreateNet(net)

    whole, *each = workspace.BenchmarkNet(net.Name(), 1, 2, False)
    assert whole > 0
    assert each == [0, 0]
    assert workspace.FetchBlob("x") == 2**3
    times = workspace.C.benchmark_net(net.Name(), 1, 2, True)
    assert [time > 0 for time in times] == [True] * 3
    assert workspace.FetchBlob("x") == 2**8
    assert "Relu" in capsys.readouterr().out
    with pytest.raises(blobnet.Error, match="over 0 runs"):
        workspace.BenchmarkNet(net.Name(), 0, 0, True)


def test_a_python_operator_is_made_without_a_net_and_has_its_gradient():
    def triple(inputs, outputs):
        outputs[0].feed(3 * inputs[-1].data)

    op = core.CreatePythonOperator(triple, ["x"], ["y"], grad_f=triple, name="tripler")
    backward, gradients = core.GradientRegistry.GetBackwardPass([op], ["y"])
    workspace.FeedBlob("x", np.float32([2]))
    workspace.RunOperatorsOnce([op, *backward])
    assert (op.name, *workspace.FetchBlobs(["y", gradients["x"]])) == ("tripler", 6, 3)


def test_several_external_inputs_are_declared_at_once():
    net = core.Net("net")
    assert list(net.AddExternalInputs("a", "b")) == list(net.Proto().external_input) == ["a", "b"]


def test_a_torch_tensor_is_fed_as_a_copy_even_if_it_has_a_gradient_or_is_transposed():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(4.0).reshape(2, 2).requires_grad_()
    workspace.FeedBlob("x", tensor.T)
    tensor.detach().zero_()
    assert workspace.FetchBlob("x").tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("build", "options", "caffe2s"),
    [
        (optimizer.build_sgd, {"lars": 0.0}, [2.040682, -1.249002]),
        (
            optimizer.build_sgd,
            {"lars": 0.5, "momentum": 0.9, "max_gradient_norm": 1.0},
            [2.877456, 0.59755],
        ),
        (optimizer.build_adagrad, {"lars": 0.5}, [2.931251, 0.773734]),
    ],
)
def test_lars_scales_the_rates_of_dense_parameters_alone(build, options, caffe2s):
    model = model_helper.ModelHelper()
    w = model.create_param("w", [2], Initializer("GivenTensorFill", values=[3.0, 4.0]))
    table = model.create_param("table", [2], Initializer("GivenTensorFill", values=[1.0, 2.0]))
    rows = model.net.Gather([table, model.net.Const([1, 0])])
    model.AddGradientOperators([model.net.Sqr(model.net.Add([w, rows]))])
    build(model, 0.1, **options)
    ws = blobnet.train(model.net, model.param_init_net, until=3)
    assert [ws["w"][0], ws["table"][0]] == pytest.approx(caffe2s, abs=1e-5)


@pytest.mark.parametrize("options", [{"lars": -1}, {"lars": 0.5, "weight_decay": 0.1}], ids=str)
def test_lars_is_refused_where_caffe2_refuses_it(options):
    with pytest.raises(blobnet.Error, match="`lars`"):
        optimizer.AdagradOptimizer(**options)
