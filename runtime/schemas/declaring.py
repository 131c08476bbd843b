"""`blobnet.operator`, with which users' operators and ours are declared; see docs/operators.md."""

from collections.abc import Callable
from typing import Any, TypeVar

from blobnet.db.errors import Error
from blobnet.runtime.schemas.schema import InPlace, Schema, operators
from blobnet.runtime.schemas.signature import Rule
from blobnet.runtime.schemas.versions import Update, Upgrade, record_change

Function = TypeVar("Function", bound=Callable[..., Any])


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
        self._schema.infer_rule = Rule(rule)
        return rule

    def gradient(self, rule: Function) -> Function:
        """Declare `rule(net, *output_gradients, ...)`, which gives the inputs' gradients."""
        self._schema.gradient_rule = Rule(rule)
        return rule

    def changed(self, note: str, *updates: Update, upgrade: Upgrade | None = None) -> None:
        """Record a change, which raises the operator's version by one. See `blobnet.versions`."""
        record_change(self._schema.version, note, updates, upgrade)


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

    def declare(function: Callable[..., Any]) -> Operator:
        if not _is_ours(function) and name in operators and _is_ours(operators[name].function):
            raise Error(f"blobnet already has an operator {name!r}. Choose another name.")
        schema = Schema(
            name, function, inputs=inputs, outputs=outputs, in_place=in_place, reshapes=reshapes
        )
        # Users' own may be declared again, as happens when a notebook's cell is run twice.
        operators.add(name, schema)
        return Operator(schema)

    return declare


def _is_ours(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("blobnet.")
