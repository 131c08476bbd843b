"""A workspace's random streams, which checkpoints store so that a resumed run draws the same."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from blobnet.base.errors import Error

_SHARED = "shared"


class Streams:
    """One stream that unseeded operators share, and one for each operator with a seed.

    Attributes:
        labels: By a stream's key, what to know its operator by once the key has changed, as it
            does with the names that are made up for blobs. They are stored with the streams.
    """

    def __init__(self, seed: int | None) -> None:
        self.shared = np.random.default_rng(seed)
        self._generators = {_SHARED: self.shared}
        self._seeds: dict[str, int] = {}
        self._restored: set[str] = set()
        self.labels: dict[str, str] = {}

    def start(self, key: str, seed: int) -> np.random.Generator:
        """Give a newly bound operator's stream: from its seed, or from where it was restored."""
        generator = self._generators.setdefault(key, np.random.default_rng(seed))
        self._seeds[key] = seed
        if key not in self._restored:
            self._rewind(key)
        self._restored.discard(key)
        return generator

    def state(self) -> dict[str, Any]:
        state = {key: dict(stream.bit_generator.state) for key, stream in self._generators.items()}
        for key in self.labels.keys() & state.keys():
            state[key]["label"] = self.labels[key]
        return state

    def move(self, old: str, new: str) -> None:
        """Let the operator of key `new` go on from where the stream `old` stands."""
        stream = self._generators.pop(old)
        self._generators.setdefault(new, stream).bit_generator.state = stream.bit_generator.state
        self._seeds.pop(old, None)
        self.labels.pop(old, None)
        self._restored.add(new)

    def restore(self, state: Mapping[str, Any]) -> None:
        restored = {key: np.random.default_rng(0) for key in state}
        try:
            for key, generator in restored.items():
                generator.bit_generator.state = state[key]
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise Error(f"The stored random streams are not valid: {error}.") from error
        for key, generator in restored.items():
            # In place, because bound operators hold the generators.
            self._generators.setdefault(key, generator).bit_generator.state = state[key]
        for key in self._seeds.keys() - restored.keys():
            self._rewind(key)
        self._restored = set(restored)
        self.labels = {key: str(state[key]["label"]) for key in state if "label" in state[key]}

    def _rewind(self, key: str) -> None:
        self._generators[key].bit_generator.state = np.random.PCG64(self._seeds[key]).state
