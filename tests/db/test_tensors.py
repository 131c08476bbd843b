import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import blobnet
from blobnet.base import dtypes
from blobnet.db.format import wire
from blobnet.db.proto.blob_pb2 import BlobProto
from blobnet.db.records import chunker, numbers
from blobnet.db.records.db_writer import write_db
from support.processes import python
from support.storage import DATA, assert_same, records_of

NUMERIC = [
    *(dtype for dtype in dtypes.CAFFE2_CODES if dtype != dtypes.STRING),
    *map(np.dtype, ["uint32", "uint64", "complex64", "complex128"]),
    *(np.dtype(getattr(ml_dtypes, name)) for name in sorted(dtypes.IN_ML_DTYPES)),
]


def noise(dtype, *shape):
    """Random bits, so every kind of NaN and the whole range of integers."""
    bits = np.random.default_rng(0).integers(0, 256, (*shape, dtype.itemsize), np.uint8)
    return (bits > 127 if dtype == np.bool_ else bits.view(dtype)).reshape(shape)


@pytest.fixture(params=["in Python", "compiled"])
def _both_ways(request, monkeypatch):
    monkeypatch.setattr(numbers._python, "covers", lambda count: request.param == "in Python")


@pytest.mark.parametrize("compress", [False, True])
def test_every_type_and_shape_keeps_its_bits(db_type, compress):
    shapes = [(), (0,), (3, 0), (2, 3), (70, 80)]
    state = {f"{dtype}{shape}": noise(dtype, *shape) for dtype in NUMERIC for shape in shapes}
    blobnet.save("db", state, db_type, compress=compress)
    loaded = blobnet.load("db")
    assert_same(loaded, state)
    assert all(array.flags.writeable and array.flags.aligned for array in loaded.values())


@given(
    arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5),
    st.sampled_from(["<f4", ">f4", ">f8", ">i8", "<i4", ">u2", ">c8"]),
    st.integers(1, 30),
    st.data(),
)
def test_any_layout_survives_any_chunking(shape, dtype, chunk_size, data):
    whole = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    view = whole.transpose(data.draw(st.permutations(range(len(shape)))))
    view = view[(*(data.draw(st.slices(size)) for size in view.shape), ...)]
    write_db("db", "minidb", {"x": view}, options=chunker.ChunkOptions(chunk_size))
    assert_same(blobnet.load("db")["x"], view.astype(view.dtype.newbyteorder("=")))


def test_a_tensor_over_two_gibibytes_survives():
    python("""
        import blobnet, numpy as np
        row = np.arange(1021).astype(np.uint8)
        blobnet.save("db", {"x": np.broadcast_to(row, (2**31 // 1021 + 1, 1021))})
        x = blobnet.load("db")["x"]
        assert x.size > 2**31 and (x.min(0) == row).all() and (x.max(0) == row).all()
        import os; os.remove("db")
    """)


def test_no_record_is_larger_than_protobuf_allows():
    for dtype in NUMERIC:
        huge = np.broadcast_to(np.zeros((), dtype), 2**32)
        for chunk in chunker.cut(huge, chunker.ChunkOptions(chunker.WHOLE)):
            assert chunk.encoding.sizes(chunk.end - chunk.begin, dtype)[1] < 2**31


