import numpy as np
import pytest

import blobnet
from support.running import run


def test_iter_counts_past_32_bits():
    assert run("Iter", {"n": np.int64([2**33])}, "n").tolist() == [2**33 + 1]


def test_iter_without_an_input_starts_at_one_and_follows_its_blob():
    workspace, net = blobnet.Workspace(), blobnet.Net()
    net.Iter([], "n")
    workspace.run(net, iterations=3)
    assert workspace["n"].tolist() == [3]
    del workspace["n"]
    workspace["n"] = np.int64([10])
    workspace.run(net, iterations=2)
    assert workspace["n"].tolist() == [12]


@pytest.mark.parametrize("inputs", [["n"], []])
@pytest.mark.parametrize("count", [np.int32([0]), np.int64([0, 0]), np.int64([-1])])
def test_iter_refuses_what_is_no_count(inputs, count):
    workspace, net = blobnet.Workspace({"n": count}), blobnet.Net()
    net.Iter(inputs, "n")
    with pytest.raises(blobnet.Error, match=r"must be|must hold|negative"):
        workspace.run(net)


WARMUP = {"start_warmup_multiplier": 0.5, "constant_warmup_num_iter": 1}
WARMUP |= {"linear_warmup_num_iter": 2}
FACTORS = [
    ("fixed", {}, [1, 1]),
    ("step", {"stepsize": 2, "gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
    ("exp", {"gamma": 0.5}, [1, 0.5, 0.25]),
    ("inv", {"gamma": 1, "power": 2}, [1, 1 / 4, 1 / 9]),
    ("poly", {"max_iter": 4, "power": 0.5}, [1, 0.75**0.5, 0.5**0.5, 0.5, 0, np.nan]),
    ("gate", {"num_iter": 2, "multiplier_1": 3, "multiplier_2": 4}, [3, 3, 4]),
    ("slope", {"num_iter_1": 1, "num_iter_2": 3, "multiplier_1": 4}, [4, 4, 2, 0, 0]),
    ("constantWarmup", {"num_iter": 2}, [0.5, 0.5, 1]),
    ("linearWarmup", {"num_iter": 2, "start_multiplier": 0.5}, [0.5, 0.75, 1, 1]),
    ("pieceWarmup", {"n1": 1, "n2": 3, "m1": 1, "m2": 2, "m3": 3}, [1, 2, 2, 3]),
    ("hill", {"num_iter": 2, "gamma": 1, "power": 1, "end_multiplier": 0.4}, [0, 0.5, 1, 0.5, 0.4]),
    ("alter", {"active_period": 2, "inactive_period": 1}, [1, 1, 0, 1]),
    ("alter", {"active_period": 2, "inactive_period": 1, "active_first": False}, [0, 1, 1, 0]),
    ("cyclical", {"stepsize": 2, "max_lr": 6, "decay": 0.5}, [1, 2, 3, 2, 1, 1.5, 2]),
    ("cosine", {"period": 2, "lr_shrink": 0.5}, [0.5, 0.3, 0.25, 0.15]),
    ("cosine", {"period": 1, "t_mult": 2, "lr_shrink": 1}, [0.5, 0.5, 0.3, 0.5]),
    ("constantThenLinearWarmup", WARMUP, [0.5, 0.5, 0.75, 1, 1]),
    (
        "compositeCyclical",
        {"cyclical_step_size": 1, "cyclical_max_lr": 6, **WARMUP},
        [0.5, 0.5, 0.75, 1, 3, 1],
    ),
    ("compositeCosine", {"cosine_period": 2, **WARMUP}, [0.5, 0.5, 0.75, 0.5, 0.3]),
    (
        "composite",
        {
            "sub_policy_num_iters": [3, 2],
            "sub_policy_0_policy": "fixed",
            "sub_policy_0_lr_scale": 0.5,
            "sub_policy_1_policy": "exp",
            "sub_policy_1_gamma": 0.5,
            "sub_policy_1_lr_scale": 3,
        },
        [0.5, 0.5, 0.5, 0.375, 0.1875, 0.09375],
    ),
]


@pytest.mark.parametrize(("policy", "settings", "factors"), FACTORS)
def test_the_rate_follows_its_policy(policy, settings, factors):
    rates = [
        run("LearningRate", {"n": np.int64([t])}, base_lr=-2.0, policy=policy, **settings)
        for t in range(len(factors))
    ]
    np.testing.assert_allclose(rates, np.float32(factors) * -2, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "cosin"}, "Did you mean 'cosine'"),
        ({"policy": "step"}, "needs the argument 'stepsize'"),
        ({"policy": "step", "stepsize": 0}, "'stepsize' must be positive"),
        ({"policy": "composite", "sub_policy_num_iters": [0]}, "a list of positive counts"),
        ({"policy": "composite", "sub_policy_num_iters": [1]}, "'sub_policy_0_policy' must name"),
        (
            {"policy": "composite", "sub_policy_num_iters": [1], "sub_policy_0_policy": "step"},
            "'sub_policy_0_', policy 'step' needs the argument 'stepsize'",
        ),
    ],
)
def test_a_policy_that_cannot_work_is_refused(arguments, message):
    with pytest.raises(blobnet.Error, match=message):
        run("LearningRate", {"n": np.int64([1])}, base_lr=1.0, **arguments)


def test_a_composite_policy_warns_only_of_what_no_part_reads():
    part = {"sub_policy_0_policy": "exp", "sub_policy_0_gamma": 0.5, "sub_policy_0_power": 2.0}
    with pytest.warns(UserWarning, match="'sub_policy_0_power'") as warned:
        run(
            "LearningRate",
            {"n": np.int64([1])},
            base_lr=1.0,
            policy="composite",
            sub_policy_num_iters=[1],
            **part,
        )
    assert len(warned) == 1
