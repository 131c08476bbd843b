"""Knows a blob with a made-up name by the part that it plays in the nets.

No one description outlasts every edit, so a blob gets several, the most telling first. Each is a
hash in which made-up names count for nothing.
"""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import xxhash

from blobnet._training.fingerprints import Fingerprint
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.names import MadeUpNames
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef


class Role(NamedTuple):
    """Two blobs can be the same only if `family` and `kind` are. An empty clue says nothing."""

    family: str
    kind: str
    clues: Sequence[str]


def roles_of(
    blobs: Mapping[str, Fingerprint], net: NetDef, init: NetDef, names: MadeUpNames
) -> dict[str, Role]:
    """Describe those of `blobs` whose names are made up, in the order in which `net` uses them."""
    families = {name: family for name in blobs if (family := names.family(name))}
    if not families:
        return {}
    used = {name for op in dataflow.walk([*init.op, *net.op]) for name in _blobs(op)}
    chosen = {name: names.given(name) for name in used}
    made = _Flow(init, chosen, {}, exact=True)
    exact = _Flow(net, chosen, made.values, exact=True)
    loose, loose_init = (_Flow(each, chosen, {}, exact=False) for each in (net, init))
    definitions = {
        name: made.values.get(name) or _hash(names.without_net(name), blobs[name].digest)
        for name in families
    }
    depths = _depths(net, blobs.keys() & dataflow.written(net.op))
    unused = [name for name in families if name not in exact.first_use]
    twins, met = collections.Counter(map(definitions.get, unused)), collections.Counter[str]()
    roles = {}
    for name in [*filter(families.__contains__, exact.first_use), *unused]:
        definition = definitions[name]
        if name in exact.first_use:
            *far, near = loose.clues(name)
            depth = _hash(depths[exact.first_use[name][0]], near)
            clues = [*exact.clues(name)[:-1], *far, depth, near, definition, "", ""]
        else:
            # Only `after_step` knows what it is for.
            met[definition] += 1
            place = loose_init.clues(name)[0] if name in made.values else names.without_net(name)
            clues = [""] * 9 + [_hash(definition, met[definition], twins[definition]), _hash(place)]
        roles[name] = Role(families[name], blobs[name].kind, clues)
    return roles


def pair(saved: Mapping[str, Role], live: Mapping[str, Role]) -> dict[str, str]:
    """Give the live blob of each saved one that some clue singles out on both sides."""
    pairs: dict[str, str] = {}
    for clue in range(min((len(x.clues) for x in (*saved.values(), *live.values())), default=0)):
        theirs = _singled_out(saved, clue, set(pairs))
        ours = _singled_out(live, clue, set(pairs.values()))
        pairs.update((name, ours[key]) for key, name in theirs.items() if key in ours)
    return pairs


def _singled_out(roles: Mapping[str, Role], clue: int, taken: set[str]) -> dict[object, str]:
    found = collections.defaultdict(list)
    for name, role in roles.items():
        if name not in taken and role.clues[clue]:
            found[role.family, role.kind, role.clues[clue]].append(name)
    return {key: names[0] for key, names in found.items() if len(names) == 1}


class _Flow:
    """Hashes what flows into and out of each operator; if `exact`, with the arguments.

    Attributes:
        values: For each blob that the net writes, how its last value is computed.
        first_use: For each blob, its first operator's position, and its own among that one's blobs.
    """

    def __init__(
        self, net: NetDef, chosen: Mapping[str, str], inputs: Mapping[str, str], *, exact: bool
    ) -> None:
        ops = list(dataflow.walk(net.op))
        self.values: dict[str, str] = {}
        self.first_use: dict[str, tuple[int, int]] = {}
        self._own, self._before, layout = [], [], []
        for position, op in enumerate(ops):
            blobs = _blobs(op)
            for slot, name in enumerate(blobs):
                self.first_use.setdefault(name, (position, slot))
            own = _hash(op.type, [chosen[name] for name in blobs], exact and _arguments(op))
            sources = [self.values.get(name) or inputs.get(name) for name in op.input]
            self._own.append(_hash(own, [inputs.get(name) for name in op.input]))
            self._before.append(_hash(own, sources))
            self.values.update((y, _hash(self._before[-1], n)) for n, y in enumerate(op.output))
            layout.append((self._own[-1], [self.first_use[name] for name in blobs]))
        self._layout = _hash(layout)
        self._after = self._downstream(ops)

    def _downstream(self, ops: Sequence[OperatorDef]) -> list[str]:
        """It ends at the backward pass, through which every operator leads to every update."""
        readers: dict[str, list[tuple[str, int]]] = collections.defaultdict(list)
        hashes = []
        for op, own in zip(reversed(ops), reversed(self._own), strict=True):
            hashes.append(_hash(own, [sorted(readers.pop(name, ())) for name in op.output]))
            for slot, name in enumerate(() if op.is_gradient_op else op.input):
                readers[name].append((hashes[-1], slot))
        return hashes[::-1]

    def clues(self, name: str) -> list[str]:
        """The whole net; what leads to the first use; what follows it; and that operator alone."""
        position, slot = self.first_use[name]
        parts = self._before[position], self._after[position], self._own[position]
        return [_hash(self._layout, position, slot), *(_hash(part, slot) for part in parts)]


def _depths(net: NetDef, state: Collection[str]) -> list[int]:
    """For each operator, count those that read `state` on the longest way to it: its layer."""
    reached: dict[str, int] = {}
    depths = []
    for op in dataflow.walk(net.op):
        before = max((reached.get(name, 0) for name in op.input), default=0)
        depths.append(before + any(name in state for name in op.input))
        reached.update(dict.fromkeys(op.output, depths[-1]))
    return depths


def _blobs(op: OperatorDef) -> list[str]:
    return [*op.input, *op.output]


def _arguments(op: OperatorDef) -> Iterable[int]:
    """Nested nets hold made-up names, and a Python operator's token is new in every process."""
    plain = (x for x in op.arg if not (x.HasField("n") or x.nets or x.name == "token"))
    return sorted(xxhash.xxh3_64_intdigest(argument.SerializeToString()) for argument in plain)


def _hash(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())[:10]
