"""One small model and its training, under each of PyTorch's ways to spread them over ranks."""

import hashlib

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

BATCH = 12


class Model(nn.Module):
    """Odd sizes make shards uneven, and the one row of `out` leaves most ranks an empty one."""

    def __init__(self, noisy, width):
        super().__init__()
        self.first, self.second = nn.Linear(5, 5), nn.Linear(5, 5)
        self.noise = nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(0.2)) if noisy else nn.Identity()
        self.block = nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 5))
        self.out, self.twin = nn.Linear(5, 1), nn.Linear(5, 1)
        self.twin.weight = self.out.weight
        self.second.requires_grad_(False)

    def forward(self, x):
        x = self.block(self.second(self.noise(self.first(x).tanh())))
        return self.out(x) + self.twin(x.tanh())


class Job:
    """Unless `noisy`, every scheme computes the same on any number of ranks, within rounding."""

    def __init__(self, scheme, *, noisy=False, seed=0, optimizer=torch.optim.AdamW, **settings):
        self.rank, self.size = (
            (0, 1) if scheme == "plain" else (dist.get_rank(), dist.get_world_size())
        )
        torch.manual_seed(seed)
        with torch.device("meta" if scheme == "meta" else "cpu"):
            self.model = Model(noisy, width=6)
        getattr(self, f"_{scheme}")()
        parameters = list(self.model.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {"params": [p for p in parameters if p.ndim == 1], "lr": 0.02},
        ]
        if scheme == "zero":
            self.optimizer = ZeroRedundancyOptimizer(groups, optimizer, lr=0.01, **settings)
        else:
            self.optimizer = optimizer(groups, lr=0.01, **settings)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.state = {"optimizer": self.optimizer, "model": self.model, "schedule": self.schedule}
        if noisy:
            torch.manual_seed(seed + self.rank)
            self.state["random"] = torch.default_generator

    def _plain(self):
        pass

    def _ddp(self, **options):
        self.model = nn.parallel.DistributedDataParallel(self.model, **options)

    _zero = _ddp

    def _ddp_unsynced(self):
        self._ddp(broadcast_buffers=False)

    def _fsdp(self, mesh=None, **options):
        mesh = init_device_mesh("cpu", (self.size,)) if mesh is None else mesh
        for module in (self.model.block, self.model):
            fully_shard(module, mesh=mesh, **options)

    def _mixed(self):
        mesh, half, full = init_device_mesh("cpu", (self.size,)), torch.bfloat16, torch.float32
        fully_shard(self.model.noise, mesh=mesh, mp_policy=MixedPrecisionPolicy(full, full, half))
        self._fsdp(mesh, mp_policy=MixedPrecisionPolicy(half, full))

    def _wrapped(self):
        self.model.block = checkpoint_wrapper(self.model.block)
        self._fsdp()
        self.model = torch.compile(self.model, backend="eager")

    def _meta(self):
        self._fsdp()
        self.model.to_empty(device="cpu")

    def _hsdp(self):
        self._fsdp(init_device_mesh("cpu", (2, self.size // 2), mesh_dim_names=("copy", "shard")))

    def _tp(self, mesh=None):
        mesh = init_device_mesh("cpu", (self.size,)) if mesh is None else mesh
        parallelize_module(self.model.block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        self.rank, self.size = self.rank // mesh.size(), self.size // mesh.size()

    def _fsdp_tp(self):
        mesh = init_device_mesh("cpu", (self.size // 2, 2), mesh_dim_names=("data", "tensor"))
        self._tp(mesh["tensor"])
        self._fsdp(mesh["data"])

    def batch(self, step):
        rows = torch.randn(BATCH, 5, generator=torch.Generator().manual_seed(step))
        return rows[self.rank :: self.size]

    def train(self, *steps):
        for step in steps:
            self.optimizer.zero_grad()
            self.model(self.batch(step)).float().square().mean().backward()
            self.optimizer.step()
            self.schedule.step()
        return self

    def evaluate(self):
        with torch.no_grad():
            output = self.model.eval()(self.batch(0))
        self.model.train()
        return output.flatten().tolist()

    def weights(self):
        return torch.cat([whole(x).flatten() for x in self.model.state_dict().values()]).tolist()

    def digest(self):
        """Of all that this rank holds."""
        moments = getattr(self.optimizer, "optim", self.optimizer)
        held = [*self.model.state_dict().values()]
        for group in moments.param_groups:
            entries = [moments.state.get(parameter, {}) for parameter in group["params"]]
            held += [torch.tensor(group["lr"]), *(x[key] for x in entries for key in sorted(x))]
        shards = [x.to_local() if isinstance(x, DTensor) else x for x in held]
        return hashlib.sha256(b"".join(x.numpy().tobytes() for x in shards)).hexdigest()


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