@pytest.mark.usefixtures("_both_ways")
@given(
    st.lists(st.integers(0, 64).flatmap(lambda n: st.integers(-(2**n) // 2, max(0, 2**n // 2 - 1))))
)
def test_varints_are_protobufs(values):
    array = np.array(values, np.int64)
    message = BlobProto()
    message.tensor.int64_data.extend(values)
    encoded = bytes(numbers.encode_varints(array))
    assert message.tensor.SerializeToString().endswith(encoded)
    numbers.decode_varints(encoded, decoded := np.empty_like(array))
    assert decoded.tolist() == values


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("long_ones", [0, 0.001, 0.05, 1])
def test_long_runs_of_varints_of_mixed_lengths_decode_exactly(dtype, long_ones):
    rng, count = np.random.default_rng(0), 140_000
    values = rng.integers(0, 2**56, count) >> rng.integers(0, 57, count)
    is_long = rng.random(count) < long_ones
    values[is_long] = rng.choice([-1, 2**56, 2**63 - 1], is_long.sum())
    payload = BlobProto(tensor={"int64_data": values.tolist()}).tensor.SerializeToString()
    payload = payload[wire.read_varint(payload, 1)[1] :]
    numbers.decode_varints(payload, decoded := np.empty(count, dtype))
    assert_same(decoded, values.astype(dtype))
    for wrong in (payload[:-1], payload[: len(payload) // 2], payload + bytes(100)):
        with pytest.raises(wire.MalformedError):
            numbers.decode_varints(wrong, decoded)


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize(
    "payload", [b"\x01" * 19, b"\x01" * 21, b"\x01" * 19 + b"\x80", b"\x80" * 11 + b"\x01" * 20]
)
def test_a_wrong_number_of_varints_is_noticed(payload):
    with pytest.raises(wire.MalformedError):
        numbers.decode_varints(payload, np.empty(20, np.int64))


@pytest.mark.usefixtures("_both_ways")
def test_int32_may_come_in_five_bytes():
    numbers.decode_varints(
        b"\xff\xff\xff\xff\x0f\x81\x80\x80\x80\x00" * 6, out := np.empty(12, np.int32)
    )
    assert out.tolist() == [-1, 1] * 6


@pytest.mark.usefixtures("_both_ways")
def test_bfloat16_rounds_ties_away_from_zero_and_keeps_nan():
    bits = np.uint32([0x3F808000, 0xBF818000, 0x3F807FFF, 0x7FFFFFFF, 0x7F800001, 0x7F800000])
    write_db(
        "db", "minidb", {"x": bits.view(np.float32)}, options=chunker.ChunkOptions(bfloat16=True)
    )
    loaded = blobnet.load("db")["x"]
    assert loaded.view(np.uint32)[:3].tolist() == [0x3F810000, 0xBF820000, 0x3F800000]
    np.testing.assert_equal(loaded[3:], [np.nan, np.nan, np.inf])


def test_protobuf_parses_our_records_as_caffe2s():
    blobnet.save("db", {"f": np.float32([[1, 2]]), "i": np.int64([-1]), "u": np.uint32([7])})
    f, i, u = (BlobProto.FromString(value) for _, value in records_of("db"))
    assert (f.name, f.type, f.tensor.dims, f.tensor.float_data) == ("f", "Tensor", [1, 2], [1, 2])
    assert i.tensor.int64_data == [-1]
    assert u.type == "blobnet.Tensor"


def test_any_name_survives(db_type):
    names = ["", "a#%0", "a", "a#", "x" * 5000, "x" * 5001, "é" * 300, "\0\n/", "\ud800"]
    state = {name: np.full(2, n) for n, name in enumerate(names)}
    blobnet.save("db", state, db_type)
    assert_same(blobnet.load("db"), state)


def test_compression_shrinks_weights():
    state = {"w": np.random.default_rng(0).normal(0, 0.02, 500_000).astype(np.float32)}
    blobnet.save("db", state, compress=True)
    assert sum(len(value) for _, value in records_of("db")) < 0.86 * state["w"].nbytes


@pytest.mark.parametrize(
    "sample", ["kinds.lmdb", "kinds.leveldb", "kinds_byte_data.minidb", "kinds_v1_0.minidb"]
)
def test_each_of_caffe2s_encodings_gives_the_same_values(sample):
    expected = blobnet.load(DATA / "caffe2/kinds.minidb")
    assert (expected["i64"].min(), expected["u16"].max()) == (-(2**63), 65535)
    assert expected["blank"] == b""
    loaded = blobnet.load(DATA / "caffe2" / sample)
    assert_same(dict(sorted(loaded.items())), dict(sorted(expected.items())))


@pytest.mark.parametrize(
    "sample", ["chunked.minidb", "chunked.lmdb", "chunked.leveldb", "unknown_fields.minidb"]
)
def test_caffe2s_chunks_are_placed_by_their_segments(sample):
    loaded = blobnet.load(DATA / "caffe2" / sample)
    assert_same(loaded["w"], np.arange(90, dtype=np.float32).reshape(9, 10))
    assert_same(loaded["w2"], np.arange(-20, 20) * 10**9)
    assert loaded["words"].tolist() == [b"x" * n for n in range(10)]


def test_legacy_encodings_load():
    loaded = blobnet.load(DATA / "caffe2/legacy.minidb")
    kinds = {name: array.dtype.name for name, array in loaded.items()}
    assert (kinds["bytes"], kinds["split"], kinds["unpacked"]) == ("uint8", "int64", "float32")
    assert loaded["untyped"].shape == (0,)


def test_a_tiny_save_and_load_import_nothing_heavy():
    script = """
        import sys, blobnet, numpy as np
        blobnet.save("db", {"x": np.arange(9), "y": np.ones(3, np.float32)})
        blobnet.load("db")
        heavy = {"numba", "google.protobuf", "lmdb", "plyvel", "ml_dtypes", "torch"}
        print(*heavy & set(sys.modules))
    """
    assert python(script).stdout == "\n"
