"""PyTorch's and JAX's arrays. A framework counts only if the caller has imported it."""

import collections
import itertools
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from blobnet.db import dtypes
from blobnet.db.dtypes import Tensor


def imported(name: str) -> Any:
    return sys.modules.get(name)


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(imported(module), name, ()))


def is_torch(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_jax(value: object) -> bool:
    return is_instance(value, "jax", "Array")


def is_jax_key(value: Any) -> bool:
    jax = imported("jax")
    return is_jax(value) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value) or is_jax(value)


def type_name(array: Any) -> str:
    """Name an array's element type, alike for every framework."""
    if isinstance(array, np.ndarray) and dtypes.stored_as(array.dtype) == dtypes.STRING:
        return "string"
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


def memory_of(array: Any) -> Hashable:
    """Give a value that two arrays share only if they are tied."""
    if is_torch(array) and array.numel():
        view = array.shape, array.stride(), array.dtype, array.is_conj(), array.is_neg()
        return array.device, array.data_ptr(), *view
    return id(array)


def to_numpy(array: Any) -> Tensor:
    """Give an array's values on the host, without a copy if they are there. Raises `TypeError`."""
    if is_jax_key(array):
        return np.asarray(imported("jax").random.key_data(array))
    if not is_torch(array):
        return np.asarray(array)
    torch, dtype = imported("torch"), dtypes.named(type_name(array))
    plain = type(array) in (torch.Tensor, torch.nn.Parameter) and array.layout == torch.strided
    if dtype is None or not plain or array.is_meta or array.is_nested:
        raise TypeError(
            f"a {type(array).__name__} of {array.dtype} in {array.layout} on {array.device} "
            "cannot be stored"
        )
    tensor = array.detach().cpu().resolve_conj().resolve_neg()
    if dtype.name in dtypes.IN_ML_DTYPES:
        tensor = tensor.view(getattr(torch, f"uint{8 * dtype.itemsize}"))
    host: Tensor = tensor.numpy().view(dtype)
    return host


def to_torch(array: Tensor) -> Any:
    """Give a tensor over the same memory; or the array itself, if PyTorch cannot hold it."""
    torch = imported("torch")
    dtype = getattr(torch, array.dtype.name, None)
    if dtype is None:
        return array
    if array.dtype.name in dtypes.IN_ML_DTYPES:
        array = array.view(f"u{array.itemsize}")
    return torch.from_numpy(array if array.flags.writeable else array.copy()).view(dtype)


def to_jax(array: Tensor, key_kind: str | None = None) -> Any:
    """Give a JAX array; or the array itself, if JAX is not there or would narrow it to 32 bits."""
    jax = imported("jax")
    if jax is None or jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array
    placed = jax.device_put(array)
    return placed if key_kind is None else jax.random.wrap_key_data(placed, impl=key_kind)


def jax_key_kind(key: Any) -> str:
    return str(imported("jax").random.key_impl(key))


def pytree_children(node: object) -> tuple[dict[Any, Any], Any] | None:
    """For a node that is registered with JAX, give its children by key, and its structure."""
    jax = imported("jax")
    if jax is None or isinstance(node, collections.defaultdict):
        return None
    # Only the first node asked about is the root, even if it holds itself.
    asked = itertools.count()
    children, structure = jax.tree_util.tree_flatten_with_path(node, lambda _: next(asked) > 0)
    if jax.tree_util.treedef_is_leaf(structure) and structure.num_leaves:
        return None
    return {_plain_key(key): child for (key,), child in children}, structure


def _plain_key(key: Any) -> Any:
    return next((getattr(key, n) for n in ("name", "key", "idx") if hasattr(key, n)), str(key))
