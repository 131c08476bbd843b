"""A user's training script, with switches. An epoch has 11 batches, and so 6 steps."""

import contextlib
import hashlib
import importlib
import os
import random
import re
import resource
import signal
from pathlib import Path

import accelerate
import numpy as np
import peft
import torch
import transformers
from torch.distributed.tensor import DTensor
from transformers import GPT2Config, GPT2LMHeadModel, Seq2SeqTrainer, TrainerCallback

import blobnet.transformers
from blobnet.db.drivers import filesystem

ARGUMENTS = {
    "max_steps": 14,
    "save_steps": 4,
    "logging_steps": 3,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 2,
    "learning_rate": 1e-2,
    "warmup_steps": 2,
    "use_cpu": True,
    "report_to": "none",
    "disable_tqdm": True,
    "log_level": "error",
    "log_level_replica": "error",
}


class Mixed(blobnet.transformers.Trainer, Seq2SeqTrainer):
    pass


class Noting(transformers.Trainer):
    """Keeps a file of its own in each step, as trl's trainers do."""

    def _save_checkpoint(self, model, trial):
        super()._save_checkpoint(model, trial)
        step = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        (step / "note").write_text("noted")


class Early(blobnet.transformers.Trainer, Noting):
    def _save_checkpoint(self, model, trial):
        os.makedirs(f"{self.args.output_dir}/checkpoint-{self.state.global_step}/early")
        super()._save_checkpoint(model, trial)


class Transposing(blobnet.transformers.Trainer):
    """Exports a weight under its own name, but in another form, as some models do."""

    def _save(self, output_dir=None, state_dict=None):
        state, name = self.model.state_dict(), "transformer.h.0.attn.c_proj.weight"
        super()._save(output_dir, state | {name: state[name].T.contiguous()})


class Unstorable(blobnet.transformers.Trainer):
    def create_scheduler(self, *arguments, **options):
        super().create_scheduler(*arguments, **options).handle = object()


TRAINERS = {"ours": blobnet.transformers.Trainer, "stock": transformers.Trainer}
TRAINERS |= {"seq2seq": Mixed, "noting": Early, "transposing": Transposing, "odd": Unstorable}


class Events(TrainerCallback):
    def __init__(self, signals):
        self.signals, self.steps, self.saved = signals, [], []

    def on_step_end(self, args, state, control, **_):
        self.steps.append(state.global_step)
        if number := self.signals.get(state.global_step):
            os.kill(os.getpid(), number)

    def on_save(self, args, state, control, **_):
        folder = f"{args.output_dir}/checkpoint-{state.global_step}"
        self.saved.append([state.global_step, os.path.isfile(f"{folder}/trainer_state.json")])


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def masking(rows):
    tokens = torch.stack([row["input_ids"] for row in rows])
    is_masked = torch.rand(tokens.shape) < (random.random() + np.random.random()) / 4
    return {"input_ids": tokens.masked_fill(is_masked, 0), "labels": tokens}


def new_model(seed=0, lora=False, dropout=0.1, layers=1, frozen=None, normed=False):
    transformers.set_seed(seed)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    sizes = {"n_layer": layers, "n_embd": 16, "n_head": 2, "vocab_size": 999, "n_positions": 8}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))
    if frozen:
        model.get_submodule(frozen).requires_grad_(False)
    if normed:
        model.transformer.drop = torch.nn.BatchNorm1d(8)
    if lora:
        config = peft.LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM")
        return peft.get_peft_model(model, config)
    return model


def weights_of(model):
    state = model.state_dict().values()
    return torch.cat([(x.full_tensor() if isinstance(x, DTensor) else x).flatten() for x in state])


def bits_of(model):
    return hashlib.sha256(weights_of(model).cpu().numpy()).hexdigest()


