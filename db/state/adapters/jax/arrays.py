"""JAX's arrays and random keys. A save views them where they lie, and a restore makes new ones."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.db.state.adapters.base import Fit, Holder, Leaf, Traits
from blobnet.db.state.adapters.jax import memory, placement
from blobnet.db.state.adapters.jax.placement import Place
from blobnet.db.state.adapters.jax.tilings import Tiling, tiling_of
from blobnet.db.state.kinds import RefusalError
from blobnet.db.state.paths import Path
from blobnet.db.state.portions import Portion
from blobnet.db.state.saved import Saved


def build(saved: Saved, live: object) -> Any:
    """Give a JAX array; or NumPy's, if JAX would narrow it to 32 bits."""
    return saved.read() if _is_too_wide(saved) else placement.placed(saved, Place())


def _is_too_wide(saved: Saved) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(saved.dtype) != saved.dtype)


def _on_host(arrays: list[Any], tiling: Tiling) -> list[Tensor]:
    """`device_get` copies from all the devices at once, and passes a transfer guard."""
    return list(map(np.asarray, arrays) if tiling.is_on_cpu else jax.device_get(arrays))


class Array(Leaf):
    """An array, or the outline of one that `jax.eval_shape` gives."""

    kind = "jax"

    @functools.cached_property
    def _key_kind(self) -> str | None:
        dtype = self.value.dtype
        if isinstance(dtype, np.dtype) or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
            return None
        if isinstance(self.value, jax.Array):
            return str(jax.random.key_impl(self.value))
        kinds: list[object] = []
        outline = jax.ShapeDtypeStruct((), dtype)
        jax.eval_shape(lambda key: kinds.append(jax.random.key_impl(key)), outline)
        return str(kinds[0])

    @functools.cached_property
    def _numbers(self) -> Any:
        if isinstance(self.value, jax.core.Tracer):
            raise RefusalError("it is being traced, and has no values. Save it outside jax.jit")
        if not isinstance(self.value, jax.Array):
            raise RefusalError("a ShapeDtypeStruct holds no values. Save the array itself")
        if self.value.is_deleted():
            raise RefusalError(
                "it has been deleted, as a donated argument is. Save what the step returned"
            )
        return jax.random.key_data(self.value) if self._key_kind else self.value

    @functools.cached_property
    def _tiling(self) -> Tiling:
        return tiling_of(self._numbers.sharding, self._numbers.shape)

    def describe(self) -> str:
        name = f"key<{self._key_kind}>" if self._key_kind else self.value.dtype.name
        return f"{name}{list(self.value.shape)}"

    def traits(self) -> Traits:
        if self._key_kind:
            return {"key": self._key_kind}
        return {"weak": True} if self.value.weak_type else {}

    def is_distributed(self) -> bool:
        """A replicated array is not, so that process 0 can save it alone."""
        try:
            sharding = placement.sharding_of(self.value)
            return sharding is not None and tiling_of(sharding, self.value.shape).is_distributed
        except (TypeError, ValueError):
            # The save or the restore will say what is wrong with it, and under its name.
            return False

    def on_host(self) -> Tensor:
        return _on_host([self._numbers], self._tiling)[0]

    def portion(self) -> Portion | None:
        array, tiling = self._numbers, self._tiling
        # To process 0, an array on a mesh of its own devices looks local. The other processes see
        # it as a portion with no boxes, so it has to be a portion here too.
        may_lack_a_process = array.committed and tiling.processes < jax.process_count()
        if len(tiling.boxes) == 1 and not (tiling.is_distributed or may_lack_a_process):
            return None
        on_devices = {shard.device: shard.data for shard in array.addressable_shards}
        shards = {box: on_devices[device] for box, device in tiling.boxes.items()}
        views = zip(shards, _on_host(list(shards.values()), tiling), strict=True)
        boxes = {box: view.reshape(box.shape) for box, view in views}
        return Portion(array.dtype, array.shape, boxes, tiling.has_copies)

    def is_steady(self) -> bool:
        if self._tiling.is_on_cpu:
            return memory.is_computed(self._numbers)
        # What an accelerator gives is a copy already. A view of host memory that it has pinned
        # is not, and might make a donation fail.
        return bool(self._numbers.sharding.memory_kind in (None, "device"))

    def place(self) -> Hashable:
        # Never shared, since an array that stands in two places cannot be donated.
        return self

    def replacement(self, saved: Saved) -> Any:
        if _is_too_wide(saved):
            raise TypeError(f"JAX would narrow its {saved.dtype}. Turn on jax_enable_x64")
        return placement.placed(saved, Place.of(self.value))


class Reference(Holder):
    """A `jax.Ref`, the one array of JAX's that can change."""

    def state(self) -> Any:
        return self.value[...]

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        array = fit.match(self.state(), new, path, in_place=False)
        fit.write(lambda: self.value.__setitem__(..., array))
        return self.value
