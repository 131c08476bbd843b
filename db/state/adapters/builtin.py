"""NumPy's arrays, the random generators of Python and NumPy, and objects with a `state_dict`."""

import copy
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from blobnet.db.dtypes import Tensor
from blobnet.db.state import paths
from blobnet.db.state.adapters.base import Fit, Holder, Leaf, Stage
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
        bits = getattr(value, "bit_generator", value)
        return Generator(value, lambda: bits.state, lambda state: setattr(bits, "state", state))
    return None


def _is(value: object, module: str, name: str) -> bool:
    """The modules themselves stand for their global generators."""
    if (imported := sys.modules.get(module)) is None:
        return False
    is_global = value is imported and name in ("Random", "RandomState")
    return is_global or isinstance(value, getattr(imported, name))


def build(saved: Saved) -> Tensor:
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
            saved.read_into(self.value)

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


class Stateful(Holder):
    """An object of which only its `state_dict` and `load_state_dict` are known."""

    def state(self) -> Any:
        return self.value.state_dict()

    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        state = fit.match(self.state(), new, path, in_place=False)

        def load() -> None:
            fit.undo.callback(self.value.load_state_dict, copy.deepcopy(self.state()))
            given = dict(_element_types(state, path))
            self.value.load_state_dict(state)
            for inner, dtype in _element_types(self.state(), path) if given else ():
                if given.get(inner, dtype) != dtype:
                    raise ValueError(
                        f"it turned {paths.as_code(inner)} from {given[inner]} into {dtype}. If "
                        "that is an optimizer's, put the optimizer itself in the state"
                    )

        fit.attempt(Stage.OBJECTS, path, load)
        return self.value


def _element_types(state: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Give the type of each array that is not a scalar, whose type is apt to be incidental."""
    if isinstance(state, Mapping | list | tuple) and len(path) < paths.DEEPEST:
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _element_types(item, (*path, key))
    elif getattr(state, "ndim", 0) and "float" in str(dtype := getattr(state, "dtype", "")):
        yield path, str(dtype).removeprefix("torch.")
