"""How the translation of one of ONNX's operators is declared, and how it is called."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from onnx.defs import OpSchema

from blobnet._onnx.translation.builder import Builder
from blobnet.base.dtypes import DType
from blobnet.base.errors import Error
from blobnet.db.records.floats import is_float

_Function = TypeVar("_Function", bound=Callable[..., Any])

FLOATS = (np.dtype(np.float32),)
REALS = (*FLOATS, np.dtype(np.float64))
NUMBERS = (*REALS, np.dtype(np.int32), np.dtype(np.int64))
NUMERIC: tuple[DType, ...] = (
    *NUMBERS,
    *(np.dtype(code) for code in ("i1", "i2", "u1", "u2", "u4", "u8")),
)


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int
    takes: Sequence[DType] | None

    @functools.cached_property
    def keywords(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return {x.name: x.annotation for x in parameters if x.kind is x.KEYWORD_ONLY}

    @functools.cached_property
    def _most_inputs(self) -> float:
        found = inspect.getfullargspec(self.function)
        return np.inf if found.varargs else len(found.args) - 1

    def apply(
        self,
        net: Builder,
        schema: OpSchema,
        inputs: Sequence[str | None],
        attributes: Mapping[str, Any],
        outputs: int,
    ) -> Sequence[str | None] | None:
        """Give the outputs; or None, if the rule leaves this node to its function."""
        if len(inputs) > self._most_inputs:
            raise Error(f"its input {schema.inputs[len(inputs) - 1].name!r} is not supported")
        offered = {**attributes, "outputs": outputs, "version": schema.since_version}
        keywords = {name: offered[name] for name in self.keywords.keys() & offered.keys()}
        for name, value in keywords.items():
            choices = self.keywords[name]
            if typing.get_origin(choices) is Literal and value not in typing.get_args(choices):
                raise Error(f"{name}={value!r:.80} is not supported")
        own, wide = self._types(net, inputs)

        def is_like_first(formal: Sequence[Any], position: int) -> bool:
            kind = formal[min(position, len(formal) - 1)].type_str
            return bool(own != wide and kind == schema.inputs[0].type_str)

        # A comparison must see an overflow, so only arithmetic carries on a chain unrounded.
        widen = net.widen if own != wide and is_like_first(schema.outputs, 0) else net.cast
        inputs = [
            widen(x, wide) if x and is_like_first(schema.inputs, n) else x
            for n, x in enumerate(inputs)
        ]
        if (found := self.function(net, *inputs, **keywords)) is NotImplemented:
            return None
        return [
            net.narrow(x, own, wide) if x and is_like_first(schema.outputs, n) else x
            for n, x in enumerate([found] if isinstance(found, str) else found[:outputs])
        ]

    def _types(self, net: Builder, inputs: Sequence[str | None]) -> tuple[Any, Any]:
        """Give the first input's type, and the narrowest one that holds it and will do."""
        if self.takes is None or not inputs or inputs[0] is None:
            return None, None
        if (own := net.dtype(inputs[0])) in self.takes:
            return own, own
        for wide in self.takes:
            if is_float(wide) == is_float(own) and np.can_cast(own, wide):
                return own, wide
        raise Error(f"it is not supported for {own}")


_rules: dict[str, list[Rule]] = {}


def translates(
    *op_types: str, since: int = 1, takes: Sequence[DType] | None = None
) -> Callable[[_Function], _Function]:
    """Declare a function that adds our operators for one of ONNX's, and returns the outputs.

    It takes the `Builder`, then the inputs, with None for an absent one, and then attributes as
    keywords, which have their schema's defaults. It may also ask for `outputs`, their number, and
    for `version`. A node is refused if it gives another attribute a value of its own, or one that
    is not in a keyword's `Literal`, or wants an output that is not returned. The function may also
    raise `Error`; or return `NotImplemented`, to have ONNX's own definition expanded.

    Args:
        since: The first version of the operator that it serves. It serves until the next rule's.
        takes: The element types that it computes in, from the narrowest. A first input of a
            narrower type is widened, with all inputs of that type, and the outputs are cast back.
    """

    def declare(function: _Function) -> _Function:
        for op_type in op_types:
            _rules.setdefault(op_type, []).append(Rule(function, since, takes))
        return function

    return declare


def rule_for(schema: OpSchema) -> Rule | None:
    rules = () if schema.domain else _rules.get(schema.name, ())
    serving = (rule for rule in rules if rule.since <= schema.since_version)
    return max(serving, key=lambda rule: rule.since, default=None)
