"""The operator reference, read off the schemas, for `ops` and for the manual."""

import textwrap
from typing import Any

from blobnet._cli import terminal, words
from blobnet._paddle.translation.rules import rules as paddles
from blobnet.base.errors import Error, did_you_mean
from blobnet.runtime import MANY, no_gradient
from blobnet.runtime.schemas.arguments import type_name
from blobnet.runtime.schemas.schema import Schema, operators
from blobnet.runtime.schemas.signature import Input, Parameter
from blobnet.runtime.schemas.versions import OpVersion

_OF_PADDLE = "Paddle's, which is translated when a model is loaded."
# As wide as the docstrings.
_WIDTH, _INDENT = 100, " " * 11


def print_all(as_json: bool) -> None:
    entries = list(map(_entry, [*sorted(operators), *sorted(paddles)]))
    if as_json:
        terminal.print_json(entries)
        return
    rows = ((e["name"], e["version"], e["doc"].partition("\n")[0]) for e in entries)
    terminal.print_table(["name", ">version", "does"], rows)


def print_one(name: str, as_json: bool) -> None:
    if name not in operators and name not in paddles:
        raise Error(f"There is no operator {name!r}.{_hint(name)} `blobnet ops` lists them all.")
    if as_json:
        terminal.print_json(_entry(name))
        return
    # Whoever asks for "relu", which is Paddle's, may well mean our "Relu".
    namesakes = [ours for ours in operators if ours.lower() == name.replace("_", "")]
    terminal.say(*"\n\n".join(map(_page, [name, *namesakes])).split("\n"))


def _hint(name: str) -> str:
    holding = [other for other in operators if name and name.lower() in other.lower()]
    if not holding or name.lower() in map(str.lower, holding):
        return did_you_mean(name, [*paddles, *operators])
    return f" Did you mean one of {words.some(sorted(holding, key=len))}?"


def _page(name: str) -> str:
    entry, facts = _entry(name), facts_of(operators[name]) if name in operators else {}
    lines = [name, "", entry["doc"], ""]
    for label, text in (facts | {"Version": str(entry["version"])}).items():
        start = f"{label}:".ljust(len(_INDENT))
        lines += textwrap.wrap(start + text.replace("`", ""), _WIDTH, subsequent_indent=_INDENT)
    for change in entry["history"]:
        lines.append(f"  {change['version']}: {change['note']}")
        lines += [f"     {update}" for update in change["updates"]]
    return "\n".join(lines)


def _entry(name: str) -> dict[str, Any]:
    if name not in operators:
        return {"name": name, "of": "paddle", "doc": _OF_PADDLE, **_versions(paddles[name].history)}
    schema = operators[name]
    inputs = [
        {
            "name": given.name,
            "types": given.elements and [dtype.name for dtype in given.elements.allowed],
            "optional": given.optional,
            "repeated": given.repeated,
        }
        for given in schema.signature.inputs
    ]
    arguments = [
        {
            "name": argument.name,
            "type": type_name(argument.annotation),
            "required": argument.required,
            "default": None if argument.required else argument.default,
        }
        for argument in schema.signature.arguments.values()
    ]
    most = None if schema.max_output == MANY else schema.max_output
    return {
        "name": name,
        "of": "blobnet",
        "doc": schema.doc,
        "inputs": inputs,
        "outputs": {"least": schema.min_output, "most": most},
        "arguments": arguments,
        "in_place": schema.in_place if isinstance(schema.in_place, str) else list(schema.in_place),
        "gradient": _gradient(schema),
        **_versions(schema.version),
    }


def _versions(version: OpVersion) -> dict[str, Any]:
    history = [
        {
            "version": number,
            "note": change.note(),
            "updates": [_update(update.info()) for update in change.version_desc().infos()],
        }
        for number, change in enumerate(version.checkpoints(), 1)
    ]
    return {"version": version.version_id(), "history": history}


def _update(info: Any) -> str:
    return f"{info.name()}: {info.remark()}" if hasattr(info, "name") else str(info.remark())


def facts_of(schema: Schema) -> dict[str, str]:
    """Give the lines that follow an operator's doc, in Markdown."""
    least, most = schema.min_output, schema.max_output
    pairs = schema.in_place
    in_place = (
        pairs if isinstance(pairs, str) else ", ".join(f"input {i} as output {o}" for i, o in pairs)
    )
    outputs = f"{least} or more" if most == MANY else f"{least} to {most}"
    facts = {
        "Inputs": ", ".join(map(_input, schema.signature.inputs)) or "none",
        "Outputs": outputs if least < most else str(least),
        "Arguments": ", ".join(map(_argument, schema.signature.arguments.values())),
        "In place": in_place,
        "Gradient": _gradient(schema),
    }
    return {label: text for label, text in facts.items() if text}


def _input(given: Input) -> str:
    text = f"`{given.name}`" + (f" ({given.elements})" if given.elements else "")
    return f"[{text}]" if given.optional else f"{text}..." if given.repeated else text


def _argument(argument: Parameter) -> str:
    default = f", default `{argument.default!r}`" * (argument.default not in (None, (), ""))
    ending = ", required" if argument.required else default
    return f"`{argument.name}` ({type_name(argument.annotation)}{ending})"


def _gradient(schema: Schema) -> str:
    if schema.gradient_rule is None:
        return "refused"
    return "none flows" if schema.gradient_rule.function is no_gradient else "yes"
