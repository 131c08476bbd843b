"""Puts into words how a stored state fails to fit a template."""

import collections
import itertools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from blobnet.db.state import paths
from blobnet.db.state.paths import Path

_MOST_IN_FULL, _EXAMPLES = 20, 4
_PARTS = re.compile(r"[^./]+[./]?")


class Misfit(NamedTuple):
    kind: Literal["missing", "extra", "mismatched"]
    path: Path
    cause: str
    # For a mismatch: what the template has, and what the db has, such as "float32[2, 3]".
    forms: tuple[str, str] = ("", "")

    def __str__(self) -> str:
        return f"{self.kind}: {paths.as_code(self.path)} {self.cause}"


def described(location: str, misfits: Sequence[Misfit]) -> str:
    """A long list is summed up. The likely cause, if there is one, comes first."""
    by_kind: dict[str, list[Misfit]] = collections.defaultdict(list)
    for misfit in misfits:
        by_kind[misfit.kind].append(misfit)
    is_long, lines = len(misfits) > _MOST_IN_FULL, list(map(str, misfits))
    if is_long:
        lines = []
        for kind, alike in by_kind.items():
            more = [f"and {len(alike) - _EXAMPLES:,} more {kind}"] * (len(alike) > _EXAMPLES)
            lines += *map(str, alike[:_EXAMPLES]), *more
    missing, extra = ([paths.as_name(x.path) for x in by_kind[k]] for k in ("missing", "extra"))
    cause = _by_prefix(missing, extra) or (
        is_long and _by_kind(missing, extra, by_kind["mismatched"])
    )
    start = f"{location} does not fit the state" + (f". {cause}" if cause else ":")
    return "\n  ".join([start, *lines])


def _by_prefix(missing: list[str], extra: list[str]) -> str | None:
    """Find a change of prefix that turns most of the extra names into missing ones."""
    wanted, votes = set(missing), collections.Counter[tuple[str, str]]()
    for name in extra[:: 1 + len(extra) // 8]:
        for other in missing:
            if end := _common_end(name, other):
                votes[name.removesuffix(end), other.removesuffix(end)] += 1
    for (old, new), _ in votes.most_common(4):
        count = sum(x.startswith(old) and new + x[len(old) :] in wanted for x in extra)
        if count > 1 and 2 * count > min(len(missing), len(extra)):
            return f"Their names differ by a prefix, so pass rename={{{old!r}: {new!r}}}."
    # One side may have under a single key what the other has at the top.
    if len(extra) > _MOST_IN_FULL > 4 * len(missing) > 0 and "/" not in missing[0] + extra[0]:
        return f"The db may be only {missing[0]!r}, so pass that entry of the state as `into`."
    if len(missing) > _MOST_IN_FULL > 4 * len(extra) > 0 and "/" not in missing[0] + extra[0]:
        key = "model" if "model" in extra else extra[0]
        return f"The db has more at its top, so pass into={{{key!r}: ...}} and names=[{key!r}]."
    return None


def _common_end(first: str, second: str) -> str:
    """Give the keys and submodules' names that both end in."""
    pairs = zip(*(reversed(_PARTS.findall(name)) for name in (first, second)), strict=False)
    shared = [part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    return "".join(reversed(shared))


def _by_kind(missing: list[str], extra: list[str], mismatched: list[Misfit]) -> str:
    if len(mismatched) < len(missing) + len(extra):
        if missing and extra:
            return "It is likely that of another model."
        return (
            f"It is likely that of a model with {'fewer' if missing else 'more'} layers or parts."
        )
    (ours, theirs), count = collections.Counter(
        (a.partition("[")[0], b.partition("[")[0]) for *_, (a, b) in mismatched
    ).most_common(1)[0]
    if ours != theirs and 2 * count > len(mismatched):
        return f"It was saved in {theirs}, and the state is in {ours}. Load it as saved, then cast."
    return "Its arrays have other shapes, so it is likely that of a model of another size."
