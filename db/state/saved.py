"""A stored array on its way into a state, before it belongs to any framework."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import Tensor


class Saved:
    """`kind` is that of its node in the tree, and `traits` are what came with it."""

    def __init__(self, source: Tensor, kind: str = "blob", traits: Mapping[str, Any] = {}) -> None:
        self._source, self.kind, self.traits = source, kind, traits
        self.dtype, self.shape, self.ndim = source.dtype, source.shape, source.ndim

    def __str__(self) -> str:
        """Say what a template's array must be, as `Leaf.describe` would."""
        if "key" in self.traits:
            return f"key<{self.traits['key']}>{list(self.shape[:-1])}"
        return f"{self.traits.get('dtype') or type_name(self.dtype)}{list(self.shape)}"

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self._source[index], self.kind, self.traits)

    def read(self) -> Tensor:
        return self._source

    def read_into(self, out: Tensor) -> None:
        out[...] = self._source

    def has_bits_of(self, other: "Saved") -> bool:
        return self._source is other._source or self.read().tobytes() == other.read().tobytes()


class Annotated(dict[Any, Any]):
    """A stored mapping, with what its object's adapter noted about it."""

    def __init__(self, entries: Mapping[Any, Any], traits: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.traits = traits


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtypes.stored_as(dtype) == dtypes.STRING else dtype.name
