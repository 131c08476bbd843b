"""`blobnet.transformers.Trainer`, in real jobs. By default they save at 4, 8, 12 and 14."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import blobnet
from blobnet.db.drivers import locks
from support import trainers

pytestmark = pytest.mark.slow

if not all(map(importlib.util.find_spec, ["transformers", "accelerate", "peft"])):
    pytest.skip("needs the frameworks", allow_module_level=True)

LORA = {"model": {"lora": True}}
BEST = {
    "eval_strategy": "steps",
    "eval_steps": 4,
    "metric_for_best_model": "score",
    "load_best_model_at_end": True,
    "scores": {4: 0.9, 8: 0.5, 12: 0.1, 14: 0.3},
}


@pytest.fixture(scope="module")
def job():
    with trainers.launcher() as launch:
        yield launch


@pytest.fixture(scope="module")
def unbroken(job, tmp_path_factory):
    """Gives a finished job, and copies its folder `to` a place."""
    finished = {}

    def finish(to=None, **options):
        if (key := json.dumps(options, sort_keys=True)) not in finished:
            folder = tmp_path_factory.mktemp("unbroken")
            finished[key] = folder, job(folder, **options)
        if to is not None:
            shutil.copytree(finished[key][0], to)
        return finished[key][1]

    return finish


def steps_in(folder):
    return sorted(int(path.name.partition("-")[2]) for path in Path(folder).glob("checkpoint-*"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def largest_in(folder):
    return max(Path(folder).iterdir(), key=lambda path: path.stat().st_size)


def assert_same(resumed, expected):
    assert resumed.log == expected.log
    assert [rank.bits for rank in resumed.ranks] == [rank.bits for rank in expected.ranks]


@pytest.mark.parametrize("options", [{}, LORA], ids=["whole", "lora"])
def test_a_job_killed_twice_ends_as_an_unbroken_one_of_the_stock_trainer(job, unbroken, options):
    job("run", kill_at=6, **options)
    job("run", resume=True, kill_at=11, **options)
    resumed = job("run", resume=True, **options)
    assert (resumed.steps[0], resumed.warnings) == (9, "")
    assert resumed.saved == [[12, True], [14, True]]
    assert_same(resumed, unbroken(**options))
    assert_same(resumed, unbroken(trainer="stock", **options))


EPOCHS = {"eval_strategy": "epoch", "logging_strategy": "epoch"}
WAYS_TO_TRAIN = {
    "a collator that masks": (9, {"masks": True}),
    "workers that mask": (11, {"masks": True, "dataloader_num_workers": 1, "save_steps": 10}),
    "grouped by length": (11, {"train_sampling_strategy": "group_by_length", "save_steps": 10}),
    "a stream that has run out once": (9, {"streams": True}),
    "saved by epoch": (7, {"save_strategy": "epoch", **EPOCHS}),
    "saved just before an epoch's evaluation": (7, {"save_steps": 6, **EPOCHS}),
    "saved when best": (9, BEST | {"save_strategy": "best", "load_best_model_at_end": False}),
    "evaluated on start": (9, BEST | {"eval_on_start": True, "scores": BEST["scores"] | {0: 0}}),
    "a gradient scaler": (9, {"scales": True}),
    "exported in another form": (9, {"trainer": "transposing"}),
    "mixed with Seq2SeqTrainer": (9, {"trainer": "seq2seq"}),
}


@pytest.mark.parametrize(("kill_at", "options"), WAYS_TO_TRAIN.values(), ids=WAYS_TO_TRAIN)
def test_a_resume_is_exact(job, kill_at, options):
    stock = job("stock", **options | {"trainer": "stock", "save_total_limit": 1})
    job("run", kill_at=kill_at, **options)
    resumed = job("run", resume=True, **options)
    assert (resumed.steps[0] > 1, resumed.warnings, resumed.scale) == (True, "", stock.scale)
    assert_same(resumed, stock)


@pytest.mark.parametrize(
    ("moment", "left"),
    [
        (["sync", "part-"], [4]),
        (["rename", "run/checkpoint-8$"], [4]),
        (["sync", "run$"], [4, 8]),
        (["rename", r"\.tmp/[0-9a-f]{16}$"], [4, 8]),
    ],
    ids=["writing", "written", "renamed", "deleting"],
)
def test_a_kill_in_a_save_leaves_only_whole_steps(job, unbroken, moment, left):
    job("run", kill_in_save=moment, save_total_limit=1)
    assert steps_in("run") == left
    resumed = job("run", resume=True, save_total_limit=1)
    assert (resumed.steps[0], resumed.warnings) == (left[-1] + 1, "")
    assert os.listdir("run") == ["checkpoint-14"]
    assert_same(resumed, unbroken())


def test_a_rank_killed_in_a_save_fails_the_other_and_leaves_the_last_step(job):
    first = job("run", ranks=2, kill_in_save=["sync", "part-"])
    assert "Rank 1 has exited" in first.error
    assert os.listdir("run") == ["checkpoint-4"]


def test_a_full_disk_fails_on_every_rank_and_loses_nothing(job):
    failed = job("run", ranks=2, fill_disk_at=8, fails=True, **BEST)
    assert all("File too large" in rank.error for rank in failed.ranks)
    assert os.listdir("run") == ["checkpoint-4"]


def test_a_finished_run_takes_no_further_step_unless_it_is_made_longer(job, unbroken):
    expected = unbroken(to="run")
    again = job("run", resume=True)
    assert again.steps == []
    assert_same(again, expected)
    assert job("run", resume=True, max_steps=16).steps == [15, 16]


DAMAGE = {
    "weights": lambda step: flip_a_bit(step / "model.safetensors"),
    "moments": lambda step: flip_a_bit(largest_in(step / "state.shards")),
    "trainer state": lambda step: os.truncate(step / "trainer_state.json", 99),
    "lost db": lambda step: shutil.rmtree(step / "state.shards"),
}


@pytest.mark.parametrize("harm", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_step_is_passed_over_and_set_aside(job, unbroken, harm):
    expected = unbroken(to="run")
    harm(Path("run/checkpoint-14"))
    resumed = job("run", resume=True)
    assert "Passing over" in resumed.warnings
    assert "checkpoint-14" in resumed.warnings
    assert resumed.steps == [13, 14]
    assert_same(resumed, expected)
    assert (steps_in("run"), steps_in("run/_abandoned")) == ([4, 8, 12, 14], [14])


def test_a_named_step_falls_back_too_and_later_ones_are_set_aside(job, unbroken):
    expected = unbroken(to="run")
    flip_a_bit(Path("run/checkpoint-8/model.safetensors"))
    job("run", resume="run/checkpoint-8/", kill_at=9)
    assert (steps_in("run"), steps_in("run/_abandoned")) == ([4, 8], [8, 12, 14])
    assert_same(job("run", resume=True), expected)


def test_a_fresh_start_in_a_used_folder_never_resumes_the_old_run(job, unbroken):
    unbroken(to="run")
    job("run", data_seed=1, save_steps=5, kill_at=6)
    assert (steps_in("run"), steps_in("run/_abandoned")) == ([5], [4, 8, 12, 14])


def test_an_edited_config_costs_no_step(job, unbroken):
    unbroken(to="run")
    Path("run/checkpoint-14/config.json").write_text("{}")
    resumed = job("run", resume=True)
    assert resumed.steps == []
    assert "config.json is not as it was saved" in resumed.warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": "run/checkpoint-5"}, "Beside it are checkpoint-4, checkpoint-8"),
        ({"resume": "run/checkpoint-4"}, "CorruptDBError: Cannot resume from run/checkpoint-4"),
        ({"resume": True, "model": {"layers": 2}}, "checkpoint lacks 12"),
        ({"resume": True, "model": {"frozen": "transformer.wpe"}}, "differ in 'transformer.wpe"),
    ],
)
def test_a_resume_that_cannot_be_made_raises(job, unbroken, options, message):
    unbroken(to="run")
    flip_a_bit(Path("run/checkpoint-4/model.safetensors"))
    assert message in job("run", fails=True, **options).error
    assert steps_in("run") == [4, 8, 12, 14]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_seed": 1}, "Batch 4 of epoch 1 is not the one"),
        ({"per_device_train_batch_size": 2}, "will not see the examples"),
    ],
)
def test_other_data_gives_a_warning(job, unbroken, change, message):
    unbroken(to="run")
    assert message in job("run", resume="run/checkpoint-8", max_steps=9, **change).warnings


def test_a_run_of_the_stock_trainer_goes_on_past_its_torn_steps(job, unbroken):
    expected = unbroken(to="run", trainer="stock")
    os.remove("run/checkpoint-14/trainer_state.json")
    os.truncate("run/checkpoint-12/optimizer.pt", 9999)
    os.truncate("run/checkpoint-8/model.safetensors", 9999)
    job("run", resume=True, kill_at=9)
    resumed = job("run", resume=True, save_total_limit=2)
    assert (resumed.bits, resumed.steps[0], resumed.warnings) == (expected.bits, 9, "")
    assert (steps_in("run"), steps_in("run/_abandoned")) == ([12, 14], [8, 12, 14])


def test_what_a_stock_checkpoint_lacks_is_not_passed_over_in_silence(job, unbroken):
    unbroken(to="run", trainer="stock")
    assert "lacks 12" in job("run", resume=True, model={"layers": 2}, fails=True).error
    os.remove("run/checkpoint-12/rng_state.pth")
    assert "start afresh" in job("run", resume="run/checkpoint-12").warnings


def test_the_best_step_is_not_taken_for_another_runs_of_that_number(job, unbroken):
    expected = unbroken(to="run", **BEST)
    job("other", data_seed=1, max_steps=4)
    resumed = job("other", resume="run/checkpoint-12", **BEST)
    assert (resumed.best, resumed.bits) == ("run/checkpoint-4", expected.bits)


@pytest.mark.parametrize("options", [{}, LORA], ids=["whole", "lora"])
def test_steps_and_the_saved_model_are_pretrained_folders(job, options):
    trained = job("run", max_steps=2, export="out", **options)
    assert job("run/checkpoint-2", pretrained=True, **options).bits == trained.bits
    assert job("out", pretrained=True, **options).bits == trained.bits
    assert blobnet.load("run/checkpoint-2").keys() == blobnet.load("out").keys()


def test_no_weight_is_stored_twice(unbroken):
    unbroken(to="run")
    assert blobnet.load("run/checkpoint-4/state.shards", names=["model"]) == {"model": {}}


def test_a_lora_step_shares_its_base_even_after_a_resume(job):
    job("run", kill_at=9, **LORA)
    job("run", resume=True, **LORA)
    bases = [largest_in(f"run/checkpoint-{step}/base.shards") for step in (4, 8, 12, 14)]
    assert len({base.stat().st_ino for base in bases}) == 1
    assert "wte" not in str(blobnet.load("run/checkpoint-14/state.shards", names=["model"]))


def test_an_adapter_is_never_resumed_onto_another_base(job, unbroken):
    expected = unbroken(to="run", **LORA)
    other = {"resume": "run/checkpoint-12", "model": {"lora": True, "seed": 1}}
    resumed = job("elsewhere", **other)
    assert "other base weights" in resumed.warnings
    assert_same(resumed, expected)

    flip_a_bit(largest_in("run/checkpoint-12/base.shards"))
    assert "Load the base model that the run had" in job("run", fails=True, **other).error
    mended = job("run", resume="run/checkpoint-12", **LORA)
    assert "the next step stores it" in mended.warnings
    assert_same(mended, expected)
    blobnet.verify("run/checkpoint-14/base.shards")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"save_total_limit": 2}, [4, 14]),
        ({"save_total_limit": 1, **LORA}, [4]),
        ({"save_total_limit": 3, "greater_is_better": False}, [8, 12, 14]),
    ],
)
def test_the_best_step_is_kept_and_loaded_though_the_run_has_moved(job, options, kept):
    stock = job("stock", trainer="stock", **BEST, **options)
    job("old", kill_at=10, **BEST, **options)
    os.rename("old", "run")
    resumed = job("run", resume=True, **BEST, **options)
    assert_same(resumed, stock)
    assert resumed.best == stock.best.replace("stock", "run")
    assert steps_in("run") == steps_in("stock") == kept


def test_a_damaged_best_step_is_an_error_and_deletes_nothing(job, unbroken):
    unbroken(to="run", **BEST)
    shutil.rmtree("run/checkpoint-14")
    flip_a_bit(Path("run/checkpoint-4/model.safetensors"))
    failed = job("run", resume=True, save_total_limit=1, fails=True, **BEST)
    assert "the best model is lost" in failed.error
    assert steps_in("run") == [4, 14]


def test_early_stopping_keeps_its_count_and_its_decision(job):
    stock = job("stock", trainer="stock", patience=2, **BEST)
    job("run", kill_at=10, patience=2, **BEST)
    for steps in ([9, 10, 11, 12], []):
        resumed = job("run", resume=True, patience=2, **BEST)
        assert resumed.steps == steps
        assert_same(resumed, stock)


def test_only_the_model_is_saved_on_request_and_a_resume_says_so(job, unbroken):
    job("run", kill_at=10, save_only_model=True, **BEST)
    assert blobnet.load("run/checkpoint-8/state.shards").keys() == {"record", "model"}
    resumed = job("run", resume=True, save_only_model=True, **BEST)
    assert "start afresh" in resumed.warnings
    unbroken(to="whole")
    assert resumed.bits == job("whole/checkpoint-4", pretrained=True).bits


def test_nothing_is_saved_without_a_strategy(job):
    job("run", save_strategy="no", max_steps=2)
    assert os.listdir("run") == []
    assert "No valid checkpoint" in job("run", resume=True, fails=True).error


def test_the_files_of_other_trainers_are_kept_and_checked(job):
    job("run", trainer="noting", max_steps=5)
    assert {"note", "early"} <= set(os.listdir("run/checkpoint-5"))
    flip_a_bit(Path("run/checkpoint-5/note"))
    assert "its note is not as it was saved" in job("run", resume=True, max_steps=5).warnings


def test_two_ranks_are_killed_fall_back_together_and_end_with_the_same_bits(job, unbroken):
    options = {"ranks": 2, "masks": True, "model": {"normed": True}}
    job("run", kill_at=13, **options)
    flip_a_bit(largest_in("run/checkpoint-12/state.shards"))
    resumed = job("run", resume=True, **options)
    assert all("Passing over" in rank.warnings and rank.steps[0] == 9 for rank in resumed.ranks)
    assert_same(resumed, unbroken(trainer="stock", **options))


def test_sigterm_to_one_rank_stops_both_at_a_step_that_resumes_exactly(job, unbroken):
    options = {"ranks": 2, "enable_jit_checkpoint": True, **EPOCHS, **LORA}
    stopped = job("run", term_at=5, **options)
    assert [rank.steps[-1] for rank in stopped.ranks] == [5, 5]
    assert steps_in("run") == [4, 5]
    assert_same(job("run", resume=True, **options), unbroken(trainer="stock", **options))


@pytest.mark.parametrize("ranks", [1, 3])
def test_another_number_of_ranks_agrees_within_rounding(job, unbroken, ranks):
    options = {"model": {"dropout": 0}, "dataloader_drop_last": True, "optim": "adamw_torch"}
    options |= {"gradient_accumulation_steps": 1, "max_steps": 8, "adam_epsilon": 1e-4}
    expected = unbroken(to="run", ranks=2, per_device_train_batch_size=3, **options)
    options |= {"ranks": ranks, "per_device_train_batch_size": 6 // ranks}
    resumed = job("run", resume="run/checkpoint-4", **options)
    assert resumed.steps == [5, 6, 7, 8]
    np.testing.assert_allclose(resumed.sample, expected.sample, atol=1e-5)


@pytest.mark.parametrize(
    "options", [BEST | {"greater_is_better": False}, LORA], ids=["all", "lora"]
)
def test_fsdp_resumes_with_the_same_bits_and_in_one_process(job, options):
    sharded = {"ranks": 2, "fsdp": True, **options}
    expected = job("unbroken", **sharded)
    job("run", kill_at=10, **sharded)
    assert not list(Path("run").rglob("*.safetensors"))
    resumed = job("run", resume=True, export="out", **sharded)
    assert (resumed.is_sharded, resumed.steps[0], resumed.warnings) == (True, 9, "")
    assert_same(resumed, expected)
    assert job("out", pretrained=True, **options).bits == expected.bits
    assert job("run", resume=True, per_device_train_batch_size=8, **options).bits == expected.bits


@pytest.mark.parametrize(
    "arguments",
    [
        # Given later, since the arguments themselves refuse it where it is not installed.
        {"later_arguments": {"deepspeed": "zero3.json"}},
        {"push_to_hub": True},
        {"save_on_each_node": True},
        {"optim": "galore_adamw"},
    ],
    ids=["deepspeed", "hub", "each node", "galore"],
)
def test_what_cannot_be_honoured_is_refused_at_construction(job, arguments):
    assert "blobnet's Trainer does not support" in job("run", fails=True, **arguments).error
    assert not os.path.exists("run")


def test_a_state_that_cannot_be_stored_is_refused_long_before_the_first_save(job):
    failed = job("run", trainer="odd", save_steps=10**6, max_steps=10**6, fails=True)
    assert "handle" in failed.error


def test_a_second_trainer_in_one_folder_is_refused(job):
    os.mkdir("run")
    with locks.claim("run", "checkpoint-%d"):
        assert "another Trainer is saving there" in job("run", fails=True).error
