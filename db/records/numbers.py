"""Varints and bfloat16: in Python while there are few, and by compiled kernels after that."""

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.db.drivers.base import Buffer
from blobnet.db.format import wire

LONGEST_VARINT = 10
_WORD = 8


class _Allowance:
    """Python handles many elements in the time that numba takes to import, so it gets the first.

    Both ways give the same bytes.
    """

    def __init__(self) -> None:
        self._left = 1 << 17

    def covers(self, count: int) -> bool:
        # For a handful, Python is as quick as the call to a kernel, however often it is asked.
        if count <= 4:
            return True
        self._left -= count
        return self._left >= 0


_python = _Allowance()


def _words(data: Tensor) -> Tensor:
    return np.ndarray((max(0, len(data) - _WORD + 1),), np.uint64, data, strides=(1,))


def _read_only(array: Tensor) -> Tensor:
    """numba would compile a kernel once for writable inputs, and again for the others."""
    view = array.view()
    view.flags.writeable = False
    return view


def encode_varints(values: Tensor) -> Buffer:
    if _python.covers(len(values)):
        return b"".join(map(wire.varint, values.tolist()))
    from blobnet.db.records import kernels

    data = np.empty(len(values) * LONGEST_VARINT + _WORD, np.uint8)
    return data[: kernels.encode_varints(_read_only(values), _words(data))].data


def decode_varints(payload: Buffer, out: Tensor) -> None:
    if _python.covers(max(len(out), len(payload) // LONGEST_VARINT)):
        values = wire.read_signed(memoryview(payload))
        if exact := len(values) == len(out):
            out[:] = np.array(values, np.int64)
    else:
        from blobnet.db.records import kernels

        data = _read_only(np.frombuffer(payload, np.uint8))
        # Signed and unsigned values keep the same low bits, so one kernel serves both.
        bits = out.view(f"u{out.itemsize}")
        exact = kernels.decode_varints(data, _words(data), bits, np.empty(1024, np.uint64))
    if not exact:
        raise wire.MalformedError(f"a chunk does not hold the {len(out)} numbers that it should")


def encode_bfloat16(values: Tensor) -> Buffer:
    bits, halves = values.view(np.uint32), np.empty(len(values), np.uint16)
    if _python.covers(len(values)):
        halves[:] = np.where(np.isnan(values), bits >> 16 | 0x40, (bits + 0x8000) >> 16)
    else:
        from blobnet.db.records import kernels

        kernels.round_to_bfloat16(_read_only(bits), halves)
    return halves.view(np.uint8).data


def decode_bfloat16(payload: Buffer, out: Tensor) -> None:
    halves, bits = np.frombuffer(payload, np.uint16), out.view(np.uint32)
    if _python.covers(len(out)):
        np.left_shift(halves, 16, out=bits, dtype=np.uint32)
    else:
        from blobnet.db.records import kernels

        kernels.widen_bfloat16(_read_only(halves), bits)
