"""Puts a stored array where a template's lies, so that a jitted function takes it for the same.

Nothing here is collective: `jax.device_put` onto a global sharding would compare the processes'
arrays, and each process reads only its own boxes.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import jax

from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.db.state.adapters.jax import memory
from blobnet.db.state.adapters.jax.tilings import box_at, tiling_of
from blobnet.db.state.saved import Saved, together


def sharding_of(template: Any) -> Any:
    """Give the sharding of an array or an outline, with its devices; or None, if it has none."""
    sharding = None if isinstance(template, jax.core.Tracer) else template.sharding
    if not isinstance(mesh := getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        return sharding
    if mesh.empty:
        return None
    # An outline that was made under `jax.set_mesh` names the mesh's axes, not its devices.
    if (present := jax.sharding.get_mesh()).empty:
        raise ValueError(
            f"its sharding has the axes {dict(mesh.shape)}, but no devices. "
            "Restore it under jax.set_mesh, with a mesh of those axes"
        )
    return template.sharding.update(mesh=present)


class Place(NamedTuple):
    """By default, that of a new array: on the default device, from which JAX may move it."""

    sharding: Any = None
    is_committed: bool = False
    layout: Any = None

    @classmethod
    def of(cls, template: Any) -> Self:
        if (sharding := sharding_of(template)) is None:
            return cls()
        format = getattr(template, "format", None) if sharding.addressable_devices else None
        layout = getattr(format, "layout", None)
        return cls(sharding, getattr(template, "committed", True), layout)


def placed(saved: Saved, place: Place) -> Any:
    """Raises `TypeError` or `ValueError` if no such array can lie there."""
    # A load inside `jax.jit` gives constants, and a guard is meant for transfers made by mistake.
    with jax.core.eval_context(), jax.transfer_guard_host_to_device("allow"):
        return _placed(saved, place)


def _placed(saved: Saved, place: Place) -> Any:
    key_kind, is_weak = saved.traits.get("key"), bool(saved.traits.get("weak"))
    if place.sharding is None:
        [whole] = _read(saved, [Box.whole(saved.shape)]).values()
        array = jax.device_put(whole)
    else:
        array = _sharded(saved, place.sharding)
    if place.layout is not None and (array.format.layout or place.layout) != place.layout:
        array = _laid_out(array, place.layout)
    if is_weak or array.committed != place.is_committed:
        # No public function does this without running a computation on all of its processes.
        kind = jax.typeof(array).update(weak_type=is_weak)
        shards = [shard.data for shard in array.addressable_shards]
        array = type(array)(kind, array.sharding, shards, committed=place.is_committed)
    return jax.random.wrap_key_data(array, impl=key_kind) if key_kind else array


def _sharded(saved: Saved, sharding: Any) -> Any:
    shape = saved.shape
    if not (boxes := _read(saved, tiling_of(sharding, shape).boxes)):
        return jax.make_array_from_single_device_arrays(shape, sharding, [], dtype=saved.dtype)
    return jax.make_array_from_callback(
        shape, sharding, lambda index: boxes[box_at(index, shape)], saved.dtype
    )


def _read(saved: Saved, boxes: Collection[Box]) -> dict[Box, Tensor]:
    arrays = memory.adoptable(boxes, saved.dtype)
    with together():
        for box, array in arrays.items():
            saved.part(box).read_into(array)
    return arrays


def _laid_out(array: Any, layout: Any) -> Any:
    from jax.experimental.layout import Format

    shards = [shard.data for shard in array.addressable_shards]
    with jax.set_mesh(None):
        shards = [jax.device_put(shard, Format(layout, shard.sharding)) for shard in shards]
    return jax.make_array_from_single_device_arrays(
        array.shape, array.sharding, shards, dtype=array.dtype
    )
