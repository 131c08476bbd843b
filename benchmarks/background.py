"""How long a background save of GPT-2 holds up training, beside one plain copy of the arrays."""

import itertools
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as orbax
import torch
import torch.distributed.checkpoint as distributed

import blobnet
from benchmarks import states
from benchmarks.racing import Contestant, Race, Row, report
from benchmarks.states import Arrays


def blocking(state: Arrays, folder: Path, rounds: int = 9) -> Iterator[Row]:
    """Each save is waited for, untimed, before the next contestant starts."""
    import jax.numpy as jnp

    logging.getLogger("absl").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="torch")
    tensors = {name: torch.from_numpy(array) for name, array in state.items()}
    on_jax = {name: jnp.asarray(array) for name, array in state.items()}
    spare = {name: array.copy() for name, array in state.items()}
    steps = itertools.count(1)
    run, jax_run = (blobnet.Checkpointer(folder / name, keep=1) for name in ("ours", "ours on JAX"))
    manager = orbax.CheckpointManager(
        folder / "orbax", options=orbax.CheckpointManagerOptions(max_to_keep=1)
    )

    def copy_into_kept_memory() -> None:
        for name, array in state.items():
            spare[name][...] = array

    def with_torch() -> Any:
        return distributed.async_save(tensors, checkpoint_id=folder / "torch", no_dist=True)

    race = Race(
        {
            "ours": Contestant(
                lambda: run.save(next(steps), state),
                check=lambda _: states.check_equal(run.restore().state, state),
            ),
            "a plain copy": Contestant(lambda: [array.copy() for array in state.values()]),
            "a copy into kept memory": Contestant(copy_into_kept_memory),
            "Orbax, NumPy arrays": Contestant(
                lambda: manager.save(next(steps), args=orbax.args.StandardSave(dict(state))),
                check=lambda _: manager.wait_until_finished(),
            ),
            "ours, JAX arrays": Contestant(
                lambda: jax_run.save(next(steps), on_jax),
                check=lambda _: states.check_equal(_restored(jax_run, state), state),
            ),
            "Orbax, JAX arrays": Contestant(
                lambda: manager.save(next(steps), args=orbax.args.StandardSave(on_jax)),
                check=lambda _: manager.wait_until_finished(),
            ),
            "torch.distributed.checkpoint": Contestant(
                with_torch, lambda: states.remove(folder / "torch"), lambda saving: saving.result()
            ),
        },
        rounds,
    )
    run.close()
    jax_run.close()
    manager.close()
    work = "Background save of GPT-2, time blocked"
    for peer in [name for name in list(race.times)[1:] if "JAX" not in name]:
        yield race.row(work, "ours", peer, 1.25 if "copy" in peer.split() else None)
    yield race.row(f"{work}, JAX arrays", "ours, JAX arrays", "Orbax, JAX arrays", 1.0)


def _restored(run: blobnet.Checkpointer, like: Arrays) -> Arrays:
    return run.restore({name: np.empty_like(array) for name, array in like.items()}).state


def main() -> int:
    with states.scratch() as folder:
        return report(blocking(states.gpt2(), folder))


if __name__ == "__main__":
    sys.exit(main())
