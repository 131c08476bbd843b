"""DTensors. Each rank saves and fills its own shard, and none of that takes a collective."""

import contextlib
import functools
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.db.state.adapters.base import Leaf, Traits
from blobnet.db.state.adapters.pytorch import placements, tensors
from blobnet.db.state.adapters.pytorch.tensors import Dense
from blobnet.db.state.portions import Portion
from blobnet.db.state.saved import Saved, together

# The trait of a stored DTensor: for each dimension of its mesh, the axis that it cut, or None.
CUT_AXES = "cut"


def _library() -> Any:
    return sys.modules.get("torch.distributed.tensor")


def is_dtensor(value: object) -> bool:
    return isinstance(value, getattr(_library(), "DTensor", ()))


def leaf_of(tensor: Any) -> "Dense | Distributed":
    return Distributed(tensor) if is_dtensor(tensor) else Dense(tensor)


def local(tensor: Any) -> Any:
    """Give what this rank holds of any tensor."""
    if not is_dtensor(tensor):
        return tensor
    # Not `to_local`, which gives a view, and goes through autograd.
    shard = tensor._local_tensor
    return shard.wait() if type(shard).__name__ == "AsyncCollectiveTensor" else shard


class Distributed(Leaf):
    kind = "torch"

    @functools.cached_property
    def _shard(self) -> placements.Shard:
        """Raises `TypeError` if there is no telling which elements this rank has."""
        tensor, found = self.value, tuple(local(self.value).shape)
        shard = _shard_of(tensor.shape, tensor.device_mesh, tensor.placements)
        if shard.shape != found and (shard.boxes or math.prod(found) > (not found)):
            raise TypeError(
                f"this rank has {list(found)} of a DTensor of {list(tensor.shape)}, though its "
                f"placements give it {list(shard.shape)}"
            )
        return shard

    def describe(self) -> str:
        return tensors.describe(self.value)

    def is_distributed(self) -> bool:
        return max(self.value.device_mesh.size(), _ranks()) > 1

    def is_plain(self) -> bool:
        with contextlib.suppress(TypeError):
            return bool(self._shard) and Dense(local(self.value)).is_plain()
        return False

    def is_one_box(self) -> bool:
        return self.is_plain() and len(self._shard.boxes) == 1

    def on_host(self) -> Tensor:
        if self._shard.shape != self.value.shape:
            raise TypeError("this rank has only a part of the DTensor")
        return Dense(local(self.value)).on_host()

    def portion(self) -> Portion:
        tensor, elements = self.value, Dense(local(self.value)).on_host()
        whole = Box.whole(elements.shape)
        boxes = {box: elements[at.within(whole)] for box, at in self._shard.boxes.items()}
        splits = placements.splits_of(tensor.placements, tensor.device_mesh)
        has_copies = math.prod(split.chunks for split in splits) < _ranks()
        return Portion(elements.dtype, tuple(tensor.shape), boxes, has_copies)

    def is_steady(self) -> bool:
        return Dense(local(self.value)).is_steady()

    def traits(self) -> Traits:
        axes = [getattr(placement, "dim", None) for placement in self.value.placements]
        return Dense(local(self.value)).traits() | {CUT_AXES: axes}

    def identity(self) -> Hashable:
        """By storage, not address: a rank whose shard is empty must find the same ties."""
        shard = local(self.value)
        if not Dense(shard).is_plain():
            return id(self.value)
        view = shard.untyped_storage()._cdata, shard.storage_offset(), shard.stride(), shard.dtype
        return *view, self.value.shape, self.value.placements

    def is_writable(self) -> bool:
        return self.is_plain() and Dense(local(self.value)).is_writable()

    def wanted(self, saved: Saved) -> Saved:
        return saved.part(_around(self._shard, saved.ndim))

    def write(self, saved: Saved) -> None:
        _write(local(self.value), self._shard, saved)
        if not self.value.is_inference():
            torch.autograd.graph.increment_version(self.value)

    def place(self) -> Hashable:
        return self.value.device_mesh, self.value.placements, self.value.device

    def replacement(self, saved: Saved) -> Any:
        with together():
            return _build(saved, self.value, self.value.placements, self._shard)


