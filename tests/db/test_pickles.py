"""Crafted pickles are refused within the stated memory, and ordinary ones are read as they are."""

import collections
import io
import pickle
import tracemalloc

import pytest

import blobnet
from blobnet.db.foreign import pickles
from blobnet.db.foreign.pickle_limits import Allowance
from blobnet.db.foreign.pickled_values import Builder, Odd


def read(data):
    allowance = Allowance("x", len(data))
    parsed = pickles.parse(io.BytesIO(data), allowance)
    return Builder(allowance, lambda value, path: Odd(value.function)).build(parsed)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_are_read_as_python_reads_them(protocol):
    shared = [1, -(2**80), 2.5, None, True, "é\n", b"\xff", b"", (), (1,), (1, 2, 3, 4)]
    value = {"a": shared, (1, "b"): shared, 2.5: collections.OrderedDict(z=1, y=list(range(2000)))}
    assert read(pickle.dumps(value, protocol)) == value


def doubled(times):
    """A tuple of two of the last, again and again."""
    return b")" + b"2\x86" * times


def clashing_keys():
    keys = (pickle.dumps(n * (2**61 - 1), 2)[2:-1] for n in range(1, 1000))
    return b"}(" + b"N".join(keys) + b"Nu"


CRAFTED = {
    "dicts": b"}" * 50_000,
    "sets": b"\x8f" * 50_000,
    "marks": b"(" * 50_000,
    "memo": b"N" + b"\x94" * 100_000,
    "shared tuples": doubled(60),
    "shared tuples as a key": b"}" + doubled(60) + b"Ns",
    "clashing keys": clashing_keys(),
    "one long name for many": pickle.dumps({"k" * 20_000: [None] * 5000}, 2)[:-1],
    "one long text many times": pickle.dumps(["k" * 20_000] * 5000, 2)[:-1],
}


@pytest.mark.parametrize("name", CRAFTED)
def test_a_crafted_pickle_is_refused_within_its_allowance(name, monkeypatch):
    base, data = 1 << 20, CRAFTED[name] + b"."
    monkeypatch.setattr("blobnet.db.foreign.pickle_limits._BASE_ALLOWANCE", base)
    tracemalloc.start()
    try:
        with pytest.raises(blobnet.Error, match="past blobnet's limits"):
            read(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < base + 4 * len(data)


def test_the_number_of_instructions_is_limited_whatever_the_size_of_the_file(monkeypatch):
    monkeypatch.setattr(pickles, "_MOST_INSTRUCTIONS", 1000)
    with pytest.raises(blobnet.Error, match="1,000 instructions"):
        read(b"N0" * 500 + b"N.")


@pytest.mark.parametrize(
    "data", [b"\x8e" + (2**40).to_bytes(8, "little") + b".", b"Nr\xff\xff\xff\x7f.", b"", b"h\x05."]
)
def test_claims_that_the_file_does_not_bear_out_are_invalid(data):
    with pytest.raises(pickles.InvalidError):
        read(data)
