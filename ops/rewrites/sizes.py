"""Sizes that are not known until a net runs, as polynomials in the sizes of its values."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from blobnet.runtime.passes import Node


class Unknown(NamedTuple):
    """The size of `node` along `axis`; or else the size to which all of `options` broadcast."""

    options: tuple[Formula, ...] = ()
    # The node's, so that sorting never comes to compare nodes.
    order: int = 0
    axis: int = 0
    node: Node | None = None


_Product: TypeAlias = tuple[Unknown, ...]


@dataclasses.dataclass(frozen=True, order=True)
class Formula:
    """A sum of products with their coefficients, in one order, so that equal ones look alike.

    Arithmetic gives a plain int where no unknown is left.
    """

    terms: tuple[tuple[_Product, int], ...]

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        pairs = itertools.product(self.terms, _terms(other))
        return _sum((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = int | Formula


def _terms(size: Size) -> tuple[tuple[_Product, int], ...]:
    return size.terms if isinstance(size, Formula) else (((), size),)


def _sum(terms: Iterable[tuple[_Product, int]]) -> Size:
    totals: collections.Counter[_Product] = collections.Counter()
    for product, coefficient in terms:
        totals[product] += coefficient
    kept = tuple(sorted(term for term in totals.items() if term[1]))
    return Formula(kept) if any(product for product, _ in kept) else totals[()]


def _alone(unknown: Unknown) -> Formula:
    return Formula((((unknown,), 1),))


def size_along(node: Node, axis: int) -> Formula:
    return _alone(Unknown((), node.order, axis, node))


def broadcast(a: Size, b: Size) -> Size:
    """Give the size to which these broadcast, given that they do."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    options = sorted({*_options(a), *_options(b)})
    return options[0] if len(options) == 1 else _alone(Unknown(tuple(options)))


def _options(size: Formula) -> tuple[Formula, ...]:
    match size.terms:
        case [[[Unknown(options=options)], 1]] if options:
            return options
    return (size,)


def quotient(a: Size, b: Size) -> Size | None:
    """Give `a / b`, if `b` is a single product that divides every term of `a`."""
    (divisor, factor), *more = _terms(b)
    terms = []
    for product, coefficient in _terms(a):
        rest = collections.Counter(product) - collections.Counter(divisor)
        if (
            more
            or not factor
            or coefficient % factor
            or rest.total() != len(product) - len(divisor)
        ):
            return None
        terms.append((tuple(sorted(rest.elements())), coefficient // factor))
    return _sum(terms)


def is_natural(size: Size) -> bool:
    """Whether it is sure not to be negative."""
    return all(coefficient >= 0 for _, coefficient in _terms(size))


def spelled(size: Size) -> Iterator[str | tuple[Node, int]]:
    """Give the words of SizesOf's formula, with a node and an axis in place of each size."""
    for number, (product, coefficient) in enumerate(_terms(size)):
        has_coefficient = coefficient != 1 or not product
        yield from [str(coefficient)] * has_coefficient
        for place, unknown in enumerate(product):
            if unknown.node is not None:
                yield unknown.node, unknown.axis
            for count, option in enumerate(unknown.options):
                yield from (*spelled(option), *"|" * bool(count))
            yield from "*" * bool(place or has_coefficient)
        yield from "+" * bool(number)


def is_modest(size: Size) -> bool:
    """Whether int64 holds its coefficients, and it is short. Squaring would double its length."""
    if isinstance(size, int):
        return abs(size) < 2**63
    is_short = next(itertools.islice(spelled(size), 100, None), None) is None
    return is_short and all(abs(coefficient) < 2**31 for _, coefficient in size.terms)
