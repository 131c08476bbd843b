"""What an operator's function gets as `ctx`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from blobnet.runtime.blob_map import BlobMap, cells_of
from blobnet.runtime.proto.net_pb2 import OperatorDef


class Context:
    """What an operator's function receives if it has the keyword-only parameter `ctx`.

    Attributes:
        workspace: The workspace in which the operator runs.
        inputs: The names of its input blobs.
        outputs: The names of its output blobs.
        state: A dict for whatever the function keeps between runs. Checkpoints do not store it.
        random: The NumPy generator to draw from, which checkpoints do store. It is the operator's
            own if that has a `random_seed`, and otherwise the workspace's.
    """

    def __init__(self, op: OperatorDef, workspace: BlobMap, seed: int | None, key: str | None):
        self.workspace = workspace
        self.inputs = tuple(op.input)
        self.outputs = tuple(op.output)
        self.state: dict[str, Any] = {}
        self._seed = seed
        self._key = key

    @functools.cached_property
    def random(self) -> np.random.Generator:
        """The operator's own stream if it has a `random_seed`, and otherwise the workspace's."""
        if self._seed is None:
            return cells_of(self.workspace).streams.shared
        if self._key is None:
            return np.random.default_rng(self._seed)
        return cells_of(self.workspace).streams.start(self._key, self._seed)


def stream_key(context: Context) -> str | None:
    """Give the key of an operator's stream, under which those of the nets that it runs belong."""
    return context._key


def own_stream(context: Context) -> str | None:
    """Give the key of the stream that an operator draws from, if it has one to itself."""
    return None if context._seed is None else context._key
