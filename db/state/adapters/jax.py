"""JAX's arrays and pytrees, and Flax's objects, which are pytrees that change in place."""

import collections
import dataclasses
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from blobnet.db.dtypes import Tensor
from blobnet.db.errors import warn
from blobnet.db.state import paths
from blobnet.db.state.adapters.base import Fit, Holder, Leaf, Names, Stage, Traits
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Saved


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


def build(saved: Saved, sharding: Any = None) -> Any:
    """Give a JAX array; or NumPy's, if JAX would narrow it to 32 bits."""
    if jax.dtypes.canonicalize_dtype(saved.dtype) != saved.dtype:
        return saved.read()
    if "key" in saved.traits:
        keys = jax.random.wrap_key_data(saved.read(), impl=saved.traits["key"])
        return keys if sharding is None else jax.device_put(keys, sharding)
    array = jax.device_put(saved.read(), sharding)
    if not saved.traits.get("weak"):
        return array
    weaken = jax.lax.convert_element_type_p.bind
    return weaken(array, new_dtype=array.dtype, weak_type=True, sharding=None)


class Array(Leaf):
    """An array, or the outline of one that `jax.eval_shape` gives."""

    kind = "jax"

    @functools.cached_property
    def _key_kind(self) -> str | None:
        if not jax.dtypes.issubdtype(self.value.dtype, jax.dtypes.prng_key):
            return None
        if isinstance(self.value, jax.Array):
            return str(jax.random.key_impl(self.value))
        kinds: list[object] = []
        jax.eval_shape(lambda key: kinds.append(jax.random.key_impl(key)), self.value)
        return str(kinds[0])

    def describe(self) -> str:
        name = f"key<{self._key_kind}>" if self._key_kind else self.value.dtype.name
        return f"{name}{list(self.value.shape)}"

    def on_host(self) -> Tensor:
        if not isinstance(self.value, jax.Array):
            raise TypeError("a ShapeDtypeStruct holds no values")
        return np.asarray(jax.random.key_data(self.value) if self._key_kind else self.value)

    def traits(self) -> Traits:
        if self._key_kind:
            return {"key": self._key_kind}
        return {"weak": True} if self.value.weak_type else {}

    @property
    def _sharding(self) -> Any:
        return self.value.sharding if getattr(self.value, "committed", True) else None

    def place(self) -> Hashable:
        # Never shared, since an array that stands in two places cannot be donated.
        return self

    def replacement(self, saved: Saved) -> Any:
        if jax.dtypes.canonicalize_dtype(saved.dtype) != saved.dtype:
            raise TypeError(f"JAX would narrow its {saved.dtype}. Turn on jax_enable_x64")
        sharding = self._sharding
        if isinstance(mesh := getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
            # An outline that was made under `jax.set_mesh` names the mesh's axes, not its devices.
            sharding = None if mesh.empty else sharding.spec
        return build(saved, sharding)


class Reference(Holder):
    """A `jax.Ref`, the one array of JAX's that can change."""

    def state(self) -> Any:
        return self.value[...]

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        array = fit.match(self.state(), new, path, in_place=False)
        fit.write(lambda: self.value.__setitem__(..., array))
        return self.value


class Node(Holder):
    """A pytree. If it can change, it takes the new children, since its user may hold it too."""

    @functools.cached_property
    def _parts(self) -> tuple[dict[Any, Any], Any]:
        # Only the first node asked about is the root, even if it holds itself.
        asked = itertools.count()
        children, shape = jax.tree_util.tree_flatten_with_path(
            self.value, lambda _: next(asked) > 0
        )
        return {_plain_key(key): child for (key,), child in children}, shape

    def state(self) -> dict[Any, Any]:
        """Functions, such as the activations in Equinox's layers, belong to the script."""
        return {key: child for key, child in self._parts[0].items() if not _is_function(child)}

    def members(self) -> Mapping[Any, Any]:
        return self._parts[0]

    def traits(self, names: Callable[[], Names]) -> Traits:
        return {"static": numbers} if (numbers := self._static_numbers()) else {}

    def _static_numbers(self) -> dict[str, float]:
        """Flags are left out, since `train` and `eval` turn them to and fro."""
        attributes = getattr(self.value, "__dict__", {}).items()
        numbers = ((name, x) for name, x in attributes if type(x) in (int, float))
        # Children without names may be any of the attributes.
        children = [id(child) for key, child in self._parts[0].items() if isinstance(key, int)]
        others = ((name, x) for name, x in numbers if name not in self._parts[0])
        return {name: x for name, x in others if id(x) not in children and abs(x) < 2**63}

    def _warn_of_static_numbers(self, saved: Mapping[str, Any]) -> None:
        for name, number in self._static_numbers().items():
            if saved.get(name, number) != number:
                warn(
                    f"{type(self.value).__name__}.{name} was {saved[name]} when it was saved, and "
                    f"stays {number}: it is static, and so is not restored. If training changes "
                    "it, make it a leaf of the pytree, or an nnx.Variable."
                )

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        children, shape = self._parts
        if not isinstance(new, Mapping):
            fit.mismatch(self.value, new, path)
            return self.value
        if isinstance(static := getattr(new, "traits", {}).get("static"), dict):
            fit.attempt(Stage.OBJECTS, path, lambda: self._warn_of_static_numbers(static))
        fitted = children | fit.entries(self.state(), new, path, in_place=in_place)
        for key in fitted.keys() - children.keys():
            fit.extra((*path, key))
        if all(fitted[key] is child for key, child in children.items()):
            return self.value
        rebuilt = shape.unflatten([fitted[key] for key in children])
        if not (in_place and self.changes_in_place()):
            return rebuilt
        fit.write(functools.partial(self._become, rebuilt))
        return self.value

    def changes_in_place(self) -> bool:
        kind = type(self.value)
        if dataclasses.is_dataclass(kind):
            return not kind.__dataclass_params__.frozen  # type: ignore[attr-defined]
        is_value = isinstance(self.value, tuple | dict | list) or kind.__module__.startswith("jax.")
        return hasattr(self.value, "__dict__") and not is_value

    def _become(self, rebuilt: Any) -> None:
        if hasattr(rebuilt, "__dict__"):
            vars(self.value).update(vars(rebuilt))
        else:
            for field in dataclasses.fields(rebuilt):
                setattr(self.value, field.name, getattr(rebuilt, field.name))


class Variable(Node):
    """What a Flax module keeps each of its arrays in."""

    def changes_in_place(self) -> bool:
        return True

    def _become(self, rebuilt: Any) -> None:
        self.value.update_from_state(rebuilt)


class Graph(Holder):
    """A Flax object that is no pytree. It is saved as its `nnx.state`."""

    def __init__(self, value: Any, nnx: Any) -> None:
        super().__init__(value)
        self._nnx = nnx

    def state(self) -> Any:
        return self._nnx.state(self.value)

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        state = fit.match(self.state(), new, path)
        fit.write(lambda: self._nnx.update(self.value, state))
        return self.value


def _is_function(value: Any) -> bool:
    if not callable(value) or not jax.tree_util.all_leaves([value]):
        return False
    if isinstance(value, functools.partial):
        return _is_function(value.func)
    return isinstance(value, jax.numpy.ufunc) or inspect.isroutine(inspect.unwrap(value))


def _plain_key(key: Any) -> Any:
    return next((getattr(key, n) for n in ("name", "key", "idx") if hasattr(key, n)), str(key))
