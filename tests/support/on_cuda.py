"""Loops on a GPU. Each resumes from its folder, dies at a given step, and gives its last bits."""

import contextlib
import hashlib
import os
import signal

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer

import blobnet

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)


def bits(tensors):
    parts = (getattr(x, "to_local", x.detach)().cpu().flatten().contiguous() for x in tensors)
    return hashlib.sha256(
        b"".join(x.view(torch.uint8).numpy().tobytes() for x in parts)
    ).hexdigest()


def loop(folder, scheme, killed_at=None):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.3), nn.Flatten(), nn.Linear(288, 1)
    model = nn.Sequential(*layers).cuda()
    if scheme == "fsdp":
        fully_shard(model)
    else:
        model.to(memory_format=torch.channels_last)
    if scheme in ("ddp", "zero"):
        model = nn.parallel.DistributedDataParallel(model)
        torch.manual_seed(dist.get_rank())
    if scheme == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    else:
        options = {scheme: True} if scheme in ("fused", "capturable") else {}
        optimizer = torch.optim.AdamW(model.parameters(), **options)
    scaler = torch.amp.GradScaler(growth_interval=2, enabled=scheme == "fused")
    random = {"host": torch.default_generator, "device": torch.cuda.default_generators[0]}
    state = {"model": model, "optimizer": optimizer, "scaler": scaler, "random": random}
    db_type = "shards" if dist.is_initialized() else "minidb"
    with blobnet.Checkpointer(folder, every=3, db_type=db_type) as run:
        found = run.restore(state)
        for step in range(found.step + 1 if found else 1, 9):
            optimizer.zero_grad()
            with torch.autocast("cuda", enabled=scaler.is_enabled()):
                loss = model(torch.randn(16, 3, 8, 8).cuda()).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            run.save(step, state)
            if step == killed_at:
                run.wait()
                with contextlib.suppress(RuntimeError, ValueError):
                    dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
    return [found and found.step, bits(model.parameters())]
