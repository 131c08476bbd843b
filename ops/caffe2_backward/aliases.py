"""Declares an operator that is one of ours under another name, with its inputs in another order."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from blobnet.runtime import Launches, Operator, Tensor, TensorSpec, operator
from blobnet.runtime.schemas.schema import own_operators

_Parameter = inspect.Parameter


def restate(
    name: str,
    original: Operator,
    inputs: str,
    *,
    fixed: Mapping[str, Any] | None = None,
    unread: Mapping[str, Any] | None = None,
) -> None:
    """Declare the operator `name`, which runs `original`.

    Args:
        inputs: The names of the original's inputs, in the new order. Other names are inputs that
            are not read. One in brackets is optional.
        fixed: The arguments of the original that the new operator decides.
        unread: The defaults of further arguments. Caffe2 copies all of the forward operator's.
    """
    schema, fixed, unread = own_operators[original.name], fixed or {}, unread or {}
    names = [word.strip("[]") for word in inputs.split()]

    def our_inputs(given: Sequence[Any]) -> list[Any]:
        by_name = dict(zip(names, given, strict=False))
        return [by_name[x.name] for x in schema.signature.inputs if x.name in by_name]

    def our_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
        return {**{key: x for key, x in given.items() if key not in unread}, **fixed}

    def run(*given: Tensor, **arguments: Any) -> Any:
        return original(*our_inputs(given), **our_arguments(arguments))

    def plan(*given: Tensor, **arguments: Any) -> Launches:
        yield from run(*given, **arguments)

    def infer(*given: TensorSpec, outputs: int, **arguments: Any) -> list[TensorSpec | None]:
        return schema.infer_outputs(our_inputs(given), our_arguments(arguments), outputs)

    function = plan if inspect.isgeneratorfunction(schema.function) else run
    _set_signature(function, _parameters(schema.function, inputs, fixed, unread))
    chosen = " and ".join(f"`{key}`" for key, value in fixed.items() if value)
    function.__doc__ = f"Caffe2's form of {original.name}{chosen and f', with {chosen}'}."
    operator(name, outputs=(schema.min_output, schema.max_output))(function).infer(infer)


def _parameters(
    original: Callable[..., Any], inputs: str, fixed: Mapping[str, Any], unread: Mapping[str, Any]
) -> list[_Parameter]:
    hints = typing.get_type_hints(original, include_extras=True)
    positional = [
        _Parameter(
            word.strip("[]"),
            _Parameter.POSITIONAL_OR_KEYWORD,
            default=None if word.startswith("[") else _Parameter.empty,
            annotation=hints.get(word.strip("[]"), Tensor),
        )
        for word in inputs.split()
    ]
    kept = [
        parameter.replace(annotation=hints[key])
        for key, parameter in inspect.signature(original).parameters.items()
        if parameter.kind is _Parameter.KEYWORD_ONLY and key not in fixed
    ]
    added = [
        _Parameter(key, _Parameter.KEYWORD_ONLY, default=default, annotation=type(default))
        for key, default in unread.items()
    ]
    return [*positional, *kept, *added]


def _set_signature(function: Any, parameters: Sequence[_Parameter]) -> None:
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
