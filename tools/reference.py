"""Prints docs/reference.md, the operator reference, from the schemas."""

from blobnet.runtime import MANY, no_gradient
from blobnet.runtime.schemas.arguments import type_name
from blobnet.runtime.schemas.schema import Schema, operators
from blobnet.runtime.schemas.signature import Input, Parameter

HEAD = """# Operator reference

Generated from the schemas by `python tools/reference.py > docs/reference.md`.
An input in brackets is optional, and one followed by dots repeats.
"""


def describe_input(given: Input) -> str:
    text = f"`{given.name}`" + (f" ({given.elements})" if given.elements else "")
    return f"[{text}]" if given.optional else f"{text}..." if given.repeated else text


def describe_argument(argument: Parameter) -> str:
    has_default = not argument.required and argument.default not in (None, (), "")
    ending = (
        ", required" if argument.required else f", default `{argument.default!r}`" * has_default
    )
    return f"`{argument.name}` ({type_name(argument.annotation)}{ending})"


def describe(schema: Schema) -> str:
    least, most = schema.min_output, schema.max_output
    in_place = (
        schema.in_place
        if isinstance(schema.in_place, str)
        else ", ".join(f"input {i} as output {o}" for i, o in schema.in_place)
    )
    rule = schema.gradient_rule
    facts = {
        "Inputs": ", ".join(map(describe_input, schema.signature.inputs)) or "none",
        "Outputs": f"{least} or more"
        if most == MANY
        else f"{least} to {most}"
        if least < most
        else str(least),
        "Arguments": ", ".join(map(describe_argument, schema.signature.arguments.values())),
        "In place": in_place,
        "Gradient": "refused"
        if rule is None
        else "none flows"
        if rule.function is no_gradient
        else "yes",
        "Version": schema.version.version_id(),
    }
    lines = "\n".join(f"- {label}: {text}" for label, text in facts.items() if text)
    return f"## {schema.name}\n\n{schema.doc}\n\n{lines}\n"


if __name__ == "__main__":
    print("\n".join([HEAD, *(describe(operators[name]) for name in sorted(operators))]), end="")
