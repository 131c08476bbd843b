"""Compiled kernels on disk. The cache only saves time: whatever goes wrong with it is a miss.

An entry is one file: a checksum, and then the payload. There is no index for processes to race
over. The checksum covers the version that the entry was made for, so that one test turns away
both old code and damaged code, which LLVM would crash on or run.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import xxhash

# A new version replaces its entry. This bounds those of kernels and machines that are gone.
_MOST_BYTES = 1 << 28
_CHECKSUM_BYTES = 16


def folders(chosen: str) -> list[Path]:
    """Give the places for the cache, best first. `chosen` is the user's, or empty."""
    if chosen:
        return [Path(chosen, "blobnet")]
    personal = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "blobnet")
    beside_the_code = Path(__file__).with_name("__pycache__") / "kernels"
    # A user without a home keeps the tilde.
    return [beside_the_code, personal] if personal.is_absolute() else [beside_the_code]


def read(places: Sequence[Path], name: str, version: str) -> bytes | None:
    for folder in places:
        with contextlib.suppress(OSError):
            entry = (folder / f"{name}.nbc").read_bytes()
            checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, version, payload):
                return payload
    return None


def write(places: Sequence[Path], name: str, version: str, payload: bytes) -> None:
    """Store an entry in the first place that takes it, if any does."""
    for folder in places:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            _replace(folder / f"{name}.nbc", _checksum(name, version, payload) + payload)
            _drop_the_oldest(folder)
            return


def _checksum(name: str, version: str, payload: bytes) -> bytes:
    return xxhash.xxh3_128_digest(f"{name}\0{version}\0".encode() + payload)


def _replace(path: Path, entry: bytes) -> None:
    # Not synced, since the checksum catches what a power cut leaves.
    staged = path.with_suffix(f".{os.urandom(8).hex()}.nbc")
    try:
        staged.write_bytes(entry)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _drop_the_oldest(folder: Path) -> None:
    entries = []
    for path in folder.glob("*.nbc"):
        with contextlib.suppress(OSError):
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > _MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()
