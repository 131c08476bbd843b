"""A model's net, bound to blobs of its own. Calls that overlap each take another."""

import collections
import contextlib
import copy
import threading
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import xxhash

from blobnet._models import Model
from blobnet._serving.interface import Feeds
from blobnet.base.errors import Error
from blobnet.runtime.blob import Arena
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.memory import plan_arenas
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.types import Shape
from blobnet.runtime.workspace import Workspace

# Input shapes that keep coming back get a session of their own, up to this many. All others take
# turns in one, whose buffers and whose plans for the values that keep their shapes serve them all.
_SHAPES_KEPT = 4


class Session:
    """`arenas` has the blobs that share memory, whose values are gone by the end of a run."""

    def __init__(self, net: NetDef, parameters: Workspace, arenas: Mapping[str, Arena]) -> None:
        self.arenas = arenas
        self.lock = threading.RLock()
        self.feeds = Feeds()
        self.workspace = Workspace()
        self._net = net
        self._bound: BoundNet | None = None
        self._written = set(dataflow.written(net.op))
        self._overwritten: dict[str, object] = {}
        for name in parameters:
            if name in self._written:
                self.workspace[name] = parameters.view(name)
            else:
                cells_of(self.workspace).link(name, cells_of(parameters)[name])
        for name, arena in arenas.items():
            cells_of(self.workspace)[name].arena = arena

    def feed(self, feeds: Feeds) -> None:
        self.workspace.update(feeds.blobs)
        self.feeds = feeds
        if self.arenas:
            self._overwritten = {
                n: copy.copy(x) for n, x in feeds.blobs.items() if n in self._written
            }

    def inputs(self) -> dict[str, object]:
        """Give what was fed, though the caller or the net may have changed those arrays since."""
        return {name: self.workspace.view(name) for name in self.feeds.blobs} | self._overwritten

    def rebind(self) -> None:
        self._bound = None

    def bound(self) -> BoundNet:
        self._bound = self._bound or BoundNet(self._net, self.workspace)
        return self._bound

    def run_checking_inputs(self) -> None:
        """Run the net, and refuse any operator that changes a blob which it should only read."""
        for position, op in enumerate(self._net.op):
            before = self._digests(set(op.input) - set(dataflow.written([op])))
            self.bound().run_range(position, position + 1)
            if changed := [n for n, digest in self._digests(before).items() if digest != before[n]]:
                raise Error(f"Operator {position}, {op.type}, changed its input {changed[0]!r}.")

    def _digests(self, names: Iterable[str]) -> dict[str, int]:
        values = {name: cells_of(self.workspace)[name].value for name in names}
        return {
            name: xxhash.xxh3_64_intdigest(value.reshape(-1).view(np.uint8).data)
            for name, value in values.items()
            if isinstance(value, np.ndarray) and value.dtype != object
        }


class Sessions:
    """A net that updates its own parameters has only one, so that each call sees the last one's."""

    def __init__(self, model: Model, *, reuse: bool) -> None:
        self.net = model.net
        self._outputs = model.results
        self._shares_memory = reuse and model.is_optimized
        self._parameters = Workspace()
        self._parameters.restore(model.parameters)
        self._reuse = reuse
        self._lock = threading.Lock()
        # The shapes that were used last come last.
        self._idle: dict[tuple[Shape, ...], list[Session]] = {}
        self._recent: collections.deque[tuple[Shape, ...]] = collections.deque(
            maxlen=2 * _SHAPES_KEPT
        )
        carried = set(dataflow.read_before_written(self.net.op, wary=True))
        self._state = carried.intersection(dataflow.written(self.net.op), model.parameters)
        self._only = Session(self.net, self._parameters, {}) if self._state else None

    def make(self, *, shares_memory: bool = False) -> Session:
        if self._only is not None:
            return self._only
        arenas = plan_arenas(self.net, self._outputs) if shares_memory else {}
        return Session(self.net, self._parameters, arenas)

    @contextlib.contextmanager
    def borrow(self, shapes: tuple[Shape, ...]) -> Iterator[Session]:
        with self._lock:
            session = self._idle_for(shapes)
        session = session or self.make(shares_memory=self._shares_memory)
        with session.lock:
            yield session
        with self._lock:
            if self._reuse:
                self._idle[shapes] = [*self._idle.pop(shapes, []), session]
            if len(self._idle) > _SHAPES_KEPT:
                del self._idle[next(iter(self._idle))]

    def _idle_for(self, shapes: tuple[Shape, ...]) -> Session | None:
        has_come_back = shapes in self._recent
        self._recent.append(shapes)
        if shapes not in self._idle:
            if not self._idle or (has_come_back and len(self._idle) < _SHAPES_KEPT):
                return None
            # That of shapes which came only once, or else the one that has waited longest.
            shapes = min(self._idle, key=lambda idle: self._recent.count(idle) > 1)
        session = self._idle[shapes].pop()
        if not self._idle[shapes]:
            del self._idle[shapes]
        return session

    def forget(self) -> None:
        with self._lock:
            self._idle.clear()
        if self._only is not None:
            self._only.rebind()

    def rewind(self) -> None:
        """Put the parameters that the net updates back as they were loaded."""
        if self._only is not None:
            self._only.workspace.update({name: self._parameters.view(name) for name in self._state})
