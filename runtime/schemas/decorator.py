"""`blobnet.operator`, with which users' operators and ours are declared."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from blobnet.base.errors import Error, did_you_mean, listed
from blobnet.runtime.schemas.schema import InPlace, Schema, register
from blobnet.runtime.schemas.signature import Rule
from blobnet.runtime.schemas.versions import Update, Upgrade, record_change

Function = TypeVar("Function", bound=Callable[..., Any])

# These fill the fields of the `OperatorDef`, and so would never reach the function.
_TAKEN_BY_THE_NET = frozenset(
    {
        "arg",
        "control_input",
        "debug_info",
        "device_option",
        "engine",
        "inputs",
        "name",
        "random_seed",
    }
)


class Operator:
    """A declared operator, on which its rules are declared in turn. A call calls its function."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.__doc__ = schema.doc

    @property
    def name(self) -> str:
        return self._schema.name

    def __repr__(self) -> str:
        return repr(self._schema)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._schema.function(*args, **kwargs)

    def infer(self, rule: Function) -> Function:
        """Declare `rule(*input_specs, **arguments)`, which gives the outputs' `TensorSpec`s."""
        self._schema.infer_rule = self._checked(rule, "outputs")
        return rule

    def gradient(self, rule: Function) -> Function:
        """Declare `rule(net, *output_gradients, ...)`, which gives the inputs' gradients."""
        inputs = (given.name for given in self._schema.signature.inputs)
        self._schema.gradient_rule = self._checked(rule, *inputs, "inputs", "out", "_definition")
        return rule

    def changed(self, note: str, *updates: Update, upgrade: Upgrade | None = None) -> None:
        """Record a change, which raises the operator's version by one. See `blobnet.versions`."""
        record_change(self._schema.version, note, updates, upgrade)

    def _checked(self, function: Callable[..., Any], *extras: str) -> Rule:
        rule, offered = Rule(function), [*self._schema.signature.arguments, *extras]
        for name in rule.required_keywords:
            if name not in offered:
                hint = did_you_mean(name, offered) or f" It may ask for {listed(offered)}."
                raise Error(f"A rule of {self.name} asks for {name!r}, which it cannot get.{hint}")
        return rule


def operator(
    name: str,
    *,
    inputs: tuple[int, int] | None = None,
    outputs: int | tuple[int, int] | None = None,
    in_place: InPlace = False,
    reshapes: bool = False,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare a function to be the operator `name`.

    Its positional parameters are the inputs, its keyword-only ones the arguments, and its docstring
    the doc.

    Args:
        inputs: The least and the most inputs, where the signature does not tell.
        outputs: Their number, or the least and the most, where the return type does not tell.
        in_place: The pairs (input, output) that may be one blob, or "any". True is (0, 0).
        reshapes: Whether an output that is in place may differ in shape from its input.
    """

    if not isinstance(name, str):
        raise Error('An operator needs a name. Write `@blobnet.operator("Name")`.')

    def declare(function: Callable[..., Any]) -> Operator:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise Error(
                f"Operator {name!r} is declared with {function!r:.80}, whose inputs and arguments "
                "cannot be read. Wrap it in a plain function."
            )
        schema = Schema(
            name, function, inputs=inputs, outputs=outputs, in_place=in_place, reshapes=reshapes
        )
        if taken := sorted(schema.signature.arguments.keys() & _TAKEN_BY_THE_NET):
            raise Error(
                f"Operator {name!r} cannot have the argument {listed(taken)}, which "
                f"`net.{name}` takes for itself. Choose another name."
            )
        register(schema)
        return Operator(schema)

    return declare
