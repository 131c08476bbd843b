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
    """A registered operator, as `blobnet.operator` returns it. Use its methods to add rules."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.__doc__ = schema.doc

    @property
    def name(self) -> str:
        """The name under which the operator is registered."""
        return self._schema.name

    def __repr__(self) -> str:
        return repr(self._schema)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function with `args` and `kwargs`, and return its result."""
        return self._schema.function(*args, **kwargs)

    def infer(self, rule: Function) -> Function:
        """Register `rule` as the operator's shape inference, and return it. Use as a decorator.

        The rule gets a `TensorSpec` for each input, and returns one for each output, or None where
        only running can tell. By keyword it may ask for any of the operator's arguments, and for
        `outputs`, their number. It rejects inputs by raising `blobnet.Error`.

        Raises:
            Error: The rule requires a keyword that is none of those.
        """
        self._schema.infer_rule = self._checked(rule, "outputs")
        return rule

    def gradient(self, rule: Function) -> Function:
        """Register `rule` as the operator's gradient, and return it. Use as a decorator.

        The rule gets a net, and then each output's gradient or None. It adds operators to the net,
        and returns a gradient or None for each input. By keyword it may ask for any of the
        operator's arguments, for inputs by their parameters' names or all as `inputs`, and for the
        outputs as `out`.

        Raises:
            Error: The rule requires a keyword that is none of those.
        """
        inputs = (given.name for given in self._schema.signature.inputs)
        self._schema.gradient_rule = self._checked(rule, *inputs, "inputs", "out", "_definition")
        return rule

    def changed(self, note: str, *updates: Update, upgrade: Upgrade | None = None) -> None:
        """Record a change to the operator, which raises its version by one.

        Args:
            note: A summary of the change.
            updates: What changed, as made by `new_argument`, `bugfix` and the other functions of
                `blobnet.versions`.
            upgrade: A function from the previous version's arguments, as a dict, to the arguments
                with which the new version behaves the same; or to None if there are none.

        Raises:
            Error: No update is given.
        """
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
    """Register a NumPy function as an operator that nets can use. This is a decorator.

    The function's positional parameters are the operator's inputs, its keyword-only parameters are
    the arguments, and its docstring is the documentation. Registering a name of your own again
    replaces the operator.

    Args:
        name: The operator's name, which becomes a method of every `Net`.
        inputs: The minimum and maximum number of inputs, if the signature does not tell.
        outputs: The number of outputs, or the minimum and maximum. By default as the return
            annotation says, or else one.
        in_place: The pairs of positions (input, output) that may be the same blob, or "any". True
            means (0, 0).
        reshapes: Whether an in-place output may differ in shape from its input.

    Returns:
        A decorator that turns the function into an `Operator`, on which shape inference and a
        gradient can be registered in turn.

    Raises:
        Error: The name is reserved for a built-in operator, or the function's signature cannot be
            used.

    Example:
        ```python
        import blobnet, numpy as np


        @blobnet.operator("AddOffset")
        def add_offset(x, *, offset: float = 1.0):
            return x + offset


        @add_offset.infer
        def _(x):
            return x


        net = blobnet.Net()
        net.AddOffset("x", "y", offset=2.0)
        ws = blobnet.Workspace({"x": np.float32([1])})
        ws.run(net)
        assert ws["y"].tolist() == [3]
        ```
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
