"""The compiled loops behind `numbers`.

Varints are handled eight bytes at a time, through `words`: an array that holds, at each index,
the 64-bit word that starts at that byte.
"""

from typing import Any

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.jit import Site, instruction, kernel

u64 = np.uint64
_MORE_BITS = u64(0x8080808080808080)
# The bytes whose top bits fill one word.
_BLOCK = 64


@instruction(lambda word: word)
def _leading_zeros(site: Site, word: Any) -> Any:
    return site.builder.ctlz(word, site.ir.IntType(1)(0))


@instruction(lambda word: word)
def _trailing_zeros(site: Site, word: Any) -> Any:
    return site.builder.cttz(word, site.ir.IntType(1)(0))


@kernel
def _spread(value: np.uint64) -> np.uint64:
    """Move each 7 of the low 56 bits into a byte of their own."""
    value = (value & u64(0x000000000FFFFFFF)) | (value & u64(0x00FFFFFFF0000000)) << u64(4)
    value = (value & u64(0x00003FFF00003FFF)) | (value & u64(0x0FFFC0000FFFC000)) << u64(2)
    return (value & u64(0x007F007F007F007F)) | (value & u64(0x3F803F803F803F80)) << u64(1)


@kernel
def _gather(word: np.uint64) -> np.uint64:
    """Undo `_spread`, dropping the top bit of each byte."""
    word = (word & u64(0x007F007F007F007F)) | (word & u64(0x7F007F007F007F00)) >> u64(1)
    word = (word & u64(0x00003FFF00003FFF)) | (word & u64(0x3FFF00003FFF0000)) >> u64(2)
    return (word & u64(0x000000000FFFFFFF)) | (word & u64(0x0FFFFFFF00000000)) >> u64(4)


@kernel
def encode_varints(values: Tensor, words: Tensor) -> int:
    """Give the number of bytes written. `words` must have room for ten bytes a value."""
    at = u64(0)
    for signed in values:
        value = u64(np.int64(signed))
        size = (u64(70) - u64(_leading_zeros(value | u64(1)))) * u64(37) >> u64(8)
        if size <= 8:
            words[at] = _spread(value) | _MORE_BITS >> u64(8) >> u64(8) * (u64(8) - size)
        else:
            words[at] = _spread(value) | _MORE_BITS
            words[at + u64(8)] = value >> u64(56) | value >> u64(63) << u64(8)
        at += size
    return np.int64(at)  # type: ignore[return-value]


@kernel
def _last_bytes(words: Tensor, at: np.uint64) -> np.uint64:
    """Give a bit for each byte of a block that ends a value; none if a value outgrows a word."""
    ends = u64(0)
    for start in range(0, _BLOCK, 8):
        # The product brings the top bits of all eight bytes together in the highest.
        bits = (~words[at + u64(start)] & _MORE_BITS) * u64(0x0002040810204081) >> u64(56)
        ends |= bits << u64(start)
    runs = ~ends & ~ends >> u64(1)
    runs &= runs >> u64(2)
    return u64(0) if runs & runs >> u64(4) else ends


@kernel
def decode_varints(data: Tensor, words: Tensor, values: Tensor, firsts: Tensor) -> bool:
    """Fill `values`, keeping the low bits of each. Tell whether `data` held exactly that many.

    `firsts` is room for the word at which each of a few hundred values starts. Finding those
    apart from decoding them spares each value the wait for the last, and lets SIMD decode them.
    """
    at, done, count, block = u64(0), u64(0), u64(len(values)), u64(_BLOCK)
    while done < count:
        found, most = u64(0), min(u64(len(firsts)), count - done)
        while found + block <= most and at + block <= u64(len(words)):
            ends = _last_bytes(words, at)
            if not ends:
                break
            start = u64(0)
            while ends:
                firsts[found] = words[at + start]
                start = u64(_trailing_zeros(ends)) + u64(1)
                ends &= ends - u64(1)
                found += u64(1)
            at += start
        for n in range(found):
            ends = ~firsts[n] & _MORE_BITS
            values[done + u64(n)] = _gather(firsts[n] & (ends ^ (ends - u64(1))))
        done += found
        # Long values, and the last few, go byte by byte.
        for _ in range(u64(0) if found else min(block, count - done)):
            value, shift, byte = u64(0), u64(0), u64(0x80)
            while byte & u64(0x80):
                if at >= len(data) or shift > 63:
                    return False
                byte = u64(data[at])
                value |= (byte & u64(0x7F)) << shift
                at, shift = at + u64(1), shift + u64(7)
            values[done] = value
            done += u64(1)
    return bool(at == len(data))


@kernel
def round_to_bfloat16(bits: Tensor, halves: Tensor) -> None:
    for i in range(len(halves)):
        # Ties go away from zero, as in Caffe2; but rounding would turn some NaNs into numbers.
        is_nan = bits[i] & 0x7FFFFFFF > 0x7F800000
        halves[i] = bits[i] >> 16 | 0x40 if is_nan else (bits[i] + 0x8000) >> 16


@kernel
def widen_bfloat16(halves: Tensor, bits: Tensor) -> None:
    for i in range(len(bits)):
        bits[i] = np.uint32(halves[i]) << 16
