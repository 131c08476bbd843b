import numpy as np
import pytest

import blobnet
from blobnet.runtime.passes import optimize
from support.processes import python
from support.ranks import on_ranks


def test_in_one_process_they_copy_and_never_import_mpi():
    python("""
        import sys, blobnet
        net, ws = blobnet.Net(), blobnet.Workspace({"x": [1.0, 2.0]})
        net.Barrier()
        net.Allgather(net.Broadcast(net.Allreduce("x", mean=True)), "y")
        ws.run(net)
        assert ws["y"].tolist() == [1, 2] and "mpi4py" not in sys.modules
    """)


def test_three_ranks_add_and_send_every_type_and_size():
    script = """
        import ml_dtypes
        def value(rank, step, shape, dtype):
            return (np.arange(int(np.prod(shape))) % 2 + rank * step).reshape(shape).astype(dtype)

        types = "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16 bfloat16 float8_e4m3fn".split()
        cases = [(shape, t) for t in types for shape in [(), (0, 2), (2, 3), (5,)]]
        cases += [((300_000,), t) for t in ("f2", "f4", "i8")] + [((3,), "f4")]
        xs, sums, sent = ([f"{stem}{n}" for n in range(len(cases))] for stem in "xsb")
        net, ws = blobnet.Net(), blobnet.Workspace()
        net.Broadcast(xs, sent, root=2)
        net.Allreduce(xs, sums)
        net.Allreduce(xs, xs)
        # The later steps are replayed.
        for step in (0, 1, 2, 1):
            ws.update({x: value(rank, step, *case) for x, case in zip(xs, cases)})
            ws.run(net)
            for x, s, b, (shape, dtype) in zip(xs, sums, sent, cases):
                total = sum(value(r, step, shape, "i8") for r in range(size)).astype(dtype)
                for name, want in [(x, total), (s, total), (b, value(2, step, shape, dtype))]:
                    assert (ws[name].shape, ws[name].tobytes()) == (shape, want.tobytes()), name

        net, ws = blobnet.Net(), blobnet.Workspace({"large": np.float16([60_000, rank])})
        ws["rows"] = np.full((rank, 1), 3.0 * rank)
        net.Allreduce("large", "large", mean=True)
        net.Allgather("rows", "rows", mean=True)
        ws.run(net)
        tell([ws["large"].tolist(), ws["rows"].tolist()])
    """
    assert on_ranks(3, script) == [[[[60_000, 1], [[1], [2], [2]]]]] * 3


def test_gradients_take_in_every_ranks_loss():
    script = """
        for op, rows in [("Allreduce", 2), ("Broadcast", 2), ("Allgather", 1 + rank)]:
            net, ws = blobnet.Net(), blobnet.Workspace({"x": np.zeros(rows, "f4")})
            net.add(op, "x", "y")
            net.AddGradientOperators({"y": "above"})
            ws["above"] = np.float32([1, 2, 3][: 2 + (op == "Allgather")]) * 10**rank
            ws.run(net)
            tell(ws["x_grad"].tolist())
    """
    assert on_ranks(2, script) == [[[11, 22], [11, 22], [11]], [[11, 22], [0, 0], [22, 33]]]


def test_ranks_that_differ_or_have_exited_get_an_error():
    script = """
        def failure(op, x, **arguments):
            net = blobnet.Net()
            net.add(op, "x", "y", **arguments)
            return failure_of(blobnet.Workspace({"x": x}).run, net)

        tell(failure("Allreduce", np.zeros(2 + rank, "f4")))
        tell(failure("Broadcast", np.zeros(2, ["f4", "i4"][rank])))
        tell(failure("Allgather", np.zeros((1, 2 + rank), "f4")))
        tell(failure("Broadcast", [1], root=rank))
        tell(failure(["Allreduce", "Allgather"][rank], [1]))
        tell(failure("Allreduce", [1]))
        if rank == 0:
            tell(failure("Allreduce", [1]))
    """
    first, second = on_ranks(2, script)
    for told in (first, second):
        assert "input 'x' is float32[2] on rank 0, but float32[3] on rank 1" in told[0]
        assert "but int32[2] on rank 1" in told[1]
        assert "but rows of float32[3] on rank 1" in told[2]
        assert "rank 1 is in Broadcast from rank 1" in told[3]
        assert "Rank 0 is in Allreduce, but rank 1 is in Allgather" in told[4]
        assert told[5] is None
    assert "Rank 1 has exited" in first[6]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "arguments", "words"),
    [
        ("Allreduce", "x n", "y", {}, "1 outputs for 2 inputs"),
        ("Allreduce", "x n", "n x", {}, "cannot overwrite the input 'n'"),
        ("Allreduce", "n", "y", {"mean": True}, "only floats"),
        ("Allreduce", "flag", "y", {}, "cannot add bools"),
        ("Broadcast", "text", "y", {}, "cannot send strings"),
        ("Broadcast", "x", "y", {"root": 1}, "the ranks are 0 to 0"),
        ("Allgather", "flag", "y", {}, "no rows"),
    ],
)
def test_what_cannot_be_sent_is_refused(op, inputs, outputs, arguments, words):
    net = blobnet.Net()
    net.add(op, inputs.split(), outputs.split(), **arguments)
    with pytest.raises(blobnet.Error, match=words):
        blobnet.Workspace({"x": [1.0], "n": [1], "flag": True, "text": ["a"]}).run(net)


def test_passes_keep_them_in_order_though_nothing_reads_them():
    net = blobnet.Net()
    net.Broadcast("constant", "a")
    net.Barrier()
    net.Allgather(net.Allreduce("constant"))
    optimized, _ = optimize(net.Proto(), {"constant": np.ones(2)}, keep=[])
    assert [op.type for op in optimized.op] == ["Broadcast", "Barrier", "Allreduce", "Allgather"]
