"""Takes a language model from the Hugging Face hub into a run, and out again for `from_pretrained`.

python hugging_face.py MODEL WORK_FOLDER, where MODEL is a folder, or such as distilbert/distilgpt2
"""

import os
import subprocess
import sys

import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM

import blobnet


def logits_of(model: torch.nn.Module) -> torch.Tensor:
    with torch.no_grad():
        return model.eval()(torch.arange(16)[None]).logits


def round_trip(source: str, work: str) -> None:
    config = AutoConfig.from_pretrained(source)
    model = blobnet.load(source, into=AutoModelForCausalLM.from_config(config))
    with blobnet.Checkpointer(f"{work}/run") as run:
        run.save(1, {"model": model, "optimizer": torch.optim.AdamW(model.parameters())})

    expected = logits_of(AutoModelForCausalLM.from_pretrained(source))
    for name, options in {"whole": [], "sharded": ["--max-shard-size", "100MB"]}.items():
        out = f"{work}/{name}"
        convert = ["convert", f"{work}/run", f"{out}/model.safetensors", "--only", "model"]
        subprocess.run([sys.executable, "-m", "blobnet", *convert, *options], check=True)
        config.save_pretrained(out)
        if not torch.equal(logits_of(AutoModelForCausalLM.from_pretrained(out)), expected):
            sys.exit(f"{out} gives other logits.")
        print(f"{out} gives the same logits.")


if __name__ == "__main__":
    source, work = sys.argv[1:]
    if not os.path.isdir(source):
        source = snapshot_download(source, allow_patterns=["config.json", "model*.safetensors*"])
    round_trip(source, work)
