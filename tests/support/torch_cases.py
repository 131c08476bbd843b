"""Checks that every rank of a job makes together, each in a folder of its own."""

import collections
import contextlib
import os
import traceback
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import blobnet
from support.schemes import Job, whole

BY_RANKS = collections.defaultdict(list)


def on(count):
    return lambda case: BY_RANKS[count].append(case.__name__) or case


def outcomes(names):
    warnings.filterwarnings("error", category=UserWarning, module="support|blobnet")
    found = dict.fromkeys(names)
    for name in names:
        os.makedirs(name, exist_ok=True)
        try:
            with contextlib.chdir(name):
                globals()[name](dist.get_rank())
        except (Exception, pytest.fail.Exception):
            found[name] = traceback.format_exc()
        dist.barrier()
    return found


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def refused(text):
    return pytest.raises(blobnet.Error, match=text)


def counting(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape)


def resumes_exactly(make, path="db", steps=(3, 4)):
    """Into a fresh job, and into one whose moments are there to be filled."""
    first = make(0).train(1, 2)
    blobnet.save(path, first.state, "shards")
    expected = first.train(*steps).digest()
    for job in (make(1), make(2).train(5)):
        blobnet.load(path, into=job.state)
        assert job.train(*steps).digest() == expected


def bytes_in(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*"))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


# DTensors


@on(2)
def bare_dtensors_make_a_save_sharded_and_come_back_in_any_placement(rank):
    mesh, layouts = line(), [Shard(0), Shard(1), Replicate(), _StridedShard(1, split_factor=2)]
    for full in (counting(5, 8), counting(1, 4).bfloat16(), counting(0, 4), counting(3, 4) > 5):
        for saved in layouts:
            blobnet.save("db", {"x": distribute_tensor(full, mesh, [saved], src_data_rank=None)})
            assert blobnet.load("db")["x"].equal(full)
            for layout in layouts:
                x = distribute_tensor(torch.zeros_like(full), mesh, [layout], src_data_rank=None)
                assert blobnet.load("db", into={"x": x})["x"] is x
                expected = distribute_tensor(full, mesh, [layout], src_data_rank=None)
                assert x.to_local().equal(expected.to_local())


@on(2)
def a_dtensor_may_be_a_scalar_or_lie_on_some_ranks_only(rank):
    meshes = [DeviceMesh("cpu", [owner]) for owner in (0, 1)]

    def state(factor, owner):
        return {
            "scalar": distribute_tensor(torch.tensor(3.0) * factor, line(), [Replicate()]),
            "lone": distribute_tensor(counting(4, 3) * factor, meshes[owner], [Shard(0)]),
            "lone scalar": distribute_tensor(torch.tensor(5.0) * factor, meshes[owner]),
        }

    blobnet.save("db", state(1, owner=1))
    found = blobnet.load("db", into=state(0, owner=0))
    assert found["scalar"].to_local() == 3
    assert rank or found["lone"].to_local().equal(counting(4, 3))
    assert rank or found["lone scalar"].to_local() == 5


@on(2)
def a_dtensor_whose_shards_are_not_its_values_is_refused(rank):
    partial = DTensor.from_local(torch.ones(4), line(), [Partial()])
    uneven = torch.ones(1 + 2 * rank)
    uneven = DTensor.from_local(uneven, line(), [Shard(0)], shape=torch.Size([4]), stride=(1,))
    blobnet.save("db", {"x": torch.zeros(4)}, "shards")
    for tensor, cause in ((partial, "Partial.*redistribute"), (uneven, "placements give it")):
        with refused(cause):
            blobnet.save("db", {"x": tensor})
        with refused(cause):
            blobnet.load("db", into={"x": tensor})
        assert tensor.to_local().all()


@on(2)
def replicas_that_have_drifted_apart_are_refused(rank):
    with refused("'x'.*different values"):
        blobnet.save("db", {"x": DTensor.from_local(torch.ones(4) * rank, line(), [Replicate()])})


@on(2)
def a_dtensor_is_refused_by_a_save_of_one_rank(rank):
    job = Job("fsdp")
    with refused("db_type='shards'"):
        blobnet.save(f"db{rank}", job.state, "minidb")
    with refused("PerRank"):
        blobnet.save("db", {"model": blobnet.PerRank(job.model)}, "shards")


@on(2)
def what_is_replicated_is_written_once_and_a_rank_reads_only_its_shard(rank):
    def state(full):
        return {"x": distribute_tensor(full.clone(), line(), [Shard(0)])}

    full = counting(4096, 4096)
    blobnet.save("db", {"x": distribute_tensor(full, line(), [Replicate()])})
    assert full.nbytes < bytes_in("db") < 1.01 * full.nbytes
    blobnet.load("db", into=(template := state(0 * full)))
    before = bytes_read()
    blobnet.load("db", into=template)
    assert bytes_read() - before < 0.6 * full.nbytes
    assert template["x"].to_local().equal(state(full)["x"].to_local())


@on(2)
def an_object_of_the_users_gets_dtensors(rank):
    class Average:
        def __init__(self, model):
            self.weights = {name: x.detach().clone() for name, x in model.named_parameters()}

        def state_dict(self):
            return self.weights

        def load_state_dict(self, weights):
            self.weights = weights

    first, second = (Average(Job("fsdp", seed=seed).model) for seed in (0, 1))
    blobnet.save("db", {"average": first})
    blobnet.load("db", into={"average": second})
    for name, x in first.weights.items():
        assert second.weights[name].placements == x.placements
        assert second.weights[name].to_local().equal(x.to_local())


# FSDP


@on(2)
def a_load_takes_effect_on_a_root_that_an_evaluation_left_unsharded(rank):
    first, second = Job("fsdp").train(1), Job("fsdp", seed=1)
    expected = first.evaluate()
    blobnet.save("db", {"optimizer": first.optimizer, "model": first.model})
    assert second.evaluate() != expected
    blobnet.load("db", into={"optimizer": second.optimizer, "model": second.model})
    assert second.evaluate() == expected
    blobnet.save("part", first.evaluate() and {"layer": first.model.first})
    assert blobnet.load("part")["layer"]["weight"].equal(whole(first.model.first.weight))


@on(2)
def a_sharded_model_is_saved_and_loaded_in_inference_mode(rank):
    first, second = Job("fsdp").train(1), Job("fsdp", seed=1)
    with torch.inference_mode():
        blobnet.save("db", first.state)
        blobnet.load("db", into=second.state)
    assert second.train(2).digest() == first.train(2).digest()


@on(2)
def an_optimizer_that_has_not_stepped_is_saved_and_restored(rank):
    for scheme in ("fsdp", "zero"):
        first, second = Job(scheme), Job(scheme, seed=1).train(1)
        blobnet.save("db", first.state, "shards")
        blobnet.load("db", into=second.state)
        assert second.train(1, 2).digest() == first.train(1, 2).digest()


@on(2)
def each_kind_of_optimizer_resumes_exactly(rank):
    kinds = [
        {"optimizer": torch.optim.SGD, "momentum": 0.9},
        {"optimizer": torch.optim.Adam, "fused": True, "amsgrad": True},
        {"optimizer": torch.optim.NAdam, "foreach": True},
        {"optimizer": torch.optim.RMSprop, "centered": True},
        {"optimizer": torch.optim.Adagrad},
    ]
    for scheme in ("fsdp", "zero"):
        for kind in kinds:
            resumes_exactly(lambda seed: Job(scheme, seed=seed, **kind))  # noqa: B023


@on(2)
def moments_of_other_shapes_than_their_parameter_keep_their_placement(rank):
    class Factored(torch.optim.Optimizer):
        def __init__(self, groups, lr):
            super().__init__(groups, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for p in (p for x in self.param_groups for p in x["params"] if p.grad is not None):
                entry = self.state[p]
                entry["plain"] = entry.get("plain", torch.ones(3)) + 1
                p -= p.grad / float(entry["plain"].sum())
                if p.ndim > 1:
                    entry["rows"] = entry.get("rows", 1) + p.grad.square().sum(1, keepdim=True)
                    p -= p.grad * 0.01 * float(whole(entry["rows"]).sum())

    resumes_exactly(lambda seed: Job("fsdp", seed=seed, optimizer=Factored))


@on(2)
def moments_follow_their_parameters_names(rank):
    def state(order, seed):
        job = Job("fsdp", seed=seed)
        job.optimizer = torch.optim.Adam(list(job.model.parameters())[::order])
        job.schedule = torch.optim.lr_scheduler.StepLR(job.optimizer, 100)
        return job, {"optimizer": job.optimizer, "model": job.model}

    (first, saved), (second, template) = state(1, 0), state(-1, 1)
    first.train(1).evaluate(), second.evaluate()
    blobnet.save("db", saved)
    blobnet.load("db", into=template)
    assert second.train(2).weights() == first.train(2).weights()


@on(2)
def a_foreign_file_fills_a_sharded_model(rank):
    plain = Job("plain", seed=3)
    torch.save(plain.model.state_dict(), path := f"{rank}.pt")
    for scheme in ("meta", "tp", "wrapped"):
        blobnet.load(path, into=(job := Job(scheme)).model)
        assert job.weights() == plain.weights()


@on(2)
def a_model_on_the_meta_device_is_told_what_to_call(rank):
    torch.manual_seed(0)
    blobnet.save("db", {"model": nn.Linear(3, 3)}, "shards")
    model = fully_shard(nn.Linear(3, 3, device="meta"), mesh=line())
    with refused("to_empty"):
        blobnet.load("db", into={"model": model})


@on(2)
def load_hooks_run_on_shards_and_a_refusal_on_one_rank_changes_none(rank):
    def rename(module, state, prefix, *_):
        state[f"{prefix}first.weight"] = state.pop(f"{prefix}old")

    def refuse(module, keys):
        assert rank == 0, "no, thank you"

    source, job = Job("plain", seed=3), Job("fsdp").train(1)
    weights = source.model.state_dict()
    weights["old"] = weights.pop("first.weight")
    blobnet.save("db", {"model": weights}, "shards")
    job.model.register_load_state_dict_pre_hook(rename)
    before = job.digest()
    with (
        job.model.register_load_state_dict_post_hook(refuse),
        refused("no, thank you"),
    ):
        blobnet.load("db", into={"model": job.model}, group=dist.group.WORLD)
    assert job.digest() == before
    blobnet.load("db", into={"model": job.model})
    assert job.weights() == source.weights()
    assert job.evaluate() == pytest.approx(source.evaluate()[rank::2])


@on(2)
def damage_to_one_ranks_shard_changes_nothing_and_all_fall_back(rank):
    for scheme in ("fsdp", "zero"):
        job = Job(scheme)
        with blobnet.Checkpointer(scheme, db_type="shards") as run:
            run.save(1, job.train(1).state)
            expected = job.digest()
            run.save(2, job.train(2).state)
            run.wait()
            if rank == 0:
                os.truncate(min(Path(scheme).glob("*2.shards/part*")), 100)
            dist.barrier()
            before = job.train(3).digest()
            with refused("step_00000002"):
                run.restore(job.state, step=2)
            assert job.digest() == before
            with pytest.warns(UserWarning, match="Passing over step 2"):
                assert run.restore(job.state).step == 1
        assert job.train(2).digest() == Job(scheme).train(1, 2).digest() != expected


@on(2)
def the_old_fsdp_is_refused_and_its_moments_go_to_no_other_rank(rank):
    model = FullyShardedDataParallel(nn.Linear(4, 4), device_id=torch.device("cpu"))
    optimizer = torch.optim.Adam(model.parameters())
    with refused("fully_shard"):
        blobnet.save("db", {"model": model}, "shards")
    blobnet.save(f"own{rank}", {"model": nn.Linear(4, 4), "optimizer": optimizer})
    dist.barrier()
    with refused("fully_shard"):
        blobnet.load(f"own{rank}", into={"model": model}, names=["model"])
    blobnet.load(f"own{rank}", into={"optimizer": optimizer}, names=["optimizer"])
    with refused(f"only what rank {1 - rank} of 2"):
        blobnet.load(f"own{1 - rank}", into={"optimizer": optimizer}, names=["optimizer"])


@on(2)
def a_sharded_tensor_is_refused(rank):
    from torch.distributed._shard import sharded_tensor, sharding_spec

    spec = sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"])
    state = {"x": sharded_tensor.ones(spec, 4, 4)}
    with refused("ShardedTensor.*DTensor"):
        blobnet.save("db", state, "shards")
    blobnet.save("db", {"x": torch.zeros(4, 4)}, "shards")
    with refused("ShardedTensor.*DTensor"):
        blobnet.load("db", into=state)


# DDP and ZeRO


@on(2)
def buffers_that_ddp_broadcasts_are_stored_once_and_others_for_each_rank(rank):
    for scheme, is_own in (("ddp", False), ("ddp_unsynced", True), ("fsdp", True)):
        first, second = Job(scheme, noisy=True).train(1, 2), Job(scheme, noisy=True)
        blobnet.save("db", {"model": first.model}, "shards")
        blobnet.load("db", into={"model": second.model})
        saved, found = (next(job.model.buffers()) for job in (first, second))
        dist.broadcast(firsts := saved.clone(), 0)
        assert rank == 0 or not saved.equal(firsts)
        assert found.equal(saved if is_own else firsts)
        plain = blobnet.load("db")["model"]
        assert next(x for name, x in plain.items() if "running_mean" in name).equal(firsts)


@on(2)
def weights_that_differ_by_rank_are_refused(rank):
    with refused("disagree about 'model/"):
        blobnet.save("db", {"model": Job("plain", seed=rank).model}, "shards")


@on(2)
def zero_has_the_saved_settings_inside_and_out(rank):
    first, second = Job("zero", weight_decay=0.3).train(1, 2), Job("zero")
    blobnet.save("db", first.state | {"own": blobnet.PerRank(rank)}, "shards")
    held = second.optimizer.param_groups[1]
    blobnet.load("db", into=second.state | {"own": blobnet.PerRank(0)})
    assert held is second.optimizer.param_groups[1]
    for groups in (second.optimizer.param_groups, second.optimizer.optim.param_groups):
        assert [(x["lr"], x["weight_decay"]) for x in groups] == [
            (x["lr"], 0.3) for x in first.optimizer.param_groups
        ]
    assert not second.optimizer.state
    assert len(second.optimizer.optim.state) == len(first.optimizer.optim.state)


@on(2)
def zero_is_saved_by_one_rank_only_when_it_is_consolidated(rank):
    job = Job("zero").train(1)
    with refused("db_type='shards'.*consolidate_state_dict"):
        blobnet.save(f"db{rank}", job.state)
    job.optimizer.consolidate_state_dict(0)
    if rank == 0:
        blobnet.save("db", job.state)
    dist.barrier()
    blobnet.load("db", into=(second := Job("zero", seed=1)).state)
    assert second.train(2).digest() == job.train(2).digest()
    if rank == 0:
        with pytest.warns(UserWarning, match="last consolidated"), blobnet.Checkpointer("a") as run:
            run.save(2, job.state)
    with blobnet.Checkpointer("b", db_type="shards") as run:
        run.save(2, job.state)


@on(2)
def zero_that_overlaps_with_ddp_is_refused(rank):
    optimizer = ZeroRedundancyOptimizer(
        Job("plain").model.parameters(), torch.optim.Adam, overlap_with_ddp=True
    )
    with refused("overlap_with_ddp"):
        blobnet.save("db", {"optimizer": optimizer}, "shards")


@on(4)
def zero_within_each_pair_of_ranks_is_saved_by_all_or_by_a_pair(rank):
    mesh = init_device_mesh("cpu", (2, 2))

    def make(seed):
        # Otherwise DDP regroups its buckets after a step, and four ranks' sums round differently.
        job = Job("plain", seed=seed)
        job.model = nn.parallel.DistributedDataParallel(job.model, find_unused_parameters=True)
        job.rank, job.size = rank, 4
        job.optimizer = ZeroRedundancyOptimizer(
            job.model.parameters(), torch.optim.Adam, mesh.get_group(1)
        )
        job.schedule = torch.optim.lr_scheduler.StepLR(job.optimizer, 100)
        job.state = {"model": job.model, "optimizer": job.optimizer}
        return job

    resumes_exactly(make)
    state = make(0).train(1).state
    blobnet.save(f"pair{rank // 2}", state, "shards", group=mesh.get_group(1))
    with refused("spread over 2 ranks, and only 1"):
        blobnet.save(f"across{rank % 2}", state, "shards", group=mesh.get_group(0))


@on(6)
def uneven_shards_of_a_two_dimensional_mesh_lie_where_fsdp_has_them(rank):
    # On a smaller mesh, the placements' own account of these would happen to be right.
    mesh = init_device_mesh("cpu", (3, 2), mesh_dim_names=("data", "tensor"))
    for rows in (1, 3, 5, 7, 8):
        layer, full = nn.Linear(2, rows, bias=False), counting(rows, 2)
        layer.weight = nn.Parameter(distribute_tensor(full.clone(), mesh["tensor"], [Shard(0)]))
        fully_shard(layer, mesh=mesh["data"])
        blobnet.save("db", {"layer": layer})
        assert blobnet.load("db")["layer"]["weight"].equal(full)


# Random generators, and advice


@on(2)
def a_generator_is_each_ranks_own_and_another_job_keeps_its_streams(rank):
    def state(seed):
        return {
            "own": torch.Generator().manual_seed(seed + rank),
            "alike": torch.Generator().manual_seed(seed),
        }

    def seeds(state):
        return [each.initial_seed() for each in state.values()]

    blobnet.save("db", state(10), "shards")
    assert seeds(blobnet.load("db", into=state(20))) == [10 + rank, 10]
    alone = [dist.new_group([each]) for each in range(2)][rank]
    with pytest.warns(UserWarning, match=r"keeps its present value: state\['own'\]\.$"):
        assert seeds(blobnet.load("db", into=state(20), group=alone)) == [20 + rank, 10]


@on(2)
def a_rank_that_is_given_rank_zeros_stream_is_warned(rank):
    blobnet.save(f"db{rank}", {"random": torch.Generator().manual_seed(10)})
    with pytest.warns(UserWarning, match="same numbers") if rank else contextlib.nullcontext():
        blobnet.load(f"db{rank}", into={"random": torch.Generator().manual_seed(10 + rank)})


@on(2)
def a_loader_gets_back_its_own_ranks_generator(rank):
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (
        StatefulDataLoader(range(9), generator=torch.Generator().manual_seed(seed))
        for seed in (rank, 7)
    )
    next(iter(first))
    blobnet.save("db", {"loader": first}, "shards")
    blobnet.load("db", into={"loader": second})
    assert second.generator.get_state().equal(first.generator.get_state())
    assert next(iter(second)) == 1


@on(2)
def a_sharded_parameter_that_the_state_lacks_is_pointed_out(rank):
    job = Job("fsdp").train(1)
    with pytest.warns(UserWarning, match="trains a parameter"), blobnet.Checkpointer("a") as run:
        run.save(1, {"optimizer": job.optimizer, "block": job.model.block})
    with blobnet.Checkpointer("b") as run:
        run.save(
            1, {"optimizer": job.optimizer, "b": job.model.block, "all": job.model.state_dict()}
        )


@on(2)
def dtensors_that_the_template_lacks_come_back_as_dtensors(rank):
    job, fresh = Job("fsdp").train(1), Job("fsdp")
    average = {name: x.detach() / 2 for name, x in job.model.named_parameters()}
    blobnet.save("db", {"model": job.model, "average": average, "o": job.optimizer.state_dict()})
    state = {"model": fresh.model, "average": {}, "o": fresh.optimizer.state_dict()}
    blobnet.load("db", into=state)
    for name, x in average.items():
        assert state["average"][name].placements == x.placements
        assert state["average"][name].to_local().equal(x.to_local())
    fresh.optimizer.load_state_dict(state["o"])
    assert fresh.train(2).weights() == job.train(2).weights()


@on(2)
def a_score_that_is_one_ranks_part_is_refused(rank):
    score = DTensor.from_local(torch.tensor(1.0), init_device_mesh("cpu", (2,)), [Partial()])
    with pytest.raises(blobnet.Error, match="full_tensor"):
        blobnet.Checkpointer("run", db_type="shards").save(1, {}, score=score)


@on(2)
def ranks_that_differ_in_reuse_are_told_so(rank):
    run = blobnet.Checkpointer("run", db_type="shards", reuse_unchanged=bool(rank))
    with pytest.raises(blobnet.Error, match="reuse_unchanged"):
        run.save(1, {"w": torch.ones(3)})


@on(2)
def buffers_that_ddp_will_not_broadcast_stay_each_ranks_own(rank):
    job, fresh = Job("ddp", noisy=True).train(1), Job("ddp", noisy=True)
    with torch.no_grad():
        job.model(job.batch(2))
    blobnet.save("db", job.state, "shards")
    blobnet.load("db", into=fresh.state)
    assert all(map(torch.equal, fresh.model.buffers(), job.model.buffers()))
