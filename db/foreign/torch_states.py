"""The state in a file of `torch.save`, with tensors that are described but not yet read."""

import functools
import re
import threading
from typing import Any, NamedTuple

import numpy as np

from blobnet.base import dtypes
from blobnet.base.dtypes import DType, Tensor
from blobnet.db.foreign.pickle_limits import Allowance
from blobnet.db.foreign.pickled_values import Builder, Odd, sizes
from blobnet.db.foreign.pickles import Call, InvalidError, Name
from blobnet.db.foreign.torch_files import Storage, TorchFile

_REBUILD = "torch._utils._rebuild_"
# With an entry's description, and its place in the inventory.
_PER_TENSOR = 1 << 9
_MOST_WRAPPERS = 8
# Narrower types are packed in ways that only the code that made them knows.
_WHOLE_BYTES = re.compile(r"bool|float8_\w+|(u?int|b?float|complex)(8|16|32|64|128)")


class View(NamedTuple):
    """A dense tensor. Its offset and strides are in elements. Equal views are tied."""

    key: str
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # PyTorch may put these two off until the values are used.
    is_conjugated: bool
    is_negated: bool


class TorchState:
    """`state` has a `View` for each dense tensor, and an `Odd` for all that cannot be read.

    Attributes:
        spelled: The paths of the settings that only PyTorch has types for, which have become text.
    """

    def __init__(self, file: TorchFile, allowance: Allowance) -> None:
        self.spelled: list[tuple[Any, ...]] = []
        self._file, self._allowance = file, allowance
        self._unused = set(file.sizes)
        self._lock = threading.Lock()
        # Many tensors can be views of one flat storage, whose CRC covers all of it.
        self._storage = functools.lru_cache(1)(file.read)
        self._checked: set[str] = set()
        self._builder = Builder(allowance, self._object)
        self.state = self._builder.build(file.pickled)

    def read(self, view: View) -> Tensor:
        with self._lock:
            data = self._storage(view.key)
        if 0 in view.shape:
            return np.empty(view.shape, view.dtype)
        width = view.dtype.itemsize
        strides = [width * n * (size > 1) for n, size in zip(view.strides, view.shape, strict=True)]
        array: Tensor = np.ndarray(view.shape, view.dtype, data, view.offset * width, strides)
        if self._file.is_big_endian:
            array = array.byteswap()
        array = array.conj() if view.is_conjugated else array
        return np.asarray(-array if view.is_negated else array)

    def check(self, view: View | None) -> None:
        """Check a tensor's storage; or, without one, those that only odd entries have."""
        with self._lock:
            keys = self._unused if view is None else {view.key}
            self._file.check(keys - self._checked)
            self._checked |= keys
            if view is None:
                self._unused = set()

    def _object(self, value: Call | Name, path: tuple[Any, ...]) -> Any:
        self._allowance.spend(_PER_TENSOR)
        if isinstance(value, Name):
            module, _, name = value.text.rpartition(".")
            is_setting = module == "torch" and name.islower()
            return self._spell(value.text, path) if is_setting else Odd(value.text)
        call = _unwrapped(value)
        match call.function.removeprefix(_REBUILD), call.arguments:
            case "tensor" | "tensor_v2", (storage, offset, shape, strides, *rest):
                return self._view(Storage.of(storage), None, offset, shape, strides, *rest[2:3])
            case "tensor_v3", (storage, offset, shape, strides, _, _, Name(kind), *rest):
                return self._view(Storage.of(storage), kind, offset, shape, strides, *rest[:1])
            case "qtensor", (storage, _, shape, *_):
                return Odd(f"quantised {Storage.of(storage).type}", sizes(shape))
            case "sparse_tensor", (Call(arguments=(str(layout),)), parts):
                kind = f"{layout:.40}".removeprefix("torch.")
                return Odd(kind, sizes(parts[2 if kind == "sparse_coo" else 3]))
            case "meta_tensor_no_storage", (_, shape, *_):
                return Odd("meta tensor", sizes(shape))
            case "wrapper_subclass", (Name(kind), _, shape, *_):
                return Odd(kind, sizes(shape))
            case "torch.device", (str(kind),):
                return self._spell(kind, path)
            case "torch.device", (str(kind), int(index)):
                return self._spell(f"{kind:.99}:{index}", path)
            case "torch.serialization._get_layout", (str(layout),):
                return self._spell(layout, path)
            case "builtins.set", () | (list(),):
                members = self._builder.build(next(iter(call.arguments), call.items or []), path)
                if all(type(member) in (str, int, float, bool) for member in members):
                    text = f"{{{', '.join(map(repr, members))}}}" if members else "set()"
                    return self._spell(text, path)
        return Odd(call.function)

    def _spell(self, text: str, path: tuple[Any, ...]) -> str:
        self._allowance.spend(len(text))
        self.spelled.append(path)
        return text

    def _view(
        self,
        storage: Storage,
        kind: str | None,
        offset: int,
        shape: Any,
        strides: Any,
        flags: Any = None,
    ) -> View | Odd:
        name = storage.type if kind is None else kind.removeprefix("torch.")
        shape, strides, (offset,) = sizes(shape), sizes(strides), sizes([offset])
        offset += storage.offset
        if (dtype := dtypes.named(name)) is None or not _WHOLE_BYTES.fullmatch(name):
            return Odd(name, shape)
        if storage.key not in self._file.sizes:
            raise InvalidError(f"its storage {storage.key!r} is missing")
        last = offset + sum((size - 1) * n for size, n in zip(shape, strides, strict=True))
        if 0 not in shape and (last + 1) * dtype.itemsize > self._file.sizes[storage.key]:
            raise InvalidError(f"a tensor reaches past the end of storage {storage.key!r}")
        np.broadcast_to(False, shape)  # Raises if no array can have this shape.
        self._unused.discard(storage.key)
        is_conjugated, is_negated = (bool((flags or {}).get(flag)) for flag in ("conj", "neg"))
        return View(storage.key, dtype, offset, shape, strides, is_conjugated, is_negated)


def _unwrapped(call: Call) -> Call:
    """A parameter, and a plain tensor with attributes of its own, is a record around a tensor's."""
    for _ in range(_MOST_WRAPPERS):
        match call.function.removeprefix(_REBUILD), call.arguments:
            case "parameter" | "parameter_with_state", (Call() as inner, *_):
                call = inner
            case "torch._tensor._rebuild_from_type_v2", (Name(maker), Name(kind), tuple(given), _):
                # What a subclass's values mean is known only to its code.
                is_plain = kind in (
                    "torch.Tensor",
                    "torch.nn.parameter.Parameter",
                    "torch.nn.parameter.Buffer",
                )
                call = Call(maker, given) if is_plain else Call(kind, ())
            case _:
                break
    return call
