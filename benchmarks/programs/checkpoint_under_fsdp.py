"""Races under torchrun, and writes FOLDER/rows.json: `checkpoint_under_fsdp.py FOLDER`.

A time is that of the slower rank. Both libraries sync their files, and have their defaults.
"""

import dataclasses
import itertools
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
import xxhash
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import blobnet
from benchmarks import states
from benchmarks.racing import Contestant, Race, Row

PEER, TARGET, ROUNDS = "torch.distributed.checkpoint", 0.7, 7


class Training:
    """124 million parameters, which with their moments take 1.5 GB."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (*self.model.transformer.h, self.model):
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.state = {"model": self.model, "optimizer": self.optimizer}
        tokens = torch.randint(50_000, (2, 8))[dist.get_rank(), None]
        self.model(tokens, labels=tokens).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._digest = self._digest_now()

    def for_peer(self) -> dict[str, Any]:
        return dict(zip(self.state, get_state_dict(self.model, self.optimizer), strict=True))

    def load_with_peer(self, path: Path) -> None:
        dcp.load(state := self.for_peer(), checkpoint_id=path)
        weights, moments = state.values()
        set_state_dict(
            self.model, self.optimizer, model_state_dict=weights, optim_state_dict=moments
        )

    def forget(self, *, is_new: bool) -> None:
        """A new optimizer has no moments yet, as in a job that resumes."""
        for shard in self._shards():
            shard.zero_()
        if is_new:
            self.optimizer.state.clear()

    def check(self, _: object = None) -> None:
        assert self._digest_now() == self._digest

    def _shards(self) -> Iterator[Any]:
        for parameter in self.model.parameters():
            entry = self.optimizer.state[parameter]
            for tensor in (parameter.detach(), *(entry[key] for key in sorted(entry))):
                yield tensor.to_local() if tensor.ndim else tensor

    def _digest_now(self) -> list[int]:
        return [xxhash.xxh3_64_intdigest(shard.numpy()) for shard in self._shards()]


def on_all_ranks(
    work: Callable[[], object], before: Callable[[], object], check: Callable[[], object]
) -> Contestant:
    def run() -> float:
        dist.barrier()
        start = time.perf_counter()
        work()
        seconds = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        return float(seconds)

    return Contestant(run, before, lambda _: check(), times_itself=True)


def remove(path: Path) -> None:
    dist.barrier()
    if dist.get_rank() == 0:
        states.remove(path)


def races(folder: Path) -> Iterator[Row]:
    training, ours, theirs = Training(), folder / "ours", folder / "theirs"
    what = "GPT-2 and Adam's moments under FSDP2 on two ranks"

    def row(work: str, *contestants: Contestant) -> Row:
        race = Race(dict(zip(("ours", PEER), contestants, strict=True)), ROUNDS)
        return race.row(work, "ours", PEER, TARGET)

    def load_ours(path: Path = ours) -> None:
        blobnet.load(path, into=training.state)

    def load_theirs() -> None:
        training.load_with_peer(theirs)

    def read_back(load: Callable[[], None]) -> None:
        training.forget(is_new=False)
        load()
        training.check()

    yield row(
        f"Save {what}",
        on_all_ranks(
            lambda: blobnet.save(ours, training.state),
            lambda: remove(ours),
            lambda: read_back(load_ours),
        ),
        on_all_ranks(
            lambda: dcp.save(training.for_peer(), checkpoint_id=theirs),
            lambda: remove(theirs),
            lambda: read_back(load_theirs),
        ),
    )
    for is_new, whose in ((True, "a new"), (False, "a running")):

        def forget(is_new: bool = is_new) -> None:
            training.forget(is_new=is_new)

        loads = (on_all_ranks(load, forget, training.check) for load in (load_ours, load_theirs))
        yield row(f"Load {what}, into {whose} job", *loads)

    steps, pending, group = itertools.count(1), [], dist.new_group(backend="gloo")

    def start_theirs() -> None:
        state = training.for_peer()
        pending.append(dcp.async_save(state, checkpoint_id=theirs, process_group=group))

    def finish(wait: Callable[[], object], load: Callable[[], None]) -> None:
        # At once, so that a save which had not copied the state would be found out.
        training.forget(is_new=False)
        wait()
        read_back(load)

    with blobnet.Checkpointer(folder / "run", keep=1) as run:
        yield row(
            f"Stall of a background save of {what}",
            on_all_ranks(
                lambda: run.save(next(steps), training.state),
                lambda: remove(ours),
                lambda: finish(run.wait, lambda: load_ours(folder / "run")),
            ),
            on_all_ranks(
                start_theirs,
                lambda: remove(theirs),
                lambda: finish(pending.pop().result, load_theirs),
            ),
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="torch")
    dist.init_process_group("gloo")
    folder = Path(sys.argv[1])
    rows = [dataclasses.asdict(row) for row in races(folder)]
    if dist.get_rank() == 0:
        (folder / "rows.json").write_text(json.dumps(rows))
    dist.destroy_process_group()