def build(saved: Saved, like: Any, cut_axes: Sequence[int | None] | None = None) -> Any:
    """Give a DTensor that lies as `like` does, or else on its mesh with those axes cut.

    Only this rank's shard is read, and within `together` not before the block's end.
    """
    mesh, library, layout = like.device_mesh, _library(), like.placements
    if cut_axes is not None:
        layout = [library.Replicate() if x is None else library.Shard(x) for x in cut_axes]
    return _build(saved, like, layout, _shard_of(saved.shape, mesh, layout))


def build_beside(saved: Saved, live: Sequence[Any]) -> Any:
    """Give what was a DTensor as one, on the mesh of the `live` ones; or None, if none will do."""
    axes = saved.traits.get(CUT_AXES)
    fellows = [x for x in live if is_dtensor(x)] if isinstance(axes, list) else []
    alike = [x for x in fellows if Distributed(x).traits()[CUT_AXES] == axes]
    twins = [x for x in fellows if x.shape == saved.shape]
    if twin := [x for x in alike if x.shape == saved.shape] or twins:
        return build(saved, twin[0])
    if not fellows:
        return None
    return (
        build(saved, alike[0], axes)
        if alike
        else build(saved, fellows[0], [None] * fellows[0].device_mesh.ndim)
    )


def _build(saved: Saved, like: Any, layout: Sequence[Any], shard: placements.Shard) -> Any:
    mesh, library = like.device_mesh, _library()
    dtype = tensors.named_type(saved.traits.get("dtype") or saved.dtype.name)
    if dtype is None or dtype.itemsize != saved.dtype.itemsize:
        raise TypeError(f"a DTensor cannot hold {saved}")
    model = local(like)
    order = tensors.axis_order(model) if model.shape == shard.shape else range(len(shard.shape))
    device = mesh.device_type if model.is_meta else model.device
    elements = torch.empty_permuted(shard.shape, list(order), dtype=dtype, device=device)
    _write(elements, shard, saved.part(_around(shard, saved.ndim)))
    is_alike = saved.shape == like.shape
    stride = like.stride() if is_alike else torch.empty(saved.shape, device="meta").stride()
    # Not `from_local`, which would move a shard that is offloaded to its mesh's device.
    specs = library._dtensor_spec
    meta = specs.TensorMeta(torch.Size(saved.shape), stride, dtype)
    spec = specs.DTensorSpec(mesh, tuple(layout), meta)
    return library.DTensor(elements, spec, requires_grad=False)


def cut_like(like: Any, tensor: Any) -> Any:
    """Give a plain tensor, which every rank has whole, as a DTensor if `like` is one."""
    if is_dtensor(tensor) or not is_dtensor(like):
        return tensor
    return Distributed(like).replacement(Saved(Dense(tensor).on_host()))


def _ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def _shard_of(shape: Sequence[int], mesh: Any, layout: Sequence[Any]) -> placements.Shard:
    splits = placements.splits_of(layout, mesh)
    is_outside = mesh.get_coordinate() is None
    return placements.Shard((0,), {}) if is_outside else placements.shard_of(tuple(shape), splits)


def _around(shard: placements.Shard, ndim: int) -> Box:
    if not shard.boxes:
        return Box.whole((0,) * ndim)
    start, stop = min(shard.boxes).start, max(shard.boxes).stop
    return Box(start, tuple(b - a for a, b in zip(start, stop, strict=True)))


def _write(elements: Any, shard: placements.Shard, saved: Saved) -> None:
    origin = _around(shard, saved.ndim).start
    for box, at in shard.boxes.items():
        start = tuple(a - b for a, b in zip(box.start, origin, strict=True))
        with torch.inference_mode(elements.is_inference()):
            view = elements.detach()[at.within(Box.whole(shard.shape))]
        Dense(view).write(saved.part(Box(start, box.shape)))
