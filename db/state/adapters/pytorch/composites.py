"""Tensors that are stored as several arrays, or none: sparse, quantised and lazy ones."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from blobnet.db.state.adapters.base import Fit, Holder, Names, Traits
from blobnet.db.state.adapters.pytorch import tensors
from blobnet.db.state.paths import Path

_BY_ROW, _BY_COLUMN = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")
_COMPRESSED = {
    torch.sparse_csr: _BY_ROW,
    torch.sparse_bsr: _BY_ROW,
    torch.sparse_csc: _BY_COLUMN,
    torch.sparse_bsc: _BY_COLUMN,
}
_BITS = {torch.qint32: 32, torch.qint8: 8, torch.quint8: 8, torch.quint4x2: 4, torch.quint2x4: 2}


def adapt(tensor: Any) -> Holder | None:
    if torch.nn.parameter.is_lazy(tensor):
        return Lazy(tensor)
    if tensor.is_quantized:
        return Quantised(tensor)
    return Sparse(tensor) if tensor.is_sparse or tensor.layout in _COMPRESSED else None


def revive(traits: Mapping[str, Any], state: Any) -> Any:
    try:
        return _REVIVERS[traits["type"]](traits, state)
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def overwrite(old: Any, new: Any) -> None:
    """Make `old` a copy of `new`, even if that has another number of elements."""
    if old.layout in _COMPRESSED:
        # Assigning to their `data` is silently ignored.
        with torch.no_grad():
            old.resize_as_sparse_(new).copy_(new)
    else:
        old.data = new.to(old.device)


def describe(tensor: Any) -> str:
    layout = "" if tensor.layout == torch.strided else f"{tensors.type_name(tensor.layout)} "
    return layout + tensors.describe(tensor)


class _Composite(Holder):
    def describe(self) -> str:
        return describe(self.value)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if not isinstance(new, torch.Tensor) or describe(new) != self.describe():
            fit.mismatch(self.value, new, path)
        elif in_place:
            fit.write(lambda: overwrite(self.value, new))
        else:
            return new.to(self.value.device)
        return self.value


class Sparse(_Composite):
    def state(self) -> Any:
        tensor = self.value.detach()
        if tensor.is_sparse:
            # As they are: coalescing would change the order of later sums.
            return {"indices": tensor._indices(), "values": tensor._values()}
        return {part: getattr(tensor, part)() for part in (*_COMPRESSED[tensor.layout], "values")}

    def traits(self, names: Callable[[], Names]) -> Traits:
        order = {"coalesced": self.value.is_coalesced()} if self.value.is_sparse else {}
        return {"type": str(self.value.layout), "shape": list(self.value.shape), **order}


def _sparse(traits: Mapping[str, Any], parts: Mapping[str, Any]) -> Any:
    # Checked, since an index that is out of range would have PyTorch write outside its memory.
    common = {"size": traits["shape"], "check_invariants": True, "device": "cpu"}
    if "indices" in parts:
        is_coalesced = traits["coalesced"]
        return torch.sparse_coo_tensor(*parts.values(), is_coalesced=is_coalesced, **common)
    layout = next(layout for layout in _COMPRESSED if str(layout) == traits["type"])
    return torch.sparse_compressed_tensor(*parts.values(), layout=layout, **common)


class Quantised(_Composite):
    def state(self) -> Any:
        tensor = self.value
        if tensor.qscheme() == torch.per_tensor_affine:
            scaling = {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
        else:
            scaling = {
                "scales": tensor.q_per_channel_scales(),
                "zero_points": tensor.q_per_channel_zero_points(),
                "axis": tensor.q_per_channel_axis(),
            }
        return {"integers": tensor.int_repr(), **scaling}

    def traits(self, names: Callable[[], Names]) -> Traits:
        dtype = tensors.type_name(self.value.dtype)
        return {"type": "torch.quantized", "dtype": dtype, "shape": list(self.value.shape)}


def _quantised(traits: Mapping[str, Any], parts: Mapping[str, Any]) -> Any:
    dtype, shape = tensors.named_type(traits["dtype"]), torch.Size(traits["shape"])
    integers = parts["integers"].contiguous().reshape(-1).view(torch.uint8)
    if -(-shape.numel() * _BITS[dtype] // 8) != len(integers):
        raise ValueError(f"{len(integers)} bytes are no {dtype}{list(shape)}")
    scaling = {name: part for name, part in parts.items() if name != "integers"}
    per_channel = torch._empty_per_channel_affine_quantized
    make = per_channel if "axis" in parts else torch._empty_affine_quantized
    tensor = make(shape, dtype=dtype, device="cpu", **scaling)
    integers.new_empty(0).set_(tensor.untyped_storage())[: len(integers)].copy_(integers)
    return tensor


class Lazy(Holder):
    """A parameter or buffer that has no shape yet."""

    def state(self) -> None:
        return None

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        return self.value if new is None else fit.value(new)


class ElementType(Holder):
    """Quantised modules keep a `torch.dtype` in their state."""

    def changes_in_place(self) -> bool:
        return False

    def state(self) -> str:
        return tensors.type_name(self.value)

    def traits(self, names: Callable[[], Names]) -> Traits:
        return {"type": "torch.dtype"}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        if isinstance(new, torch.dtype):
            return new
        fit.mismatch(self.value, new, path)
        return self.value


_REVIVERS: dict[str, Callable[[Mapping[str, Any], Any], Any]] = {
    **{str(layout): _sparse for layout in (torch.sparse_coo, *_COMPRESSED)},
    "torch.quantized": _quantised,
    "torch.dtype": lambda _, name: tensors.named_type(name) or name,
}
