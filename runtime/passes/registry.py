"""The passes, each with the operator versions that it was written for."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from blobnet.base.errors import Error
from blobnet.base.registry import Registry
from blobnet.runtime.passes.nodes import Node
from blobnet.runtime.schemas.schema import operators

# Gives the node to use in place of this one, or None.
Rewrite: TypeAlias = Callable[[Node], Node | None]


class Bound(NamedTuple):
    """A condition on an operator's version."""

    comparison: str
    version: int

    def __str__(self) -> str:
        return f"{self.comparison} {self.version}"

    def admits(self, version: int) -> bool:
        return bool(getattr(operator, self.comparison.lower())(version, self.version))


LE, EQ, GE, NE = (functools.partial(Bound, comparison) for comparison in ("LE", "EQ", "GE", "NE"))


class Pass:
    """Making a pass registers it.

    Each of `written_for` maps operator types to bounds. The pass runs if all the bounds of any one
    of them hold for today's operators, or if there are none.

    The passes of one `stage` share a walk over the net, and see what those of earlier stages left.
    """

    def __init__(
        self, name: str, rules: Sequence[Rewrite], *written_for: Mapping[str, Bound], stage: int = 0
    ) -> None:
        if name in passes.known():
            raise Error(f"There is already a pass {name!r}. Choose another name.")
        self.name, self.rules, self.written_for = name, rules, written_for
        self.stage = stage
        passes.add(name, self)

    @property
    def is_basic(self) -> bool:
        return self.stage == 0

    def objection(self) -> str | None:
        """Say why the pass may not run, if it may not."""
        broken = [
            [
                f"{op_type} is at version {_version_of(op_type)}, not {bound}"
                for op_type, bound in bounds.items()
                if not bound.admits(_version_of(op_type))
            ]
            for bounds in self.written_for
        ]
        return " and ".join(broken[0]) if broken and all(broken) else None


def _version_of(op_type: str) -> int:
    return operators[op_type].version.version_id() if op_type in operators else 0


passes: Registry[Pass] = Registry()


def built_in() -> list[Pass]:
    return [found for found in passes.values() if found.rules[0].__module__.startswith("blobnet.")]


class PassVersionChecker:
    """Checks graph optimization passes against the current versions of the operators."""

    @staticmethod
    def IsCompatible(name: str) -> bool:
        """Return whether the pass `name` exists and supports the operators' current versions."""
        return name in passes and passes[name].objection() is None
