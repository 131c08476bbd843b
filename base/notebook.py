"""The parts of a notebook's displays. Users' text stays text in them, and little of it is shown."""

import html
from collections.abc import Iterable, Sequence

from blobnet.base.errors import printable

MOST_ROWS = 100
_LONGEST_TEXT = 200


def as_text(text: object) -> str:
    """Cut text to a line's length, and spell out the characters that would not show."""
    whole = str(text)
    return printable(whole[:_LONGEST_TEXT]) + "…" * (len(whole) > _LONGEST_TEXT)


def escape(text: object) -> str:
    # Jupyter would typeset what stands between two dollar signs in one element.
    return html.escape(as_text(text)).replace("$", "<span>$</span>")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        inner = "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells)
        return f"<tr>{inner}</tr>"

    body = "\n".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>" * bool(body)


def display(title: str, summary: str, *parts: str) -> str:
    """`title` and `summary` are text, and the parts are HTML."""
    return f"<div><p><b>{escape(title)}</b>: {escape(summary)}</p>{''.join(parts)}</div>"
