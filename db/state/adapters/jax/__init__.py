"""JAX's arrays and pytrees, and Flax's objects."""

import collections
import sys
from typing import Any

import jax

from blobnet.db.state import paths
from blobnet.db.state.adapters.base import Adapter, Holder, Leaf
from blobnet.db.state.adapters.jax.arrays import Array, Reference, build
from blobnet.db.state.adapters.jax.pytrees import Graph, Node, Variable


def adapt(value: Any) -> Leaf | Holder | None:
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        return Array(value)
    if isinstance(value, getattr(jax, "Ref", ())):
        return Reference(value)
    # These are pytrees too, but must not be saved in another way for JAX's being imported.
    if value is None or type(value) in (list, tuple, collections.defaultdict, *paths.MAPPINGS):
        return None
    nnx: Any = sys.modules.get("flax.nnx")
    if jax.tree_util.all_leaves([value]):
        is_flaxs = nnx and isinstance(value, getattr(nnx, "Pytree", nnx.Object))
        return Graph(value, nnx) if is_flaxs else None
    return (Variable if nnx and isinstance(value, nnx.Variable) else Node)(value)


ADAPTER = Adapter(adapt, build)
