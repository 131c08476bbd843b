"""Decides which live blob each saved one is, and whether the script or the step gives its value."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from blobnet._training import roles
from blobnet._training.fingerprints import Fingerprint
from blobnet._training.manifest import Manifest
from blobnet.base import dtypes
from blobnet.base.errors import listed
from blobnet.runtime.graph.names import MadeUpNames

_NAME_THEM = "Give such blobs names of their own, and no edit can confuse them."


class Script(NamedTuple):
    """The nets and the workspace, as they are before a restore.

    Attributes:
        start: Every blob that has a value.
        expected: The blobs that a step holds, in the order in which it holds them.
        constants: Those that the init net fixes and the net never writes.
        known: Every name in the workspace or the nets.
        may_change: Whether anything but the net's own operators may change a blob.
    """

    start: Mapping[str, Fingerprint]
    expected: Sequence[str]
    constants: Collection[str]
    roles: Mapping[str, roles.Role]
    known: Collection[str]
    may_change: bool


@dataclasses.dataclass
class Match:
    """Saved blobs that are in none of these are left out.

    Attributes:
        taken: By its saved name, the live blob that takes each value.
        kept: Likewise, the live blobs that keep the script's value instead.
        extra: Saved blobs that show the step to be another net's.
        doubtful: Constants that take a saved value, which may only be the script's earlier one.
        warnings: Each goes on from "In the newest checkpoint, ".
    """

    taken: dict[str, str] = dataclasses.field(default_factory=dict)
    kept: dict[str, str] = dataclasses.field(default_factory=dict)
    extra: list[str] = dataclasses.field(default_factory=list)
    doubtful: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


def by_manifest(saved: Collection[str], manifest: Manifest, script: Script) -> Match:
    match, fixed, others = Match(), set(manifest.fixed), set(manifest.others)
    pairs = _pairs(saved, manifest, script, match)
    used = set(pairs.values())
    free = {role[:2] for name, role in script.roles.items() if name not in used}
    for name in saved:
        role = manifest.roles.get(name)
        if name in pairs:
            (match.kept if name in fixed else match.taken)[name] = pairs[name]
        elif name in fixed:
            continue
        elif name not in others:
            match.extra.append(name)
        elif name in used or (role is not None and (role[:2] in free or name in script.known)):
            match.warnings.append(
                f"{name!r} had changed since the run began, and the edited script has no blob that "
                f"is surely the same, so it is not restored. {_NAME_THEM}"
            )
        else:
            match.taken[name] = name
    return match


def _pairs(
    saved: Collection[str], manifest: Manifest, script: Script, match: Match
) -> dict[str, str]:
    theirs = {name: role for name, role in manifest.roles.items() if name in saved}
    # A name counts unless both runs know it to be made up.
    by_name = (x for x in saved if x in script.known and not (x in theirs and x in script.roles))
    pairs = {name: name for name in by_name}
    theirs = {name: role for name, role in theirs.items() if name not in pairs}
    ours = {name: role for name, role in script.roles.items() if name not in pairs}
    pairs |= roles.pair(theirs, ours)

    # What a net cannot do without is still there, however it was edited.
    spare = {*manifest.fixed, *manifest.others}
    needed = set(script.expected).difference(script.constants, pairs.values())
    left = _grouped(
        (x for x in theirs if x not in pairs and x not in spare), lambda x: theirs[x][0]
    )
    for family, candidates in _grouped(
        filter(needed.__contains__, ours), lambda x: ours[x][0]
    ).items():
        kinds = {name: theirs[name].kind for name in left.get(family, ())}
        pairs |= _in_order(kinds, candidates, script, match)
    return pairs


def _in_order(
    kinds: Mapping[str, str], live: Sequence[str], script: Script, match: Match
) -> dict[str, str]:
    """Pair the saved blobs, whose types and shapes are `kinds`, with `live` ones that are alike."""
    if len(kinds) == len(live) == 1:
        return dict(zip(kinds, live, strict=True))
    pairs: dict[str, str] = {}
    ours = _grouped(live, lambda name: script.start[name].kind)
    for kind, theirs in _grouped(kinds, kinds.__getitem__).items():
        found = dict(zip(theirs, ours.get(kind, ()), strict=False))
        if found and len(theirs) + len(ours[kind]) > 2:
            match.warnings.append(_guessed(found))
        pairs |= found
    return pairs


def _guessed(pairs: Mapping[str, str]) -> str:
    return (
        f"the blobs with made-up names cannot be told apart, since the nets have been edited. "
        f"{listed(pairs)} went to {listed(pairs.values())}, in this order. {_NAME_THEM}"
    )


def by_values(saved: Mapping[str, object], script: Script) -> Match:
    """Match a step without a manifest: one of a Checkpoint operator, or of an older blobnet."""
    match, names = Match(), MadeUpNames(of_any_net=True)
    is_given = {x for x in saved if x in script.known and x not in script.roles}
    families = _grouped(saved, lambda name: None if name in is_given else names.family(name))
    # An input that was fed between steps comes after what is expected.
    held = dict.fromkeys(script.expected)
    in_step = {names.without_net(name) for name in saved}
    held.update((name, None) for name in script.roles if names.without_net(name) in in_step)
    ours = _grouped(filter(script.roles.__contains__, held), names.family)
    pairs = {name: name for name in families.pop(None, ()) if name in script.known}
    for family, theirs in families.items():
        blobs = {name: saved[name] for name in theirs}
        live, expected = ours.get(family, []), set(script.expected)
        if len(live) > len(theirs) and not expected.isdisjoint(live):
            live = [name for name in live if name in expected]
        pairs |= _within_family(blobs, live, script, names, match)
    for name, blob in saved.items():
        if (live_name := pairs.get(name)) is None:
            if names.family(name) is None:
                match.extra.append(name)
        elif live_name not in script.constants or script.start[live_name].matches(blob):
            match.taken[name] = live_name
        elif script.may_change and script.start[live_name].kind == dtypes.describe(blob):
            match.taken[name] = live_name
            match.doubtful.append(live_name)
        else:
            match.kept[name] = live_name
    return match


def _within_family(
    saved: Mapping[str, object], live: list[str], script: Script, names: MadeUpNames, match: Match
) -> dict[str, str]:
    constants = [name for name in live if name in script.constants]
    numbered = {names.without_net(name): name for name in live}
    by_number = {name: numbered.get(names.without_net(name), "") for name in saved}
    # Blobs are stored in the order of their use, which outlasts a shuffle of the init net.
    by_order = dict(zip(saved, live, strict=False))
    if len(saved) == len(live) and (len(live) == 1 or by_order == by_number):
        return by_order
    if sorted(by_number.values()) == sorted(live):

        def unchanged(pairs: Mapping[str, str]) -> int:
            return sum(script.start[ours].matches(saved[theirs]) for theirs, ours in pairs.items())

        likelier = max(by_number, by_order, key=unchanged)
        if len(constants) < len(live):
            match.warnings.append(_guessed(likelier))
        return likelier

    rest, pairs = dict(saved), {}
    for constant in constants:
        same = [name for name, blob in rest.items() if script.start[constant].matches(blob)]
        if same:
            pairs[same[-1]] = constant
            del rest[same[-1]]
    kinds = {name: dtypes.describe(blob) for name, blob in rest.items()}
    pairs |= _in_order(kinds, [name for name in live if name not in constants], script, match)
    lost = [name for name in rest if name not in pairs]
    if lost and (script.may_change or not constants):
        match.warnings.append(
            f"{listed(lost)} may have changed since the run began, and the edited script has no "
            f"blob that is surely the same, so that is not restored. {_NAME_THEM}"
        )
    return pairs


def _grouped(names: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return dict(groups)
