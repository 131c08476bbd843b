"""Dense tensors."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from blobnet.base import dtypes
from blobnet.base.boxes import Box
from blobnet.base.dtypes import Tensor
from blobnet.db.state.adapters.base import Leaf, Traits
from blobnet.db.state.saved import Saved, together

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def named_type(name: str) -> Any:
    # Not `getattr`, with which a name in a file could have torch import a module.
    dtype = vars(torch).get(name)
    return dtype if isinstance(dtype, torch.dtype) else None


def describe(tensor: Any) -> str:
    return f"{type_name(tensor.dtype)}{list(tensor.shape)}"


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """In that mode a DTensor cannot be detached, and what is made can never be trained."""
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield


def build(saved: Saved, device: Any = "cpu") -> Any:
    """Give a tensor; or NumPy's array, if PyTorch has no such type.

    The memory is PyTorch's own, which it can resize, and whose alignment decides how sums round.
    """
    dtype = named_type(saved.traits.get("dtype") or saved.dtype.name)
    if dtype is None:
        return saved.read()
    order = saved.traits.get("order") or list(range(saved.ndim))
    if sorted(order) != list(range(saved.ndim)) or dtype.itemsize != saved.dtype.itemsize:
        raise ValueError(f"a tensor of {saved} cannot have the traits {saved.traits}")
    tensor = torch.empty_permuted(saved.shape, order, dtype=dtype, device="cpu")
    with contextlib.nullcontext() if torch.device(device).type == "cpu" else together():
        saved.read_into(_as_array(tensor).view(saved.dtype))
    return tensor.to(device)


class _Memory:
    """Shows a tensor to NumPy. `Tensor.numpy` would forbid resizing it ever after."""

    def __init__(self, tensor: Any, dtype: dtypes.DType) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{dtype.itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple(step * dtype.itemsize for step in tensor.stride()),
        }


def _as_array(tensor: Any) -> Tensor:
    """A type that NumPy lacks, such as a pair of four-bit floats, is given as its bits."""
    dtype = dtypes.named(type_name(tensor.dtype)) or np.dtype(f"u{tensor.itemsize}")
    if not tensor.data_ptr():
        return np.zeros(tensor.shape, dtype)
    return np.asarray(_Memory(tensor, dtype)).view(dtype)


def _offset(tensor: Any) -> int:
    return int(tensor.storage_offset() * tensor.itemsize)


def _strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(1, shape[axis])
    return tuple(strides)


def axis_order(tensor: Any) -> list[int]:
    """Give the axes from the outermost in memory to the innermost."""
    strides, usual = tensor.stride(), list(range(tensor.ndim))
    # Axes of length 1 leave a choice, and kernels go by whether the strides are channels_last's.
    for order in (usual, [*usual[:1], *usual[2:], *usual[1:2]]):
        if strides == _strides(tensor.shape, order):
            return order
    if tensor.is_contiguous() or 0 in strides:
        return usual
    return sorted(usual, key=lambda axis: (-strides[axis], tensor.shape[axis] == 1))


class Dense(Leaf):
    kind = "torch"

    def describe(self) -> str:
        return "a nested tensor" if self.value.is_nested else describe(self.value)

    def on_host(self) -> Tensor:
        tensor = self.value
        if tensor.is_meta:
            raise TypeError("a tensor on the meta device holds no values")
        if not self.is_plain():
            kind = "nested tensor" if tensor.is_nested else type(tensor).__name__
            raise TypeError(f"a {kind} in {tensor.layout} cannot be stored")
        return _as_array(tensor.detach().cpu().resolve_conj().resolve_neg())

    def is_plain(self) -> bool:
        tensor = self.value
        is_strided = tensor.layout == torch.strided and not tensor.is_nested
        return type(tensor) in PLAIN_TYPES and is_strided and not tensor.is_quantized

    def is_steady(self) -> bool:
        return not self.value.is_cpu

    def traits(self) -> Traits:
        traits: Traits = {}
        if dtypes.named(name := type_name(self.value.dtype)) is None:
            traits["dtype"] = name
        if self.value.ndim > 1 and (order := axis_order(self.value)) != sorted(order):
            traits["order"] = order
        return traits

    def identity(self) -> Hashable:
        tensor = self.value
        # On some devices, every tensor's address is 0.
        if not (self.is_plain() and tensor.numel() and tensor.data_ptr() > _offset(tensor)):
            return id(tensor)
        view = tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()
        return tensor.device, tensor.data_ptr(), *view

    def is_writable(self) -> bool:
        steps = zip(self.value.shape, self.value.stride(), strict=True)
        return not self.value.is_meta and not any(size > 1 and not step for size, step in steps)

    def write(self, saved: Saved) -> None:
        tensor = self.value
        is_direct = tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg())
        if is_direct and self.is_plain():
            saved.read_into(_as_array(tensor.detach()).view(saved.dtype))
            if not tensor.is_inference():
                # Caches of what was computed from a tensor go by this count.
                torch.autograd.graph.increment_version(tensor)
            return
        # A block at a time, so that a device's tensor is never all on the host.
        for box in saved.blocks() if self.is_plain() else [Box.whole(saved.shape)]:
            with together():
                block = build(saved.part(box))
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                is_whole = box.shape == saved.shape
                (tensor if is_whole else tensor[box.within(Box.whole(saved.shape))]).copy_(block)

    def place(self) -> Hashable:
        return self.kind if self.value.is_cpu or self.value.is_meta else self.value.device

    def replacement(self, saved: Saved) -> Any:
        return build(saved, "cpu" if self.value.is_meta else self.value.device)
