"""Joins the ranks' states into one, or names the entry on which they disagree."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import xxhash

from blobnet.db.boxes import Box, tiling_fault
from blobnet.db.errors import Error
from blobnet.db.groups import Group
from blobnet.db.shards.table import Entry, Piece
from blobnet.db.state import paths, trees
from blobnet.db.state.flattening import Flat

# By a blob's name and a piece's box, the ranks that hold it. A piece that is not listed, all hold.
Holders: TypeAlias = dict[tuple[str, Box], list[int]]

_MARK_IT = "Mark it with blobnet.PerRank or blobnet.Slice, or make it the same on every rank."


class Agreed(NamedTuple):
    notes: dict[str, Any]
    entries: dict[str, Entry]
    holders: Holders


class _Offer(NamedTuple):
    """What a rank tells the others. Of the state that all share, a digest is enough."""

    shared: str
    entries: dict[str, Entry]
    nodes: dict[paths.Path, Any]
    aliases: dict[str, str]
    random: Any


def agree(group: Group, location: str, flat: Flat, entries: dict[str, Entry]) -> Agreed:
    nodes = dict(trees.walk(flat.notes["tree"][0])) if "tree" in flat.notes else {}
    facts = functools.cache(functools.partial(_facts, flat, nodes, entries))
    offers = group.gather(lambda: _offer(flat, nodes, entries, facts() if group.size > 1 else {}))
    other = next((rank for rank, offer in enumerate(offers) if offer.shared != offers[0].shared), 0)
    if other:
        told = group.gather(lambda: facts() if group.rank in (0, other) else {})
        difference = _difference(told[0], told[other], other)
        raise Error(f"Cannot save to {location}: the ranks disagree about {difference}. {_MARK_IT}")
    joined, holders = _joined_entries(location, entries, offers)
    return Agreed(_joined_notes(flat.notes, nodes, offers), joined, holders)


def _facts(flat: Flat, nodes: dict[paths.Path, Any], entries: dict[str, Entry]) -> dict[Any, str]:
    """Describe all that the ranks must share. The order of a dict's keys is not part of it."""
    facts: dict[Any, str] = {}
    for path, node in nodes.items():
        # Not `paths.as_code`, whose shortening would let one entry hide another.
        facts[0, "state" + "".join(f"[{key!r}]" for key in path)] = trees.described(node)
    for name, entry in entries.items():
        if name in flat.slices:
            facts[1, repr(name)] = f"a Slice of {entry}"
        elif name not in flat.own:
            digests = "".join(piece.digest for piece in entry.pieces).encode()
            facts[1, repr(name)] = str(entry)
            facts[2, repr(name)] = f"values with the digest {xxhash.xxh3_64_hexdigest(digests)}"
    for alias, name in flat.notes.get("aliases", {}).items():
        if name not in flat.own:
            facts[1, repr(alias)] = f"tied to {name!r}"
    return facts


def _offer(
    flat: Flat, nodes: dict[paths.Path, Any], entries: dict[str, Entry], facts: dict[Any, str]
) -> _Offer:
    return _Offer(
        xxhash.xxh3_128_hexdigest(ascii(sorted(facts.items())).encode()),
        {name: entries[name] for name in (*flat.own, *flat.slices)},
        {path: node[1] for path, node in nodes.items() if trees.is_per_rank(node)},
        {alias: name for alias, name in flat.notes.get("aliases", {}).items() if name in flat.own},
        flat.notes.get("random"),
    )


def _difference(first: dict[Any, str], second: dict[Any, str], rank: int) -> str:
    differing = (key for key in first.keys() | second.keys() if first.get(key) != second.get(key))
    # A state without a tree has no nodes, which says less than the blobs do.
    are_alike = bool(first.get((0, "state"))) == bool(second.get((0, "state")))
    key = min(differing, key=lambda key: (key[0] == 0 and not are_alike, key))
    ours, theirs = (facts.get(key, "nothing") for facts in (first, second))
    return f"{key[1]:.400}: rank 0 has {ours:.80}, and rank {rank} has {theirs:.80}"


def _joined_entries(
    location: str, entries: dict[str, Entry], offers: Sequence[_Offer]
) -> tuple[dict[str, Entry], Holders]:
    def refusal(name: str, cause: str) -> Error:
        return Error(f"Cannot save {name!r} to {location}: {cause}. Check each rank's Slice.")

    holders: Holders = {}
    kinds: dict[str, Entry] = {}
    found: dict[str, dict[Box, Piece]] = {}
    for rank, offer in enumerate(offers):
        for name, entry in offer.entries.items():
            kinds[name], pieces = entry, found.setdefault(name, {})
            for piece in entry.pieces:
                ranks = holders.setdefault((name, piece.box), [])
                if pieces.setdefault(piece.box, piece) != piece:
                    cause = f"ranks {ranks[0]} and {rank} have different values in {piece.box}"
                    raise refusal(name, cause)
                ranks.append(rank)
    joined = dict(entries)
    for name, pieces in found.items():
        boxes = [box for box in pieces if box.size or box.shape == kinds[name].shape]
        if fault := tiling_fault(boxes, kinds[name].shape or ()):
            raise refusal(name, f"the ranks' slices do not make up {kinds[name]}: {fault}")
        joined[name] = kinds[name]._replace(pieces=[pieces[box] for box in boxes])
    return joined, holders


def _joined_notes(
    notes: dict[str, Any], nodes: dict[paths.Path, Any], offers: Sequence[_Offer]
) -> dict[str, Any]:
    for path in offers[0].nodes:
        nodes[path][1:] = [offer.nodes[path] for offer in offers]
    notes = notes | {"ranks": len(offers)}
    for offer in offers:
        if offer.aliases:
            notes["aliases"] = notes.get("aliases", {}) | offer.aliases
    if any(offer.random != offers[0].random for offer in offers):
        del notes["random"]
        notes["random_by_rank"] = [offer.random for offer in offers]
    return notes
