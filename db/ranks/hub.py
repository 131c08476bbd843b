"""A group whose ranks speak only to rank 0, over an engine's messages from one rank to another."""

import contextlib
import itertools
import json
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from blobnet.base import interrupts
from blobnet.base.errors import Error
from blobnet.db.ranks import watchdog
from blobnet.db.ranks.groups import GONE_ON, LEAVING, BrokenGroupError, Group, RankGoneError

# In seconds: how long rank 0 waits for a first other rank to make a call, and its longest nap.
_PATIENCE, _LONGEST_NAP = 30.0, 0.02
# How long a rank that is alive may keep the others waiting. It may be writing to a slow disk.
LONGEST_WAIT = 3600.0


class Engine(Protocol):
    """The messages of one job, and its board of keys and values. Both raise `BrokenGroupError`.

    Each channel keeps its messages in order, and may be used by a thread of its own.
    """

    rank: int
    size: int

    def connect(self, patience: float) -> bool:
        """Be ready for messages; or on rank 0, give false if no other came in so many seconds."""

    def send(self, rank: int, channel: int, data: bytes) -> None: ...

    def receive(self, rank: int, channel: int) -> bytes: ...

    def post(self, key: str, value: str) -> str:
        """Set a key unless it is set, and give the value that it then has."""

    def read(self, key: str) -> str | None: ...

    def collectives(self) -> Mapping[str, int]:
        """Count the training's own collectives that this rank has begun, by group, if it can."""


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > seconds:
            return False
        time.sleep(min(waited / 20, _LONGEST_NAP))
    return True


class HubGroup(Group):
    def __init__(self, engine: Engine, channel: int = 0) -> None:
        super().__init__()
        self.engine, self.rank, self.size = engine, engine.rank, engine.size
        self._channel, self._twins = channel, itertools.count(1)
        # Held during an exchange, which the lookout's thread may make too.
        self._speaking = threading.RLock()
        self._last_seen: object = None

    def twin(self) -> Group | None:
        return None if self._left else HubGroup(self.engine, next(self._twins))

    def call_roll(self, doing: str) -> None:
        if not (self._left or self._is_joined()):
            raise Error(
                f"Rank 0 is {doing}, but no other of the {self.size} ranks has joined it in "
                f"{_PATIENCE:.0f} s. Make the call on every rank, after a barrier if they may "
                "be that late. Rank 0 alone can load anything with blobnet.load, and can save "
                "a state that has no distributed tensors, without db_type='shards'."
            )

    def _is_joined(self) -> bool:
        if not self.engine.connect(_PATIENCE):
            return False
        key = f"came/{self._exchanges}"
        if self.rank:
            return bool(self.engine.post(key, "here"))
        return comes_true(lambda: self.engine.read(key), _PATIENCE)

    def look_around(self) -> None:
        """Undo a deadlock: some ranks wait in a call, and this one for them in a later collective.

        Those that wait post their counts of collectives. A rank with a higher count has gone past
        the call, and answers for itself, as do all that see it do so.
        """
        counts, exchanges = self.engine.collectives(), self._exchanges
        before, self._last_seen = self._last_seen, (exchanges, counts)
        if before != self._last_seen or self._left or not counts:
            return
        if not self._speaking.acquire(blocking=False):
            self.engine.post(f"waiting/{exchanges}", json.dumps(counts))
            return
        try:
            turn = self._exchanges + 1
            theirs = json.loads(self.engine.read(f"waiting/{turn}") or "{}")
            is_past = any(counts.get(name, 0) > count for name, count in theirs.items())
            if is_past or (theirs and self.engine.read(f"missed/{turn}")):
                self.engine.post(f"missed/{turn}", "by some")
                self._exchange(GONE_ON)
        finally:
            self._speaking.release()

    def _exchange(self, report: Any) -> Sequence[Any]:
        with self._speaking:
            if not (self._exchanges or self._channel):
                watchdog.watch(self)
            return super()._exchange(report)

    def _allgather(self, report: Any) -> Sequence[Any]:
        data = _pickled(report)
        with self._in_step():
            if not self.engine.connect(LONGEST_WAIT):
                raise RankGoneError(1, is_silent=True)
            if self.rank:
                self.engine.send(0, self._channel, data)
                parts = pickle.loads(self.engine.receive(0, self._channel))
            else:
                # Most reports are alike, and pickle writes an object only once.
                distinct: dict[bytes, bytes] = {}
                heard = (part or _pickled(LEAVING) for part in self._hear_all())
                parts = [distinct.setdefault(part, part) for part in (data, *heard)]
                self._tell_all([_pickled(parts)] * self.size)
        return list(map(pickle.loads, parts))

    def _collect(self, offer: Any) -> Sequence[Any]:
        with self._in_step():
            if self.rank:
                self.engine.send(0, self._channel, _pickled(offer))
                return ()
            parts = self._hear_all()
        if None in parts:
            raise RankGoneError(1 + parts.index(None))
        return [offer, *map(pickle.loads, filter(None, parts))]

    def _deal(self, answers: Sequence[Any]) -> Any:
        with self._in_step():
            if self.rank:
                return pickle.loads(self.engine.receive(0, self._channel))
            self._tell_all(list(map(_pickled, answers)))
        return answers[0]

    def _hear_all(self) -> list[bytes | None]:
        """Give a message from each other rank, or None for one that is gone."""
        parts: list[bytes | None] = []
        for rank in range(1, self.size):
            try:
                parts.append(self.engine.receive(rank, self._channel))
            except RankGoneError:
                parts.append(None)
        return parts

    def _tell_all(self, parts: Sequence[bytes]) -> None:
        for rank in range(1, self.size):
            # The next exchange finds that it is gone, and then tells all.
            with contextlib.suppress(RankGoneError):
                self.engine.send(rank, self._channel, parts[rank])

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """After half an exchange, this rank would take one message for another."""
        with interrupts.deferred():
            try:
                yield
            except BaseException as error:
                is_told = isinstance(error, BrokenGroupError)
                self._left = str(error) if is_told else f"{error!r} has parted the ranks."
                raise


def _pickled(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
