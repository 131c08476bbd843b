"""PyTorch's and JAX's arrays on a GPU. All of this is skipped where there is none."""

import json
import signal
import warnings

import numpy as np
import pytest

import blobnet
from support import processes, ranks

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")

_NCCL = """
import os, torch.distributed as dist
os.environ["NCCL_SOCKET_IFNAME"] = "lo"
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
"""


def last_line(script, *arguments):
    return json.loads(processes.python(script, *arguments).stdout.splitlines()[-1])


@pytest.mark.parametrize("scheme", ["plain", "fused", "capturable", "fsdp"])
def test_a_killed_loop_resumes_with_the_same_bits(scheme):
    script = (_NCCL if scheme == "fsdp" else "") + (
        "import json, sys; from support import on_cuda\n"
        f"print(json.dumps(on_cuda.loop(sys.argv[1], {scheme!r}, *map(int, sys.argv[2:]))))"
    )
    _, unbroken = last_line(script, "unbroken")
    assert processes.python(script, "run", 5, check=False).returncode == -signal.SIGKILL
    assert last_line(script, "run") == [3, unbroken]


@pytest.mark.parametrize("scheme", ["ddp", "zero"])
def test_two_killed_ranks_resume_with_the_same_bits(scheme):
    script = f"""
    from support import on_cuda
    tell(on_cuda.loop(sys.argv[1], {scheme!r}, *map(int, sys.argv[2:])))
    """
    unbroken = ranks.on_torch(2, script, "unbroken")
    _, killed = ranks.on_torch(2, script, "run", 5, check=False)
    assert [rank.returncode for rank in killed] == [-signal.SIGKILL] * 2
    assert ranks.on_torch(2, script, "run") == [[[3, told[0][1]]] for told in unbroken]


