"""Writes the manual's generated pages, from the operators' schemas and the public docstrings.

With `--check`, it writes nothing, and fails if a page is out of date.
"""

import collections
import inspect
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

from blobnet._cli.nets.reference import facts_of
from blobnet.runtime.schemas.schema import operators

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.public_api import function_of, parameters_of, public_objects  # noqa: E402

NOTICE = "<!-- Written by `make docs` from the source. Edit that, and not this page. -->"
# By the name of a module, its page. Caffe2's modules share one.
PAGES = {"": "blobnet", "nn": "nn", "onnx": "onnx", "db": "db", "versions": "versions"}
PAGES |= dict.fromkeys(["lightning", "transformers"], "trainers")
TITLES = {
    "trainers": "Lightning and Hugging Face's Trainer",
    "caffe2": "Caffe2's modules",
    "results": "Objects that blobnet returns",
}
HEADINGS = {"parameters": "Arguments"}


def operator_page() -> Iterator[str]:
    yield "# Operators"
    yield (
        "Each of these is a method of [`Net`](../api/blobnet.md#blobnetnet).\n"
        "An input in brackets is optional, and one followed by dots repeats."
    )
    for name, schema in sorted(operators.items()):
        facts = {**facts_of(schema), "Version": schema.version.version_id()}
        lines = "\n".join(f"- {label}: {text}" for label, text in facts.items() if text)
        yield from (f"## {name}", schema.doc, lines)


def paragraphs_of(docstring: str) -> Iterator[str]:
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in griffe.Docstring(docstring).parse("google", **options):
        kind = section.kind.value
        if kind == "text":
            yield section.value
            continue
        yield f"**{section.title if kind == 'admonition' else HEADINGS.get(kind, kind.title())}**"
        if kind == "admonition":
            yield section.value.description
        elif kind in ("returns", "yields"):
            yield section.value[0].description
        else:
            items = ((getattr(x, "name", x.annotation), x.description) for x in section.value)
            yield "\n".join(f"- `{name}`: {textwrap.indent(x, '  ')[2:]}" for name, x in items)


def entry(path: str, value: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{path}`"
    if (parameters := parameters_of(path, value)) is not None:
        call = f"{path.rpartition('.')[2]}{inspect.Signature(parameters)}"
        lines = textwrap.wrap(call, 90, subsequent_indent="    ", break_long_words=False)
        yield "\n".join(["```py", *lines, "```"])
    yield from paragraphs_of(function_of(value).__doc__ or "")


def api_pages() -> dict[str, list[str]]:
    objects, pages = public_objects(), collections.defaultdict[str, list[str]](list)
    for path, value in objects.items():
        package, module, *_ = *path.split("."), ""
        module = module if inspect.ismodule(objects.get(f"blobnet.{module}")) else ""
        name = PAGES.get(module, "caffe2") if package == "blobnet" else "results"
        if name in TITLES and not pages[name]:
            pages[name].append(f"# {TITLES[name]}")
        is_member = inspect.isclass(objects.get(path.rpartition(".")[0]))
        level = 1 if inspect.ismodule(value) else 2 + is_member
        pages[name] += entry(path, value, level + (name in ("trainers", "caffe2")))
    return pages


def main() -> None:
    pages = {f"api/{name}": text for name, text in api_pages().items()}
    for name, paragraphs in {**pages, "reference/operators": operator_page()}.items():
        path, text = ROOT / f"docs/{name}.md", "\n\n".join([NOTICE, *paragraphs]) + "\n"
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"docs/{name}.md is out of date. Run `make docs`.")


if __name__ == "__main__":
    main()
