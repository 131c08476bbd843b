"""Puts into words how a stored state fails to fit a template."""

import collections
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from blobnet.db.state import kinds, paths
from blobnet.db.state.paths import Path
from blobnet.db.state.prefixes import Prefixes
from blobnet.db.state.wrappers import bare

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


class Sides(NamedTuple):
    """The joined names of all that is stored, and of all that the template gets nothing for."""

    stored: list[str]
    unfilled: list[str]
    is_renamed: bool


def names_in(value: Any, path: Path = ()) -> Iterator[str]:
    value = value if isinstance(value, dict) else kinds.unwrapped(value)
    if isinstance(value, Mapping) and value and len(path) < paths.DEEPEST:
        for key, item in value.items():
            yield from names_in(item, (*path, key))
    else:
        yield bare(paths.as_name(path))


def described(location: str, misfits: Sequence[Misfit], sides: Sides) -> str:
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
    missing, extra = (
        [bare(paths.as_name(x.path)) for x in by_kind[k]] for k in ("missing", "extra")
    )
    cause = _by_prefix(sides, {*extra}) or (
        is_long and _by_kind(missing, extra, by_kind["mismatched"])
    )
    start = f"{location} does not fit the state" + (f". {cause}" if cause else ":")
    return "\n  ".join([start, *lines])


def _by_prefix(sides: Sides, extra: set[str]) -> str | None:
    """Find a `rename` that gives the template most of what it lacks, and takes nothing from it."""
    spare = {x for x in sides.stored if x in extra or not extra.isdisjoint(_parents(x))}
    used, wanted = {*sides.stored} - spare, {*sides.unfilled}
    for mapping in _guesses(sorted(spare), sorted(wanted)):
        (rename := Prefixes(mapping)).settle(sides.stored)
        moved = {name: new for name in sides.stored if (new := rename(name)) != name}
        found = [name for name, new in moved.items() if new in wanted]
        peers = [x for x in spare if found and _parents(x)[:1] == _parents(found[0])[:1]]
        # Buffers, which `wanted` may lack, can be most of a module's entries.
        is_most = 2 * len(found) > len(wanted) and 4 * len(found) > len(peers)
        if len(found) < 2 or not is_most or used & moved.keys():
            continue
        if sides.is_renamed:
            return f"After rename, their names still differ by a prefix: {mapping}."
        names = [old.rstrip("./") for old in mapping]
        # With `names`, nobody would hear of what the template lacks outside the new prefixes.
        is_all_wanted = all(name.startswith((*mapping.values(),)) for name in wanted)
        is_a_part = is_all_wanted and not used and len(moved) < len(spare) and all(names)
        also = f" and names={names}" * is_a_part
        return f"Their names differ by a prefix, so pass rename={mapping}{also}."
    return None


def _parents(name: str) -> list[str]:
    return list(itertools.accumulate(name.split("/")[:-1], "{}/{}".format))


def _guesses(spare: list[str], wanted: list[str]) -> Iterator[dict[str, str]]:
    votes = collections.Counter[tuple[str, str]]()
    for name, other in itertools.product(spare, wanted[:: 1 + len(wanted) // 8]):
        if name[-1:] == other[-1:] and (end := _common_end(name, other)):
            votes[name.removesuffix(end), other.removesuffix(end)] += 1
    for (old, new), _ in votes.most_common(4):
        yield {old: new}
        # Where some submodules are already in place, the others are moved one by one.
        rests = (name.removeprefix(old) for name in spare if name.startswith(old))
        parts = dict.fromkeys(part for rest in rests for part in _PARTS.findall(rest)[:1])
        if len(parts) <= _EXAMPLES:
            yield {old + part: new + part for part in parts}


def _common_end(first: str, second: str) -> str:
    """Give the keys and submodules' names that both end in."""
    pairs = zip(*(reversed(_PARTS.findall(name)) for name in (first, second)), strict=False)
    shared = [part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    return "".join(reversed(shared))


def _by_kind(missing: list[str], extra: list[str], mismatched: list[Misfit]) -> str | None:
    if len(mismatched) < len(missing) + len(extra):
        if missing and extra:
            return "It is likely that of another model."
        return (
            f"It is likely that of a model with {'fewer' if missing else 'more'} layers or parts."
        )
    (ours, theirs), count = collections.Counter(
        (a.partition("[")[0], b.partition("[")[0]) for *_, (a, b) in mismatched
    ).most_common(1)[0]
    if not ours:
        # Each such misfit states its own cause, such as the meta device.
        return None
    if ours != theirs and 2 * count > len(mismatched):
        return f"It was saved in {theirs}, and the state is in {ours}. Load it as saved, then cast."
    return "Its arrays have other shapes, so it is likely that of a model of another size."
