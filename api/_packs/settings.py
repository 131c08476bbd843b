"""A pack's info as typed settings. The classes are the schema: a field for each key of the JSON."""

import dataclasses
import typing
from typing import Any, Literal, NewType, TypeVar

import numpy as np

from blobnet.base import dtypes
from blobnet.base.errors import Error, did_you_mean, listed, warn

Section = TypeVar("Section")
# A size that is None is free.
Dims = NewType("Dims", tuple[int | None, ...])


@dataclasses.dataclass(frozen=True)
class Device:
    type: str
    device_id: int = 0
    number_threads: int | None = None
    enable_inplace_model: bool = False
    use_tensorrt: bool = False


@dataclasses.dataclass(frozen=True)
class RunOptions:
    weight_preprocess: bool = False
    fuse_preprocess: bool = False
    fake_next_exec: bool = False
    var_sanity_check_first_run: bool = True
    const_shape: bool = False
    force_dynamic_alloc: bool = False
    force_output_dynamic_alloc: bool = False
    no_profiling_on_shape_change: bool = False
    jit_level: int = 0
    comp_node_seq_record_level: Literal[0, 1, 2] = 0
    graph_opt_level: Literal[0, 1, 2, 3] = 2
    async_exec_level: int = 1


@dataclasses.dataclass(frozen=True)
class PortSettings:
    """An input or an output."""

    name: str
    is_host: bool = True
    io_type: Literal["value", "shape"] = "value"
    dtype: dtypes.DType | None = None
    shape: Dims | None = None


@dataclasses.dataclass(frozen=True)
class Ports:
    inputs: tuple[PortSettings, ...] = ()
    outputs: tuple[PortSettings, ...] = ()


_ON_CPU, _DEFAULT_OPTIONS, _NO_PORTS = Device("CPU"), RunOptions(), Ports()


@dataclasses.dataclass(frozen=True)
class Settings:
    valid: bool = True
    name: str = ""
    version: str = ""
    has_compression: bool = False
    backend: str = "MGE"
    device: Device = _ON_CPU
    options: RunOptions = _DEFAULT_OPTIONS
    IO: Ports = _NO_PORTS
    extra_info: Any = None

    def refusals(self, device: str | None) -> list[str]:
        """Say what is asked for that blobnet cannot be. `device` overrides the file's."""
        chosen, reasons = device or self.device.type, []
        if self.backend != "MGE":
            reasons.append(f"it asks for the backend {self.backend!r:.80}; set `backend` to 'MGE'")
        if chosen != "CPU":
            reasons.append(
                f"it asks for the device {chosen!r:.80}; give `device` as 'CPU' to run it here"
            )
        if names := [entry.name for entry in self.IO.inputs if entry.io_type != "value"]:
            reasons.append(f"the io_type of input {listed(names)} must be 'value'")
        return reasons

    def warn_of_what_has_no_effect(self, source: str) -> None:
        idle = {
            "device.device_id": self.device.device_id != 0,
            "device.use_tensorrt": self.device.use_tensorrt,
            "options.fuse_preprocess": self.options.fuse_preprocess,
            "options.jit_level": self.options.jit_level != 0,
            "options.async_exec_level": self.options.async_exec_level > 1,
        }
        for key in (key for key, is_asked_for in idle.items() if is_asked_for):
            warn(f"{source} sets {key}, which has no effect in blobnet.")


def parse(info: dict[str, Any], source: str) -> Settings:
    return _Parser(source).section(Settings, info, "")


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source

    def section(self, kind: type[Section], given: Any, path: str) -> Section:
        if not isinstance(given, dict):
            raise self._wrong(path.removesuffix("."), "an object", given)
        hints = typing.get_type_hints(kind)
        for key in (key for key in given if key not in hints):
            warn(
                f"The info of {self._source} has the unknown key {path + key!r:.80}, which is "
                f"ignored.{did_you_mean(key, hints)}"
            )
        for key in hints:
            if key not in given and not hasattr(kind, key):
                raise Error(f"The info of {self._source} needs the key {path + key!r}. Add it.")
        return kind(
            **{k: self._value(hints[k], v, path + k) for k, v in given.items() if k in hints}
        )

    def _value(self, kind: Any, given: Any, path: str) -> Any:
        origin, options = typing.get_origin(kind), typing.get_args(kind)
        if type(None) in options:
            return None if given is None else self._value(options[0], given, path)
        if dataclasses.is_dataclass(kind) and isinstance(kind, type):
            return self.section(kind, given, f"{path}.")
        if kind is Dims:
            return self._dims(given, path)
        if origin is tuple and isinstance(given, list):
            return tuple(self._value(options[0], x, f"{path}[{n}]") for n, x in enumerate(given))
        if (
            origin is np.dtype
            and isinstance(given, str)
            and (dtype := dtypes.named(given)) is not None
        ):
            return dtype
        if origin is Literal and not isinstance(given, bool) and given in options:
            return given
        if kind is int and type(given) in (int, float) and 0 <= given < 2**31 and given % 1 == 0:
            return int(given)
        if kind is bool and given in (0, 1):
            return bool(given)
        if kind is Any or (kind is str and isinstance(given, str)):
            return given
        wanted = {
            Literal: f"one of {listed(options)}",
            tuple: "a list",
            np.dtype: "a type such as 'float32'",
            int: "a whole number, 0 or more",
            bool: "true or false",
            str: "a string",
        }
        raise self._wrong(path, wanted[origin or kind], given)

    def _dims(self, given: Any, path: str) -> tuple[int | None, ...]:
        if isinstance(given, dict):
            keys = [f"dim{axis}" for axis in range(len(given))]
            if absent := [key for key in keys if key not in given]:
                raise Error(f"The info of {self._source} lacks '{path}.{absent[0]}'. Add it.")
            given = [given[key] for key in keys]
        if not isinstance(given, list):
            raise self._wrong(path, "a list, or an object of dim0, dim1 and so on", given)
        return tuple(
            None if n == -1 else self._value(int, n, f"{path}.dim{axis}")
            for axis, n in enumerate(given)
        )

    def _wrong(self, path: str, wanted: str, given: object) -> Error:
        return Error(
            f"In the info of {self._source}, {path!r} must be {wanted}, not {given!r:.80}."
        )
