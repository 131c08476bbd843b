"""Watches the nets that run during training: the net itself, those in it, and `after_step`'s."""

import collections
import contextlib
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence

import xxhash

from blobnet.base.errors import listed, warn
from blobnet.runtime.blob_map import BlobMap, cells_of
from blobnet.runtime.execution import executor
from blobnet.runtime.execution.context import own_stream
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.names import MadeUpNames
from blobnet.runtime.proto.net_pb2 import OperatorDef

_DRAW = re.compile("Dropout|.*Fill")


def counters(ops: Sequence[OperatorDef]) -> list[str]:
    """Without an input, Iter counts on from its own output."""
    return [op.output[0] for op in dataflow.walk(ops) if op.type == "Iter" and not op.input]


class Witness:
    """Learns which blobs nets only pass through, and hands each net its restored streams.

    Attributes:
        counters: By a counter's made-up name, the label of its operator.
    """

    def __init__(self, main: BoundNet, source: str) -> None:
        self._main, self._workspace, self._source = main, main.workspace, source
        self._streams = cells_of(main.workspace).streams
        self._streams.labels.clear()
        self._step = 0
        self._first_seen: weakref.WeakKeyDictionary[BoundNet, int] = weakref.WeakKeyDictionary()
        self._in_children: weakref.WeakSet[BoundNet] = weakref.WeakSet()
        self._passing: set[str] = set()
        self._lasting: set[str] = set()
        self.counters: dict[str, str] = {}
        # What was restored, and has not been claimed by an operator yet; with its label, if any.
        self._waiting_streams: dict[str, str] = {}
        self._waiting_counters: dict[str, str] = {}
        self._holders: dict[str, weakref.ref[BoundNet]] = {}
        self._replacements: weakref.WeakSet[BoundNet] = weakref.WeakSet()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        executor.watchers.append(self._see)
        try:
            yield
        finally:
            executor.watchers.remove(self._see)

    def is_passing(self, name: str) -> bool:
        """Whether a blob only takes a value from one operator to another, within one run."""
        is_inner = name in self._passing and name not in self._lasting
        return is_inner and not cells_of(self._workspace)[name].is_fetched

    def random_state(self) -> dict[str, object]:
        """A net that is bound anew for each run starts from its seeds, and so must on resuming."""
        holders = ((key, holder()) for key, holder in self._holders.items())
        left_out = {key for key, net in holders if net is None or net in self._replacements}
        return {key: x for key, x in self._streams.state().items() if key not in left_out}

    def restored_streams(self, keys: Sequence[str]) -> None:
        self._waiting_streams = {key: self._streams.labels.get(key, "") for key in keys}

    def restored_counters(self, labels: Mapping[str, str]) -> None:
        self.counters, self._waiting_counters = dict(labels), dict(labels)

    def _see(self, net: BoundNet) -> None:
        if net is self._main:
            self._step += 1
            if self._step > 1:
                return
        if net not in self._first_seen:
            self._first_seen[net] = self._step
            self._meet(net)
        elif self._first_seen[net] < self._step:
            self._replacements.discard(net)
            if net in self._in_children:
                self._in_children.discard(net)
                self._warn_of_own_state(net)

    def _meet(self, net: BoundNet) -> None:
        if cells_of(net.workspace).streams is self._streams:
            self._hand_over_streams(net)
        if net.workspace is self._workspace:
            self._hand_over_counters(net)
        if net is self._main or not _is_within(net.workspace, self._workspace):
            return
        ops = net.outlines
        self._passing.update(dataflow.written(ops))
        self._lasting.update(
            dataflow.read_before_written(ops), dataflow.written_and_not_read(ops), counters(ops)
        )
        if net.workspace is not self._workspace:
            self._in_children.add(net)

    def _warn_of_own_state(self, net: BoundNet) -> None:
        ops = net.outlines
        carried = set(dataflow.read_before_written(ops)).intersection(dataflow.written(ops))
        if own := sorted(
            name for name in {*carried, *counters(ops)} if name not in self._workspace
        ):
            warn(
                f"Net {net.name!r} updates {listed(own)} in a child workspace, which the "
                f"checkpoints of {self._source} do not hold. To resume exactly, make these blobs "
                "in the workspace that is trained."
            )

    def _labels(self, net: BoundNet, positions: Sequence[int]) -> Iterator[tuple[int, str]]:
        """Before its `#`, a label tells what an operator is; after it, which of those it is."""
        names = MadeUpNames([net.name])
        owner = "" if net is self._main else re.sub(r"_\d+", "", net.name)
        alike = collections.defaultdict(list)
        for position in positions:
            op, key = net.outlines[position], own_stream(net.ops[position].context)
            outputs = ",".join(map(names.given, op.output))
            alike[f"{owner}:{op.type}>{outputs}", _seed(key or "")].append(position)
        # Other nets may share a name, so their operators help to tell them apart.
        outline = "" if net is self._main else f" in {_outline(net, names)}"
        for (what, _), found in alike.items():
            for number, position in enumerate(found, 1):
                yield position, f"{what}#{number} of {len(found)}{outline}"

    def _hand_over_streams(self, net: BoundNet) -> None:
        keys = {
            position: key
            for position, bound in enumerate(net.ops)
            if "ctx" in bound.schema.signature.reserved and (key := own_stream(bound.context))
        }
        if not keys:
            return
        waiting = self._waiting_streams
        unknown = [position for position, key in keys.items() if waiting.pop(key, None) is None]
        if net is self._main:
            drawing = (n for n in unknown if _DRAW.fullmatch(net.outlines[n].type))
            self._hand_over_unlabelled([keys[position] for position in drawing])
        for position, label in self._labels(net, list(keys)):
            key = keys[position]
            if key in self._holders:
                self._replacements.add(net)
            elif position in unknown:
                same_seed = {x: theirs for x, theirs in waiting.items() if _seed(x) == _seed(key)}
                if old := self._claim(
                    same_seed, label, f"random stream of {_described(net, position)}"
                ):
                    del waiting[old]
                    self._streams.move(old, key)
            self._holders[key] = weakref.ref(net)
            self._streams.labels[key] = label

    def _hand_over_unlabelled(self, keys: Sequence[str]) -> None:
        """An older step's streams have only their seeds and their order to go by."""
        for seed in dict.fromkeys(map(_seed, keys)):
            waiting = self._waiting_streams.items()
            theirs = [key for key, label in waiting if not label and _seed(key) == seed]
            ours = [key for key in keys if _seed(key) == seed]
            if len(theirs) == len(ours):
                for old, new in zip(theirs, ours, strict=True):
                    del self._waiting_streams[old]
                    self._streams.move(old, new)
            elif theirs:
                self._warn_of_restart(f"random streams of the operators with seed {seed}")

    def _hand_over_counters(self, net: BoundNet) -> None:
        positions = [n for n, op in enumerate(net.outlines) if counters([op])]
        for position, label in self._labels(net, positions) if positions else ():
            name, waiting = net.outlines[position].output[0], self._waiting_counters
            if net is self._main or MadeUpNames([net.name]).given(name):
                continue
            is_new = waiting.pop(name, None) is None and name not in self._workspace
            if is_new and (
                old := self._claim(waiting, label, f"count of {_described(net, position)}")
            ):
                del waiting[old], self.counters[old]
                self._workspace[name] = self._workspace.pop(old)
            self.counters[name] = label

    def _claim(self, waiting: Mapping[str, str], label: str, what: str) -> str | None:
        """Give the one that has this label, and warn if only a guess could choose."""
        same = [key for key, theirs in waiting.items() if theirs == label]
        if len(same) == 1:
            return same[0]
        if any(
            theirs.rpartition("#")[0] == label.rpartition("#")[0] for theirs in waiting.values()
        ):
            self._warn_of_restart(what)
        return None

    def _warn_of_restart(self, what: str) -> None:
        warn(
            f"The newest checkpoint of {self._source} cannot tell the {what} from others, since "
            "the nets have been edited, so that starts afresh. Name such operators' outputs."
        )


def _outline(net: BoundNet, names: MadeUpNames) -> str:
    ops = [(op.type, *map(names.given, [*op.input, *op.output])) for op in net.outlines]
    return xxhash.xxh32_hexdigest(repr(ops).encode())


def _seed(key: str) -> str:
    return key.rpartition("-")[2]


def _described(net: BoundNet, position: int) -> str:
    return f"operator {position} of net {net.name!r}"


def _is_within(workspace: BlobMap | None, outer: BlobMap) -> bool:
    while workspace is not None and workspace is not outer:
        workspace = workspace.parent
    return workspace is outer
