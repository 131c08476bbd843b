"""How the export of one of our operators is declared, and how it is called."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error
from blobnet.runtime.schemas.schema import Schema

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    ignoring: Collection[str]

    @functools.cached_property
    def _parameters(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.function)

    def heeds(self, argument: str) -> bool:
        named = argument in self._parameters.kwonlyargs or argument in self.ignoring
        return named or self._parameters.varkw is not None

    def apply(
        self,
        graph: Builder,
        schema: Schema,
        inputs: Sequence[Value | None],
        arguments: Mapping[str, Any],
        extras: Mapping[str, Any],
    ) -> Sequence[Value | None]:
        if not self._parameters.varargs and len(inputs) >= len(self._parameters.args):
            raise Error(f"its input {len(self._parameters.args) - 1} is not supported")
        for name, value in arguments.items():
            default = schema.signature.arguments[name].default
            if not (self.heeds(name) or np.array_equal(value, default)):
                raise Error(f"its argument {name!r} is not supported")
        offered = {**arguments, **extras}
        keywords = dict(arguments) if self._parameters.varkw else {}
        keywords.update((n, offered[n]) for n in self._parameters.kwonlyargs if n in offered)
        found = self.function(graph, *inputs, **keywords)
        return [found] if isinstance(found, Value) else list(found)


rules: dict[str, Rule] = {}
# By operator, or by its module or package under `ops`, why there is no rule.
_reasons: dict[str, str] = {}
NO_RULE = "it is not supported"


def exports(*op_types: str, ignoring: str = "") -> Callable[[_Function], _Function]:
    """Declare a function that adds ONNX's nodes for one of our operators, and returns the outputs.

    It takes the `Builder`, then the inputs, and then arguments as keywords, which have their
    schema's defaults. It may also ask for `op_type`; for `outputs`, their number; and for `used`,
    the number up to the last one that anything reads. An operator is refused if it gives another
    argument a value of its own, or if an output is read that is not returned. The function may
    also raise `Error`.

    Args:
        ignoring: The arguments that have no bearing on the outputs, such as those for gradients.
    """

    def declare(function: _Function) -> _Function:
        rules.update(dict.fromkeys(op_types, Rule(function, ignoring.split())))
        return function

    return declare


def refuses(*names: str, because: str) -> None:
    """Each name is that of an operator, or of a module or package of `ops`."""
    _reasons.update(dict.fromkeys(names, because))


def reason_against(schema: Schema) -> str | None:
    """Say why an operator is never exported, if it is not."""
    if not schema.is_ours:
        return "it is an operator of your own, of which ONNX knows nothing"
    if schema.name in rules:
        return None
    if schema.name.endswith("Gradient"):
        return "it belongs to a backward pass"
    module = schema.function.__module__.removeprefix("blobnet.ops.")
    keys = schema.name, module, module.partition(".")[0]
    return next((_reasons[key] for key in keys if key in _reasons), NO_RULE)
