"""What `help(net.FC)` and an editor's completion show of an operator."""

import functools
import inspect
import keyword
from collections.abc import Callable
from typing import Any

from blobnet.runtime.schemas.arguments import type_name
from blobnet.runtime.schemas.schema import MANY, Schema
from blobnet.runtime.schemas.signature import Input


class _Text(str):
    """In a signature, this shows without quotes."""

    __repr__ = str.__str__


def as_method(add: Callable[..., Any], schema: Schema) -> Callable[..., Any]:
    def method(*arguments: Any, **keywords: Any) -> Any:
        return add(*arguments, **keywords)

    method.__name__ = method.__qualname__ = schema.name
    method.__doc__, vars(method)["__signature__"] = _described(schema)
    return method


@functools.lru_cache(1024)
def _described(schema: Schema) -> tuple[str, inspect.Signature]:
    make = inspect.Parameter
    inputs = ", ".join(map(_input, schema.signature.inputs)) or "none"
    least, most = schema.min_output, schema.max_output
    outputs = (
        f"{least} or more" if most == MANY else f"{least} to {most}" if least < most else least
    )
    blobs = [make(name, make.POSITIONAL_OR_KEYWORD, default=None) for name in ("inputs", "outputs")]
    arguments = [
        make(
            argument.name,
            make.KEYWORD_ONLY,
            default=make.empty if argument.required else argument.default,
            annotation=_Text(type_name(argument.annotation)),
        )
        for argument in schema.signature.arguments.values()
        if argument.name not in ("inputs", "outputs", "more")
        and not keyword.iskeyword(argument.name)
    ]
    doc = f"{schema.doc}\n\nInputs, as one list: {inputs}.\nOutputs: {outputs}."
    return doc, inspect.Signature([*blobs, *arguments, make("more", make.VAR_KEYWORD)])


def _input(given: Input) -> str:
    text = given.name + (f" ({given.elements})" if given.elements else "")
    return f"[{text}]" if given.optional else f"{text}..." if given.repeated else text
