"""The few things that the runtime must add to nets, without knowing any operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from blobnet.db.registry import Registry
from blobnet.runtime.building.references import BlobReference, GradientSlice
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.types import Tensor

if TYPE_CHECKING:
    from blobnet.runtime.net import Net


class Primitives(Protocol):
    """Each method adds operators to `net`, and gives their result."""

    # The operators whose results are never tuned, and get no gradient.
    constant_sources: frozenset[str]

    def constant(self, net: Net, value: Tensor, out: str | None) -> BlobReference: ...

    def copy(self, net: Net, x: BlobReference, out: BlobReference) -> BlobReference: ...

    def ones_like(self, net: Net, x: BlobReference) -> BlobReference: ...

    def add(self, net: Net, terms: Sequence[BlobReference]) -> BlobReference: ...

    def join(self, net: Net, slices: Sequence[GradientSlice]) -> GradientSlice: ...

    def densify(self, net: Net, sparse: GradientSlice, like: BlobReference) -> BlobReference: ...

    def check_differentiable(self, ops: Sequence[OperatorDef]) -> None:
        """Adds nothing, but refuses a forward pass whose gradients would not be the ones meant."""


implementations: Registry[Primitives] = Registry()


def primitives() -> Primitives:
    return implementations["default"]
