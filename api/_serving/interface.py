"""What goes into a model and comes out of it, checked against what its files declare."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from blobnet._models import Model, Port, Sequences
from blobnet._packs.settings import Ports, PortSettings
from blobnet._serving.sequences import LoDTensor, check_offsets
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, did_you_mean, listed
from blobnet.ops.sequences.values import Absent, TensorList
from blobnet.runtime.graph import dataflow, inference
from blobnet.runtime.types import Shape, TensorSpec


class Feeds:
    """One call's checked inputs: the blobs to feed, and each input's LoD."""

    def __init__(self) -> None:
        self.blobs: dict[str, Tensor | TensorList | Absent] = {}
        self.lods: dict[str, list[list[int]]] = {}

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(getattr(value, "shape", ()) for value in self.blobs.values())


class Interface:
    """The sizes in a pack's info are checked, but for the batch. A model's own may be hints."""

    def __init__(self, model: Model, io: Ports, *, loddable: bool, batch_size: int | None) -> None:
        self._source, self._loddable = model.source, loddable
        self._sequences, self._lengths = model.sequences, model.lengths if loddable else {}
        self._binding = {port.name: port.shape for port in model.inputs if model.has_binding_sizes}
        read = set(dataflow.read_before_written(model.net.op))
        self._needed = {cut for cut in model.sequences.values() if cut.lengths in read}
        self._inputs = self._by_name(io.inputs, [port.name for port in model.inputs], "input")
        self._outputs = self._by_name(io.outputs, model.outputs, "output")
        self.ports = [self._declared(port) for port in model.inputs]
        self.planned = self._planned(batch_size)
        if self.planned is not None and self._outputs:
            specs = inference.infer(
                [model.net], inference.specs_of(model.parameters) | self.planned
            )
            for name in (name for name in self._outputs if name in specs):
                self._check_output(
                    name, specs[name], [spec.shape for spec in self.planned.values()]
                )

    def _by_name(
        self, entries: Sequence[PortSettings], names: Sequence[str], noun: str
    ) -> dict[str, PortSettings]:
        found: dict[str, PortSettings] = {}
        for entry in entries:
            if entry.name not in names:
                raise Error(
                    f"The info of {self._source} lists the {noun} {entry.name!r:.80}, but the "
                    f"model's are {listed(names)}.{did_you_mean(entry.name, names)}"
                )
            if found.setdefault(entry.name, entry) != entry:
                raise Error(
                    f"The info of {self._source} lists {entry.name!r} twice. Merge the two."
                )
        return found

    def _declared(self, port: Port) -> Port:
        entry = self._inputs.get(port.name, PortSettings(port.name))
        if entry.dtype is not None and port.dtype is not None and entry.dtype != port.dtype:
            raise Error(
                f"The info of {self._source} gives input {port.name!r} the dtype {entry.dtype}, "
                f"but the model takes {port.dtype}."
            )
        dtype = port.dtype if entry.dtype is None else entry.dtype
        shape = port.shape if entry.shape is None else _unpadded(entry.shape)
        return port._replace(dtype=dtype, shape=shape)

    def _planned(self, batch_size: int | None) -> dict[str, TensorSpec] | None:
        """Give the inputs to prepare for, if all their sizes are known."""
        specs = {}
        for name, dtype, shape, is_sequence, _ in self.ports:
            if shape and batch_size is not None:
                fixed = self._binding.get(name) or (None,)
                shape = (fixed[0] or batch_size, *shape[1:])
            if shape is None or None in shape or is_sequence or self._needed:
                return None
            specs[name] = TensorSpec(cast(Shape, shape), np.float32 if dtype is None else dtype)
        return specs

    def in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """Put the inputs that are given by name, in a lone mapping or apart, in their places."""
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            mapping, inputs = inputs[0], ()
        elif named:
            mapping = {}
        else:
            return inputs
        names = [port.name for port in self.ports]
        if len(inputs) > len(names):
            return inputs
        given = dict(zip(names, inputs, strict=False))
        for name, value in (*mapping.items(), *named.items()):
            if name not in names:
                raise Error(
                    f"{self._source} has no input {name!r:.80}; it takes "
                    f"{listed(names) or 'none'}.{did_you_mean(str(name), names)}"
                )
            if name in given:
                raise Error(f"The input {name!r} of {self._source} is given twice. Leave one out.")
            given[name] = value
        given = {port.name: None for port in self.ports if port.is_optional} | given
        if absent := [name for name in names if name not in given]:
            raise Error(f"{self._source} needs the input {listed(absent)} too.")
        return [given[name] for name in names]

    def take(self, inputs: Sequence[Any], dims: Sequence[Any] | None) -> Feeds:
        names = [port.name for port in self.ports]
        if len(inputs) != len(names):
            raise Error(
                f"{self._source} takes {len(names)} inputs, {listed(names)}, not {len(inputs)}."
            )
        if dims is not None and not (
            np.iterable(dims) and any(each is None or np.iterable(each) for each in dims)
        ):
            dims = [dims]
        if dims is not None and len(dims) != len(names):
            raise Error(f"`dims` needs a shape for each of the inputs {listed(names)}.")
        feeds = Feeds()
        for port, given, shape in zip(self.ports, inputs, dims or [None] * len(names), strict=True):
            if isinstance(given, LoDTensor):
                if not self._loddable:
                    raise Error(
                        f"Input {port.name!r} has sequences. Load the model with loddable=True."
                    )
                check_offsets(given, port.name)
                feeds.lods[port.name], given = [list(level) for level in given.lod], given.values
            feeds.blobs[port.name] = self._value(port, given, shape)
        for cut in sorted(self._needed):
            lod = feeds.lods.get(cut.input, [])
            if len(lod) <= cut.pooled:
                raise Error(
                    f"{self._source} pools the sequences of input {cut.input!r}, which needs an "
                    f"LoD of {cut.pooled + 1} or more levels. Give the offsets in a "
                    "blobnet.LoDTensor, or with the command's --lod."
                    + " Load the model with loddable=True."
                    * (not self._loddable)
                )
            feeds.blobs[cut.lengths] = np.diff(lod[-1 - cut.pooled]).astype(np.int32)
        return feeds

    def _value(
        self, port: Port, given: Any, dims: Sequence[int] | None
    ) -> Tensor | TensorList | Absent:
        if port.is_optional and given is None:
            return Absent()
        if not port.is_sequence:
            return self._array(port, given, dims)
        if not isinstance(given, list | tuple):
            raise Error(f"Input {port.name!r} of {self._source} is a sequence. Give a list.")
        dtype = np.dtype(port.dtype)
        return TensorList((np.array(self._array(port, x, dims), dtype) for x in given), dtype)

    def _array(self, port: Port, given: Any, dims: Sequence[int] | None) -> Tensor:
        name, dtype, shape, *_ = port
        try:
            array = np.asarray(given) if hasattr(given, "dtype") else _from_python(given, dtype)
            array = array if dims is None else array.reshape(dims)
        except (TypeError, ValueError) as error:
            raise Error(f"Cannot use what was given as input {name!r}: {error}.") from error

        def refusal(demand: str) -> Error:
            found = f"Input {name!r} of {self._source} is {dtypes.describe(array)}"
            return Error(f"{found}, and must {demand}")

        if dtype is not None and dtypes.stored_as(array.dtype) != dtype:
            raise refusal(f"be {dtype}. Convert it with `astype`.")
        is_checked = name in self._inputs and self._inputs[name].shape is not None
        if shape and not _fits(array.shape, shape if is_checked else (None,) * len(shape)):
            raise refusal(f"have the shape {_shown(shape)}.")
        if (fixed := self._binding.get(name)) and not _fits(array.shape, fixed, batch_too=True):
            raise refusal(
                f"have the shape {_shown(fixed)}. "
                "For other sizes, export the model with those axes free."
            )
        return array

    def explain(self, error: Error, feeds: Feeds) -> Error:
        """Put the inputs, the likeliest cause, before an operator's failure."""
        inputs = (
            f"{name!r} {dtypes.describe(feeds.blobs[name])}"
            + (f" (declared {_shown(shape)})" if shape else "")
            for name, _, shape, *_ in self.ports
        )
        return Error(f"{self._source} cannot run on the input {', '.join(inputs)}.\n{error}")

    def give(self, name: str, blobs: Mapping[str, Any], feeds: Feeds) -> Any:
        """Give an output as the caller gets it."""
        entry, value = self._outputs.get(name), blobs[name]
        if entry is not None and isinstance(value, np.ndarray):
            self._check_output(name, TensorSpec.of(value), feeds.shapes)
            if entry.io_type == "shape":
                return value.shape
        if name in self._lengths:
            return LoDTensor(value, [[0, *blobs[self._lengths[name]].cumsum()]])
        return self.with_sequences(name, value, feeds.lods)

    def with_sequences(self, name: str, value: Any, lods: Mapping[str, list[list[int]]]) -> Any:
        if isinstance(value, TensorList | Absent):
            return None if isinstance(value, Absent) else [tensor.copy() for tensor in value]
        cut = self._sequences.get(name, Sequences(""))
        lod = lods.get(cut.input, [])
        return LoDTensor(value, lod[: len(lod) - cut.pooled]) if len(lod) > cut.pooled else value

    def _check_output(self, name: str, found: TensorSpec, inputs: Sequence[Shape]) -> None:
        dtype, shape = self._outputs[name].dtype, self._outputs[name].shape
        is_declared_batch = list(inputs) == [port.shape for port in self.ports]
        # Nothing but padding declares nothing, and an empty output's own zeros are no padding.
        fits = (
            shape is None
            or set(shape) == {0}
            or any(
                _fits(found.shape, each, batch_too=is_declared_batch)
                for each in (shape, _unpadded(shape))
            )
        )
        if not fits or (dtype is not None and dtype != found.dtype):
            declared = f"{'' if dtype is None else dtype}{'' if shape is None else _shown(shape)}"
            raise Error(
                f"Output {name!r} of {self._source} is {found}, but its info declares {declared}. "
                "Mend the info, and pack it again."
            )


def _from_python(given: Any, dtype: dtypes.DType | None) -> Tensor:
    """Python's numbers have no type of their own, so they take the model's."""
    array = np.asarray(given)
    if dtype is None:
        return array.astype(np.float32) if array.dtype.kind == "f" else array
    if dtype.kind in "iu" and (array.dtype.kind in "iu" or not array.size):
        converted = array.astype(dtype)
        if (misfits := array[converted != array]).size:
            raise ValueError(f"the model takes {dtype}, which cannot hold {misfits[0]}")
        return converted
    return array.astype(dtype, casting="same_kind")


def _unpadded(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    """MegEngine's infos give four sizes, with zeros for the axes that a tensor does not have."""
    while shape[-1:] == (0,):
        shape = shape[:-1]
    return shape


def _fits(shape: Shape, declared: Sequence[int | None], *, batch_too: bool = False) -> bool:
    pairs = list(zip(shape, declared, strict=False))[0 if batch_too else 1 :]
    return len(shape) == len(declared) and all(wanted in (None, size) for size, wanted in pairs)


def _shown(shape: Sequence[int | None]) -> list[int]:
    return [-1 if size is None else size for size in shape]
