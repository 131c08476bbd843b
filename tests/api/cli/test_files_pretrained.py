"""`convert --only` and `--max-shard-size`."""

import os
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import blobnet
from blobnet.db.drivers import atomic
from support.cli import report, run
from support.storage import assert_same

OUT = "out/model.safetensors"
EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "hugging_face.py"


def model_of(value):
    return {f"{name}.w": np.full(100, value, "f4") for name in "abcd"}


def export(value, *options, status=0):
    blobnet.save("db", {"model": model_of(value), "epoch": 1})
    return run("convert", "db", OUT, "--only", "model", *options, status=status)


@pytest.mark.parametrize("wrappers", ["", "module.", "_orig_mod.", "_orig_mod.module."])
def test_only_gives_bare_names_and_ties_once(wrappers):
    w = np.ones(2, "f4")
    blobnet.save("db", {"model": {f"{wrappers}in.w": w, f"{wrappers}out.w": w}, "epoch": 1})
    assert not run("convert", "db", OUT, "--only", "model").stderr
    assert list(blobnet.load("out")) == ["in.w"]
    assert b'"__metadata__":{"format":"pt"}' in Path(OUT).read_bytes()


def test_an_entry_that_is_not_there_is_named():
    blobnet.save("db", {"model": model_of(1)})
    assert "Did you mean 'model'" in run("convert", "db", OUT, "--only", "modle", status=2).stderr


SIZES = {(): 1, ("--max-shard-size", "800B"): 3, ("--max-shard-size", "400B"): 5}


@pytest.mark.parametrize("first", SIZES)
@pytest.mark.parametrize("second", SIZES)
def test_an_export_takes_the_place_of_all_of_an_older_one_but_only_by_force(first, second):
    export(1, *first)
    assert "--force" in export(2, *second, status=2).stderr
    export(2, *second, "--force")
    assert_same(blobnet.load("out"), model_of(2))
    assert len(os.listdir("out")) == SIZES[second]


@pytest.mark.parametrize("first", [(), ("--max-shard-size", "800B")])
def test_an_export_that_fails_before_its_index_leaves_the_older_one(first):
    export(1, *first)
    with mock.patch.object(atomic, "write_atomically", side_effect=OSError(28, "No space")):
        export(2, "--max-shard-size", "400B", "--force", status=2)
    assert_same(blobnet.load("out"), model_of(1))


def test_only_does_not_replace_the_shards_that_it_reads():
    export(1, "--max-shard-size", "800B")
    assert "in place" in run("convert", "out", OUT, "--only", "a", "--force", status=2).stderr
    assert report("convert", "out", OUT, "--force")["written"] == 4
    assert os.listdir("out") == ["model.safetensors"]
    assert_same(blobnet.load("out"), model_of(1))


def test_a_model_of_transformers_goes_into_a_run_and_out_with_the_same_logits(capsys):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 8, "n_positions": 16, "vocab_size": 32}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained("hub", max_shard_size="2KB")
    example = runpy.run_path(str(EXAMPLE))
    example["round_trip"]("hub", "work")
    assert capsys.readouterr().out.count("gives the same logits") == 2

    run("convert", "work/run", OUT, "--only", "model", "--max-shard-size", "2KB")
    config.save_pretrained("out")
    assert "model.safetensors.index.json" in os.listdir("out")
    again = transformers.GPT2LMHeadModel.from_pretrained("out")
    assert torch.equal(example["logits_of"](again), example["logits_of"](model))


@pytest.mark.parametrize(
    ("keys", "only"),
    [
        (["module.body.w", "module.head.w"], "body"),
        (["module.body.w", "module.head.w"], "module.body"),
        (["model/module.w", "model/module.b"], "model/w"),
        (["ck/model/module.w", "ck/step"], "ck/model"),
        (["model/module._orig_mod.body.w", "model/module._orig_mod.head.w"], "model/body"),
        (["model/w", "model.ema/w", "model_ema/w"], "model"),
    ],
)
def test_only_takes_one_entry_or_submodule_at_any_depth(keys, only):
    blobnet.save("db", {key: np.full(1, n) for n, key in enumerate(keys)})
    run("convert", "db", OUT, "--only", only)
    assert_same(blobnet.load(OUT), {"w": np.full(1, 0)})
