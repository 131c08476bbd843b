"""Reads an operator's inputs and arguments off its function."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import numpy as np

from blobnet.base import dtypes
from blobnet.base.errors import Error
from blobnet.runtime.blob import Empty
from blobnet.runtime.schemas.arguments import alternatives
from blobnet.runtime.types import Elements, TensorSpec

# Keyword-only parameters that the executor fills; every other one is an argument.
RESERVED = frozenset({"out", "outputs", "ctx"})
REQUIRED = inspect.Parameter.empty

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    kind: type
    elements: Elements | None
    optional: bool
    repeated: bool

    @property
    def decides_shapes(self) -> bool:
        return self.elements is not None and self.elements.decide_shapes

    def spec(self, value: object) -> TensorSpec | None:
        if not isinstance(value, np.ndarray):
            return None
        return TensorSpec(value.shape, value.dtype, value.flat if self.decides_shapes else None)

    def checked(self, value: object, blob_name: str) -> Any:
        """Give a blob's value, or say why it does not fit this input."""
        if isinstance(value, Empty):
            raise Error(f"input {blob_name!r} {value.value}. Feed it, or run the net that makes it")
        if not isinstance(value, self.kind):
            wanted = "tensor" if self.kind is np.ndarray else self.kind.__name__
            raise Error(f"input {blob_name!r} must be a {wanted}, not {dtypes.describe(value)}")
        if self.elements is not None and value.dtype not in self.elements.allowed:  # type: ignore[attr-defined]
            raise Error(
                f"input {blob_name!r} must be {self.elements}, not {dtypes.describe(value)}. "
                "Convert it with `astype` before feeding it, or with Cast"
            )
        return value


@dataclasses.dataclass(frozen=True)
class Parameter:
    """An argument of an operator."""

    name: str
    annotation: Any
    default: Any
    # One of a group, taken through `**group: Unpack[...]`, is left out when it is not given.
    grouped: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        self.inputs = [
            _input(parameter, hints.get(parameter.name, np.ndarray))
            for parameter in parameters
            if parameter.kind in (*_POSITIONAL, parameter.VAR_POSITIONAL)
        ]
        self.arguments = {
            argument.name: argument
            for parameter in parameters
            for argument in _arguments(parameter, hints)
        }
        self.reserved = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} & RESERVED
        self.returns = hints.get("return", np.ndarray)
        # `out: Sequence[Tensor]` gets every buffer, and `out: Tensor` the only one.
        self.out_is_list = _class_of(hints.get("out", np.ndarray)) is not np.ndarray

    def input_at(self, position: int) -> Input:
        return self.inputs[min(position, len(self.inputs) - 1)]


def _class_of(annotation: Any) -> Any:
    return typing.get_origin(annotation) or annotation


def _input(parameter: inspect.Parameter, annotation: Any) -> Input:
    options = list(alternatives(annotation))
    annotation = options[0] if len(options) == 1 else object
    elements = None
    if _class_of(annotation) is Annotated:
        annotation, *marks = typing.get_args(annotation)
        elements = next((mark for mark in marks if isinstance(mark, Elements)), None)
    kind = _class_of(getattr(annotation, "__value__", annotation))
    return Input(
        parameter.name,
        object if kind is Any else kind,
        elements,
        optional=parameter.default is not REQUIRED,
        repeated=parameter.kind is parameter.VAR_POSITIONAL,
    )


def _arguments(parameter: inspect.Parameter, hints: Mapping[str, Any]) -> Iterator[Parameter]:
    name, default = parameter.name, parameter.default
    if parameter.kind is parameter.KEYWORD_ONLY and name not in RESERVED:
        guess = type(default) if isinstance(default, int | float | str | bytes | tuple) else Any
        yield Parameter(name, hints.get(name, guess), default)
    elif parameter.kind is parameter.VAR_KEYWORD and _class_of(hints.get(name)) is typing.Unpack:
        (group,) = typing.get_args(hints[name])
        for key, annotation in typing.get_type_hints(group).items():
            needed = key in group.__required_keys__
            yield Parameter(key, annotation, REQUIRED if needed else None, grouped=True)


class Rule:
    """A function beside an operator, such as its gradient. It gets only what it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.required_keywords = [p.name for p in keywords if p.default is REQUIRED]
        self._keywords = [p.name for p in keywords]
        self._takes_more_positional = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._takes_other_arguments = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def __call__(
        self, positional: list[Any], arguments: Mapping[str, Any], extras: Mapping[str, Any]
    ) -> Any:
        """Call it with the `extras` that it names, and the `arguments` that it names or takes."""
        if not self._takes_more_positional:
            # A rule may leave out the inputs that it does not need; those not given are None.
            wanted = len(self.positional)
            positional = (positional + [None] * wanted)[:wanted]
        offered = {**arguments, **extras}
        keywords = dict(arguments) if self._takes_other_arguments else {}
        keywords.update((name, offered[name]) for name in self._keywords if name in offered)
        return self.function(*positional, **keywords)