def test_ranks_whose_only_back_end_is_nccl_save_together():
    """NCCL wants a GPU for each rank, but not before its first collective."""
    script = """
    address = f"tcp://127.0.0.1:{sys.argv[1]}"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.destroy_process_group()
    dist.init_process_group("nccl", init_method=address, rank=rank, world_size=size)
    rows = blobnet.Slice(torch.full((2,), float(rank), device="cuda"), 2 * rank, 4)
    with blobnet.Checkpointer("run", db_type="shards") as run:
        run.save(1, {"rows": rows})
        rows.array.fill_(9)
        run.restore({"rows": rows})
    tell(rows.array.tolist())
    """
    assert ranks.on_torch(2, script, ranks.free_port()) == [[[0, 0]], [[1, 1]]]
    assert blobnet.load("run")["rows"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("is_default", [True, False])
def test_a_background_save_has_the_values_of_the_work_that_was_queued_before_it(is_default):
    stream = torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    with torch.cuda.stream(stream), blobnet.Checkpointer("run") as run:
        weights = torch.zeros(1 << 24, device="cuda")
        torch.cuda._sleep(1 << 30)
        weights += 1
        run.save(1, {"weights": weights})
        weights += 1
    assert blobnet.load("run")["weights"].unique().tolist() == [1]


@pytest.mark.parametrize("db_type", ["minidb", "shards"])
def test_tensors_are_filled_where_they_lie_and_load_on_the_host_without_a_template(db_type):
    wide = torch.randn(3000, 4000, device="cuda")
    types = torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.bool, torch.complex64
    saved = {str(dtype): wide[:50].to(dtype) for dtype in types}
    saved |= {"transposed": wide.T, "scalar": wide[0, 0].clone(), "empty": wide[:0].clone()}
    live = {name: torch.empty_like(x) for name, x in saved.items()}
    addresses = [x.data_ptr() for x in live.values()]
    blobnet.save("db", saved, db_type=db_type)
    blobnet.load("db", into=live)
    assert [x.data_ptr() for x in live.values()] == addresses
    for name, loaded in blobnet.load("db").items():
        expected = saved[name].cpu().to(torch.complex64)
        assert loaded.is_cpu
        assert torch.equal(loaded.to(torch.complex64), expected)
        assert torch.equal(live[name].cpu().to(torch.complex64), expected)


def test_a_run_moves_between_the_host_and_the_gpu():
    def job(device):
        model = torch.nn.Linear(4, 2).to(device)
        return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), fused=True)}

    def step(model, optimizer):
        model(torch.ones(4, device=model.weight.device)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    last = job("cpu")
    step(**last)
    for device in ("cuda", "cpu"):
        blobnet.save("db", last)
        blobnet.load("db", into=(moved := job(device)))
        step(**last), step(**moved)
        torch.testing.assert_close(moved["model"].weight.cpu(), last["model"].weight.cpu())
        last = moved


def test_only_the_changed_rows_of_a_table_are_stored(tmp_path):
    table = torch.randn(100_000, 64, device="cuda")
    with blobnet.Checkpointer("run", reuse_unchanged=True) as run:
        for step in (1, 2, 3):
            table[step::100] += 1
            run.save(step, {"table": table})
    last = max((tmp_path / "run").glob("step_*"))
    added = sum(x.stat().st_size for x in last.iterdir() if x.stat().st_nlink == 1)
    assert added < 0.02 * table.nbytes
    assert torch.equal(blobnet.load("run")["table"], table.cpu())


def test_jax_saves_in_the_background_while_its_arrays_are_donated(monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    script = """
    import blobnet, jax, jax.numpy as jnp, json
    train = jax.jit(lambda w: w + 1, donate_argnums=0)
    weights = jnp.zeros(1 << 24, jnp.bfloat16)
    with blobnet.Checkpointer("run") as run:
        for step in (1, 2, 3):
            run.save(step, {"weights": (weights := train(weights))})
        weights = train(weights)
        weights = run.restore({"weights": weights}).state["weights"]
    print(json.dumps([weights.device.platform, jnp.unique(train(weights)).tolist()]))
    """
    assert last_line(script) == ["gpu", [4]]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("lora", [False, True])
def test_the_trainer_resumes_with_the_same_bits_and_log(precision, lora):
    pytest.importorskip("peft")
    script = f"""
    import json, sys; from support import on_cuda, trainer_job
    options = {{"use_cpu": False, "{precision}": True, "model": {{"lora": {lora}}}}}
    told = trainer_job.train(sys.argv[1], **options, **json.loads(sys.argv[2]))
    print(json.dumps([told["steps"][0], told["bits"], told["log"]]))
    """
    _, *unbroken = last_line(script, "unbroken", "{}")
    killed = processes.python(script, "run", '{"kill_at": 10}', check=False)
    assert killed.returncode == -signal.SIGKILL
    assert last_line(script, "run", '{"resume": true}') == [9, *unbroken]


@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_lightning_resumes_with_the_same_bits(precision, monkeypatch):
    lit = pytest.importorskip("support.lit")
    monkeypatch.setitem(lit.QUIET, "accelerator", "cuda")
    with warnings.catch_warnings(action="ignore"):
        unbroken = lit.fit("unbroken", precision=precision)
        lit.fit("run", epochs=2, precision=precision)
        resumed = lit.fit("run", ckpt_path="last", precision=precision)
    assert resumed.steps[0] == 8
    assert lit.bits(resumed) == lit.bits(unbroken)


def test_accelerate_brings_back_the_random_stream_of_the_gpu():
    pytest.importorskip("accelerate")
    script = """
    import accelerate, blobnet, json, torch
    accelerator = accelerate.Accelerator(mixed_precision="fp16")
    model = accelerator.prepare(torch.nn.Linear(4, 1))
    blobnet.save("db", state := {"accelerator": accelerator, "model": model})
    first = torch.rand(4, device=accelerator.device)
    blobnet.load("db", into=state)
    print(json.dumps([first.is_cuda, first.tolist(), torch.rand(4, device="cuda").tolist()]))
    """
    is_cuda, first, second = last_line(script)
    assert is_cuda
    np.testing.assert_array_equal(first, second)
