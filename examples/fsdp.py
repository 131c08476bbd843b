"""Training under FSDP2. Kill it at any moment, and start it again on any number of ranks.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 fsdp.py RUN_FOLDER [STEP_AT_WHICH_TO_DIE]
"""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import blobnet

STEPS = 40


def train(folder: str, dies_at: int | None) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    x = torch.randn(960, 8)
    y = x.sin().sum(1, keepdim=True)

    model = nn.Sequential(nn.Linear(8, 50), nn.Tanh(), nn.Linear(50, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    batches = blobnet.batches(len(x), 48, seed=0)
    state = {"model": model, "optimizer": optimizer, "batches": batches}

    with blobnet.Checkpointer(folder, every=10, keep=2) as run:
        found = run.restore(state)
        if rank == 0:
            print(f"Resuming from step {found.step}." if found else "Starting afresh.", flush=True)
        for step in range(found.step + 1 if found else 1, STEPS + 1):
            rows = next(batches)[rank::size]
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
            run.save(step, state)
            if step == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)

    loss = nn.functional.mse_loss(model(x), y).item()
    if rank == 0:
        print("Loss:", loss)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else None)
    dist.destroy_process_group()
