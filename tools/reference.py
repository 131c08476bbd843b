"""Prints docs/reference.md, the operator reference, from the schemas."""

from blobnet._cli.nets.reference import facts_of
from blobnet.runtime.schemas.schema import Schema, operators

HEAD = """# Operator reference

Generated from the schemas by `python tools/reference.py > docs/reference.md`.
An input in brackets is optional, and one followed by dots repeats.
"""


def describe(schema: Schema) -> str:
    facts = {**facts_of(schema), "Version": schema.version.version_id()}
    lines = "\n".join(f"- {label}: {text}" for label, text in facts.items() if text)
    return f"## {schema.name}\n\n{schema.doc}\n\n{lines}\n"


if __name__ == "__main__":
    print("\n".join([HEAD, *(describe(operators[name]) for name in sorted(operators))]), end="")
