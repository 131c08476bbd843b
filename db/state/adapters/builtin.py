"""NumPy's arrays, the random generators of Python and NumPy, and objects with a `state_dict`."""

import copy
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import warn
from blobnet.db.state import kinds, paths
from blobnet.db.state.adapters.base import Adapter, Fit, Holder, Leaf, Names, Stage, Traits
from blobnet.db.state.paths import Path
from blobnet.db.state.saved import Saved, type_name

_TEXT_FORM = re.compile(r"[SU]\d{1,8}|O|T")


def adapt(value: Any) -> Leaf | Holder | None:
    if isinstance(value, np.ndarray):
        return Array(value)
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        return Stateful(value)
    if _is(value, "random", "Random") and not _is(value, "random", "SystemRandom"):
        return Generator(value, value.getstate, value.setstate)
    if _is(value, "numpy.random", "RandomState"):
        return Generator(value, lambda: value.get_state(legacy=False), value.set_state)
    if _is(value, "numpy.random", "Generator") or _is(value, "numpy.random", "BitGenerator"):
        return Spawner(value)
    return None


def _is(value: object, module: str, name: str) -> bool:
    """The modules themselves stand for their global generators."""
    if (imported := sys.modules.get(module)) is None:
        return False
    is_global = value is imported and name in ("Random", "RandomState")
    return is_global or isinstance(value, getattr(imported, name))


def build(saved: Saved, live: object = None) -> Tensor:
    array = saved.read()
    if saved.kind != "text":
        return array
    form = saved.traits["form"]
    if not _TEXT_FORM.fullmatch(form):
        raise ValueError(f"{form!r} is not a type of text")
    items = array.ravel().tolist()
    texts = items if "S" in form else [item.decode(errors="surrogatepass") for item in items]
    return np.array(texts, form).reshape(array.shape)


class Array(Leaf):
    kind = "blob"

    def describe(self) -> str:
        return f"{type_name(self.value.dtype)}{list(self.value.shape)}"

    def on_host(self) -> Tensor:
        if type(self.value) not in (np.ndarray, np.memmap):
            raise TypeError(f"a {type(self.value).__name__} cannot be stored")
        return np.asarray(self.value)

    def is_writable(self) -> bool:
        # A fixed width would cut longer strings short.
        return bool(self.value.flags.writeable) and self.value.dtype.kind not in "SU"

    def write(self, saved: Saved) -> None:
        if saved.kind == "text":
            self.value[...] = build(saved)
        else:
            saved.read_into(np.asarray(self.value))

    def replacement(self, saved: Saved) -> Any:
        return build(saved)


class Generator(Holder):
    def __init__(self, value: Any, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        super().__init__(value)
        self._get, self._put = get, put

    def state(self) -> Any:
        return self._get()

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        fit.undo.callback(self._put, before := self._get())
        state = fit.match(before, new, path, in_place=False)
        fit.attempt(Stage.GENERATORS, path, lambda: self._put(state))
        return self.value


class Spawner(Generator):
    """NumPy's generator, whose state does not tell which children `spawn` has already given."""

    def __init__(self, value: Any) -> None:
        bits = self._bits = getattr(value, "bit_generator", value)
        super().__init__(value, lambda: bits.state, lambda state: setattr(bits, "state", state))

    def traits(self, names: Callable[[], Names]) -> Traits:
        count = getattr(self._bits.seed_seq, "n_children_spawned", 0)
        return {"spawned": count} if count else {}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        count, seeds = getattr(new, "traits", {}).get("spawned"), self._bits.seed_seq
        if type(count) is int and isinstance(seeds, np.random.SeedSequence):
            fit.undo.callback(_set_spawned, seeds, seeds.n_children_spawned)
            fit.attempt(Stage.GENERATORS, path, lambda: _set_spawned(seeds, count))
        return super().fit(new, path, fit, in_place=in_place)


def _set_spawned(seeds: Any, count: int) -> None:
    # The attribute is read-only.
    seeds.__init__(**{**seeds.state, "n_children_spawned": count})


class Stateful(Holder):
    """An object of which only its `state_dict` and `load_state_dict` are known."""

    def state(self) -> Any:
        return self.value.state_dict()

    def samples(self) -> Mapping[Any, Any]:
        return {"state": self.state()}

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        state = fit.match(self.state(), new, path, in_place=False)

        def load() -> None:
            before = self.state()
            fit.undo.callback(self.value.load_state_dict, _copy_of(before))
            trained = {inner for inner, x in _leaves(before, path) if _is_trained(x)}
            given = dict(_element_types(state, path))
            self.value.load_state_dict(state)
            after = self.state() if given or trained else None
            for inner, dtype in _element_types(after, path):
                if given.get(inner, dtype) != dtype:
                    raise ValueError(
                        f"it turned {paths.as_code(inner)} from {given[inner]} into {dtype}. If "
                        "that is an optimizer's, put the optimizer itself in the state"
                    )
            if lost := [
                at for at, x in _leaves(after, path) if at in trained and not _is_trained(x)
            ]:
                warn(
                    f"{paths.as_code(lost[0])} is no longer trained: `load_state_dict` has put a "
                    "plain tensor in the parameter's place. Have it copy into the parameter."
                )

        fit.attempt(Stage.OBJECTS, path, load)
        return self.value


def _leaves(state: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if (contents := kinds.unwrapped(state)) is not state and adapt(state) is None:
        state = contents
    if isinstance(state, Mapping | list | tuple) and len(path) < paths.DEEPEST:
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _leaves(item, (*path, key))
    else:
        yield path, state


def _is_trained(value: Any) -> bool:
    return getattr(value, "requires_grad", None) is True and getattr(value, "is_leaf", None) is True


def _copy_of(state: Any) -> Any:
    """Objects in a state undo their own changes. `deepcopy` refuses a tensor with a history."""
    copies = {}
    for _, value in _leaves(state, ()):
        if isinstance(adapt(value), Holder):
            copies[id(value)] = value
        elif getattr(value, "grad_fn", None) is not None:
            copies[id(value)] = value.detach().clone()
    _copy_everyday(state, copies, 0)
    return copy.deepcopy(state, copies)


def _copy_everyday(value: Any, copies: dict[int, Any], depth: int) -> None:
    """`deepcopy` fails on many a dict whose keys are attributes, and on a dataclass's locks."""
    if id(value) in copies or depth > paths.DEEPEST:
        return
    contents = kinds.unwrapped(value)
    if isinstance(contents, dict | list | tuple):
        for item in contents.values() if isinstance(contents, dict) else contents:
            _copy_everyday(item, copies, depth + 1)
    if contents is not value and (kind := kinds.kind_of(value)) and not kind.is_untyped:
        made = kind.remade(value, copy.deepcopy(contents, copies), *kind.details(value))
        copies[id(value)] = made


def _element_types(state: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Give the type of each array that is not a scalar, whose type is apt to be incidental."""
    for inner, value in _leaves(state, path):
        if getattr(value, "ndim", 0) and "float" in str(dtype := getattr(value, "dtype", "")):
            yield inner, str(dtype).removeprefix("torch.")


ADAPTER = Adapter(adapt, build)
