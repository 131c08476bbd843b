"""Record keys: a blob's name, and for a tensor `#%` and the number of the chunk."""

import xxhash

SEPARATOR = b"#%"
# lmdb takes keys of 511 bytes, and the chunk's number needs room.
_LONGEST_STEM = 496


def stems(names: list[bytes]) -> list[bytes]:
    """Give the start of each blob's keys: its name, unless that would not do as a key.

    Nothing is lost by a stand-in, since a sealed record carries its blob's real name.
    """
    are_short = min(map(len, names)) > 0 and max(map(len, names)) <= _LONGEST_STEM
    return names if are_short and SEPARATOR not in b" ".join(names) else list(map(_stem, names))


def _stem(name: bytes) -> bytes:
    if 0 < len(name) <= _LONGEST_STEM and SEPARATOR not in name:
        return name
    readable = name[:400].decode(errors="ignore").encode().replace(SEPARATOR, b"#_")
    return b"%b~%b" % (readable, xxhash.xxh3_128_hexdigest(name).encode())


def name_in_key(key: bytes) -> str:
    return key.partition(SEPARATOR)[0].decode(errors="surrogateescape")
