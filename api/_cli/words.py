"""Sizes, lists and values, as the reports put them."""

from collections.abc import Collection, Sequence

from rich.filesize import decimal

from blobnet.base.errors import listed

_MOST_NAMES = 8


def size(count: int | None) -> str:
    return "" if count is None else decimal(count)


def shape(sizes: Sequence[int | None] | None) -> str:
    return "" if sizes is None else f"[{', '.join('?' if n is None else str(n) for n in sizes)}]"


def some(names: Collection[str]) -> str:
    more = len(names) - _MOST_NAMES
    return listed(list(names)[:_MOST_NAMES]) + f" and {more:,} more" * (more > 0)


def value(scalar: object, longest: int = 60) -> str:
    try:
        text = repr(scalar)
    except ValueError:  # Python will not write a very long number in decimal.
        text = hex(scalar) if isinstance(scalar, int) else "(too long to show)"
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def number(x: float | None) -> str:
    return "" if x is None else str(x) if isinstance(x, int) else f"{x:.6g}"
