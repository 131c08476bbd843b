"""How a translation is declared, and how one of Paddle's operators is read for it."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from blobnet._paddle.proto.paddle_pb2 import OpDesc
from blobnet._paddle.translation.attributes import attributes_of
from blobnet.base.errors import Error
from blobnet.runtime.schemas.arguments import make_argument, read_argument
from blobnet.runtime.schemas.versions import (
    OpVersion,
    Update,
    Upgrade,
    record_change,
    upgraded_arguments,
)

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., str | Sequence[str]]
    slots: tuple[str, ...]
    outputs: tuple[str, ...]
    keeps_sequences: bool
    history: OpVersion = dataclasses.field(default_factory=OpVersion)

    def inputs(self, op: OpDesc) -> list[Any]:
        """Give what each of the operator's input slots holds, in the order of `slots`."""
        given = _by_slot(op.inputs)
        found = [_take(given, slot) for slot in self.slots]
        if given:
            raise Error(f"it has an input in slot {next(iter(given))!r}, which is not supported")
        if self.slots[:1] == ("X*",) and not found[0]:
            raise Error("it has no input")
        return found

    def results(self, op: OpDesc) -> list[str | None]:
        """Give the variables in the slots of `outputs`. Inference needs no others."""
        given = _by_slot(op.outputs)
        found = (_take(given, slot) for slot in self.outputs)
        return [name for each in found for name in (each if isinstance(each, list) else [each])]

    def attributes(self, op: OpDesc, version: int) -> dict[str, Any]:
        """Give the attributes that the function asks for, as today's version would have them."""
        given = upgraded_arguments(attributes_of(op), version, self.history)
        found = {}
        for name, wanted in inspect.signature(self.function).parameters.items():
            if wanted.kind is not wanted.KEYWORD_ONLY:
                continue
            if name in given:
                found[name] = _typed(name, given[name], wanted.annotation)
            elif wanted.default is wanted.empty:
                raise Error(f"it lacks the attribute {name!r}")
        return found


rules: dict[str, Rule] = {}


def translates(
    *op_types: str, slots: str = "X", output: str = "Out", keeps_sequences: bool = False
) -> Callable[[_Function], _Function]:
    """Declare a function that adds our operators for one of Paddle's, and returns the result.

    It takes the `Builder`, then the variable in each of `slots`, and then the attributes, as typed
    keywords. A slot that ends in `?` may be empty, which gives None, and one that ends in `*` gives
    a list. `output` names slots in the same way, and if they hold several variables, the function
    returns a flat list. With `keeps_sequences`, the results' rows are cut into sequences as those
    of the first input are.
    """

    def declare(function: _Function) -> _Function:
        for op_type in op_types:
            names = tuple(slots.split()), tuple(output.split())
            rules[op_type] = Rule(function, *names, keeps_sequences)
        return function

    return declare


def changed(op_type: str, note: str, *updates: Update, upgrade: Upgrade | None = None) -> None:
    """Record the step to the next version of one of Paddle's operators."""
    record_change(rules[op_type].history, note, updates, upgrade)


def histories() -> dict[str, OpVersion]:
    """Give the history of each of Paddle's operators that we run, if it is past version 0."""
    return {name: rule.history for name, rule in rules.items() if rule.history.version_id()}


def _by_slot(slots: Iterable[OpDesc.Var]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for slot in slots:
        if slot.arguments:
            found.setdefault(slot.parameter, []).extend(slot.arguments)
    return found


def _take(given: dict[str, list[str]], slot: str) -> list[str] | str | None:
    names = given.pop(slot.rstrip("?*"), [])
    if slot.endswith("*"):
        return names
    if slot.endswith("?") and not names:
        return None
    if len(names) != 1:
        raise Error(f"slot {slot.rstrip('?')!r} must hold one variable, not {len(names)}")
    return names[0]


def _typed(name: str, value: Any, annotation: Any) -> Any:
    if value is None or (isinstance(value, list) and None in value):
        raise Error(f"attribute {name!r} has no value of a type that blobnet reads")
    return read_argument(make_argument(name, value), annotation)
