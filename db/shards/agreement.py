"""Sees that the ranks save the same state, or names the entry on which they disagree."""

import collections
import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash

from blobnet.base.errors import Error
from blobnet.db.ranks.groups import Group
from blobnet.db.records.chunker import ChunkOptions
from blobnet.db.shards import pieces
from blobnet.db.shards.pieces import Holdings
from blobnet.db.state import paths, trees
from blobnet.db.state.flat_state import Flat
from blobnet.db.state.portions import Portion

_MARK_IT = "Mark it with blobnet.PerRank or blobnet.Slice, or make it the same on every rank."


def with_unsynced_settled(flat: Flat, group: Group) -> Flat:
    """Make each unsynced array rank 0's own. Another's that must be kept gets a name of its own."""

    def digests() -> dict[str, tuple[object, ...]]:
        kept = ((name, flat.blobs[name]) for name, keeps_own in flat.unsynced.items() if keeps_own)
        return {
            name: (x.shape, x.dtype.str, pieces.digest_of(x, ChunkOptions())) for name, x in kept
        }

    firsts = group.first(digests)
    blobs, versions = dict(flat.blobs), {}
    if group.rank:
        differing = (name for name, digest in digests().items() if digest != firsts.get(name))
        versions = {name: f"{name}~rank{group.rank}" for name in differing}
        blobs = {name: blob for name, blob in blobs.items() if name not in flat.unsynced}
        blobs |= {version: flat.blobs[name] for name, version in versions.items()}
    own = {*flat.own, *flat.unsynced, *versions.values()}
    return flat._replace(blobs=blobs, own=own, notes=flat.notes | {"unsynced": versions})


def check(group: Group, location: str, flat: Flat, held: Holdings) -> None:
    """Raise unless the ranks agree on all that is not marked. For that, a digest is enough."""
    if group.size == 1:
        return
    facts = functools.cache(functools.partial(_facts, flat, held))
    digests = group.gather(lambda: xxhash.xxh3_128_digest(ascii(sorted(facts().items())).encode()))
    if other := next((rank for rank, digest in enumerate(digests) if digest != digests[0]), 0):
        told = group.gather(lambda: facts() if group.rank in (0, other) else {})
        difference = _difference(told[0], told[other], other)
        raise Error(f"Cannot save to {location}: the ranks disagree about {difference}. {_MARK_IT}")


def _facts(flat: Flat, held: Holdings) -> dict[Any, str]:
    """Describe all that the ranks must share. The order of a dict's keys is not part of it."""
    facts: dict[Any, str] = {}
    for path, node in _nodes(flat.notes).items():
        # Not `paths.as_code`, whose shortening would let one entry hide another.
        facts[0, "state" + "".join(f"[{key!r}]" for key in path)] = trees.described(node)
    for name, kind in held.kinds.items():
        if name not in flat.own:
            facts[1, repr(name)] = "a Slice of " * isinstance(flat.blobs[name], Portion) + str(kind)
    digests: dict[str, xxhash.xxh3_64] = collections.defaultdict(xxhash.xxh3_64)
    for cut in held.cuts[: held.shared]:
        digests[cut.name].update(cut.digest.encode())
    for name, digest in digests.items():
        facts[2, repr(name)] = f"values with the digest {digest.hexdigest()}"
    for alias, name in flat.notes.get("aliases", {}).items():
        if name not in flat.own:
            facts[1, repr(alias)] = f"tied to {name!r}"
    return facts


def _difference(first: dict[Any, str], second: dict[Any, str], rank: int) -> str:
    differing = (key for key in first.keys() | second.keys() if first.get(key) != second.get(key))
    # A state without a tree has no nodes, which says less than the blobs do.
    are_alike = bool(first.get((0, "state"))) == bool(second.get((0, "state")))
    key = min(differing, key=lambda key: (key[0] == 0 and not are_alike, key))
    ours, theirs = (facts.get(key, "nothing") for facts in (first, second))
    return f"{key[1]:.400}: rank 0 has {ours:.80}, and rank {rank} has {theirs:.80}"


def _nodes(notes: dict[str, Any]) -> dict[paths.Path, Any]:
    return dict(trees.walk(notes["tree"][0])) if "tree" in notes else {}


class OwnNotes(NamedTuple):
    """What the notes of one rank say, and those of others need not."""

    nodes: dict[paths.Path, Any]
    aliases: dict[str, str]
    random: Any
    unsynced: dict[str, str]

    @classmethod
    def of(cls, flat: Flat) -> "OwnNotes":
        nodes, aliases = _nodes(flat.notes).items(), flat.notes.get("aliases", {}).items()
        return cls(
            {path: x for path, x in nodes if trees.is_per_rank(x) or trees.is_spread(x)},
            {alias: name for alias, name in aliases if name in flat.own},
            flat.notes.get("random"),
            flat.notes.get("unsynced", {}),
        )


def joined_notes(location: str, notes: dict[str, Any], own: Sequence[OwnNotes]) -> dict[str, Any]:
    """Give rank 0's `notes` with what the others add. They stay as they are, for another try."""
    notes = notes | {"ranks": len(own), "unsynced": [each.unsynced for each in own]}
    if not any(notes["unsynced"]):
        del notes["unsynced"]
    if own[0].nodes:
        notes["tree"] = copy.deepcopy(notes["tree"])
        nodes = _nodes(notes)
        for path in own[0].nodes:
            nodes[path][:] = _joined_node(location, path, [each.nodes[path] for each in own])
    if aliases := {alias: name for each in own for alias, name in each.aliases.items()}:
        notes["aliases"] = notes.get("aliases", {}) | aliases
    if any(each.random != own[0].random for each in own):
        del notes["random"]
        notes["random_by_rank"] = [each.random for each in own]
    return notes


def _joined_node(location: str, path: paths.Path, nodes: list[Any]) -> list[Any]:
    if trees.is_per_rank(nodes[0]):
        return ["ranks", *(node[1] for node in nodes)]
    if (found := len({node[1] for node in nodes})) < (parts := nodes[0][2]):
        raise Error(
            f"Cannot save to {location}: {paths.as_code(path)} is spread over {parts} ranks, and "
            f"only {found} of those are saving. Put them all in the group."
        )
    entries: dict[Any, tuple[Any, Any]] = {}
    for rank, node in enumerate(nodes):
        for key, key_node, child in trees.children(["dict", *node[3:]]):
            if entries.setdefault(key, (key_node, child))[1] != child:
                raise Error(
                    f"Cannot save to {location}: rank {rank} disagrees with an earlier one about "
                    f"{paths.as_code((*path, key))}. Make it the same on those that have it."
                )
    keys = sorted(entries) if all(type(key) is int for key in entries) else entries
    return ["dict", *(node for key in keys for node in entries[key])]
