"""The states that are saved and loaded, and the files that they go to."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Arrays: TypeAlias = Mapping[str, np.ndarray[Any, Any]]


def gpt2() -> Arrays:
    """548 MB in 160 tensors."""
    import huggingface_hub
    import safetensors.numpy

    path = huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    return {name: array.copy() for name, array in safetensors.numpy.load_file(path).items()}


def small_tensors(count: int = 20_000) -> Arrays:
    rng = np.random.default_rng(0)
    return {f"layer{n}/weight": rng.standard_normal(256, np.float32) for n in range(count)}


def ids() -> Arrays:
    return {"ids": np.random.default_rng(0).integers(0, 2**24, 32_000_000)}


def check_equal(loaded: Mapping[str, Any], state: Arrays) -> None:
    assert loaded.keys() == state.keys()
    for name, array in state.items():
        found = np.asarray(loaded[name])
        assert found.flags.writeable
        assert found.dtype == array.dtype
        assert np.array_equal(found, array)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the current disk: the system's temporary one may be in memory."""
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        yield Path(folder).absolute()


def sync(path: Path) -> None:
    """Sync a file, or a folder with its files, and then the folder that holds it."""
    for each in [*path.rglob("*"), path, path.parent]:
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    os.sync()


def evict(path: Path) -> None:
    """Drop a synced file from the page cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