def die_before(method, pattern):
    """Die at the first call of the file system whose last path matches."""
    proceed = getattr(filesystem.current, method)

    def call(*paths):
        if re.search(pattern, paths[-1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return proceed(*paths)

    setattr(filesystem.current, method, call)


class Before(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def use_fsdp(trainer):
    """accelerate turns FSDP on only for accelerators, though it runs on gloo."""
    state = trainer.accelerator.state
    state.distributed_type, trainer.is_fsdp_enabled = accelerate.DistributedType.FSDP, True
    accelerate.PartialState().distributed_type = state.distributed_type
    state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2, auto_wrap_policy="transformer_based_wrap", state_dict_type="FULL_STATE_DICT"
    )


def warm_up():
    """Import what each job otherwise would. Training here would leave threads, and settings."""
    shards = "shards.shard_reader", "shards.shard_writer"
    for part in ("ranks.pytorch", *shards, "state.adapters.pytorch"):
        importlib.import_module(f"blobnet.db.{part}")
    importlib.import_module("blobnet._formats.hugging_face")
    importlib.import_module("transformers.training_args_seq2seq")
    with contextlib.suppress(ImportError):
        importlib.import_module("torchdata.stateful_dataloader")


def run(folder, *, pretrained=False, model=None, **options):
    if not pretrained:
        return train(folder, model=model, **options)
    if (model or {}).get("lora"):
        return {"bits": bits_of(peft.PeftModel.from_pretrained(new_model(), folder))}
    return {"bits": bits_of(GPT2LMHeadModel.from_pretrained(folder))}


def train(
    folder,
    *,
    trainer="ours",
    resume=None,
    model=None,
    data_seed=0,
    masks=False,
    streams=False,
    scores=None,
    patience=None,
    scales=False,
    fsdp=False,
    kill_at=None,
    kill_in_save=None,
    term_at=None,
    fill_disk_at=None,
    export=None,
    later_arguments=None,
    **arguments,
):
    """`scores` are those of the evaluations, by step."""
    rows = torch.randint(999, (44, 8), generator=torch.Generator().manual_seed(data_seed))
    rows = [{"input_ids": row, "labels": row} for row in rows]
    kind = transformers.Seq2SeqTrainingArguments
    args = (kind if trainer == "seq2seq" else kind.__base__)(folder, **ARGUMENTS | arguments)
    vars(args).update(later_arguments or {})
    is_last_rank = args.process_index == args.world_size - 1
    events = Events({kill_at: signal.SIGKILL, term_at: signal.SIGTERM} if is_last_rank else {})
    callbacks = [events, *([transformers.EarlyStoppingCallback(patience)] if patience else [])]
    if kill_in_save is not None and is_last_rank:
        callbacks.append(Before(8, lambda: die_before(*kill_in_save)))
    if fill_disk_at and args.process_index == 0:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limit = resource.RLIMIT_FSIZE, (30_000, 30_000)
        callbacks.append(Before(fill_disk_at, lambda: resource.setrlimit(*limit)))
    made = TRAINERS[trainer](
        new_model(**model or {}),
        args,
        data_collator=masking if masks else None,
        train_dataset=Stream(rows) if streams else rows,
        eval_dataset=rows[:4],
        compute_metrics=scores and (lambda _: {"score": scores[str(made.state.global_step)]}),
        callbacks=callbacks,
    )
    made.remove_callback(transformers.PrinterCallback)
    if scales:
        made.accelerator.scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    if fsdp:
        use_fsdp(made)
    made.train(resume)
    if export:
        made.save_model(export)
    is_timed = ("_runtime", "_per_second")
    return {
        "bits": bits_of(made.model),
        "sample": weights_of(made.model)[::50].tolist(),
        "log": [
            {name: value for name, value in entry.items() if not name.endswith(is_timed)}
            for entry in made.state.log_history
        ],
        "scale": scales and made.accelerator.scaler.get_scale(),
        "is_sharded": any(isinstance(x, DTensor) for x in made.model.parameters()),
        "steps": events.steps,
        "saved": events.saved,
        "best": made.state.best_model_checkpoint,
    }
