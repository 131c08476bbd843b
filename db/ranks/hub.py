"""A group whose ranks speak only to rank 0, over an engine's messages from one rank to another."""

import contextlib
import itertools
import pickle
import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from blobnet.db import interrupts
from blobnet.db.errors import Error
from blobnet.db.ranks.groups import LEAVING, BrokenGroupError, Group, RankGoneError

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

    def send(self, rank: int, channel: int, data: bytes) -> None: ...

    def receive(self, rank: int, channel: int) -> bytes: ...

    def post(self, key: str, value: str) -> str:
        """Set a key unless it is set, and give the value that it then has."""

    def is_posted(self, key: str) -> bool: ...


class HubGroup(Group):
    def __init__(self, engine: Engine, channel: int = 0) -> None:
        super().__init__()
        self.engine, self.rank, self.size = engine, engine.rank, engine.size
        self._channel, self._twins = channel, itertools.count(1)

    def twin(self) -> Group | None:
        return None if self._left else HubGroup(self.engine, next(self._twins))

    def call_roll(self, doing: str) -> None:
        key, start = f"came/{self._exchanges}", time.monotonic()
        if self.rank:
            self.engine.post(key, "here")
        while not (self.rank or self._left or self.engine.is_posted(key)):
            if (waited := time.monotonic() - start) > _PATIENCE:
                raise Error(
                    f"Rank 0 is {doing}, but no other of the {self.size} ranks has joined it in "
                    f"{_PATIENCE:.0f} s. Make the call on every rank, after a barrier if they may "
                    "be that late. Rank 0 alone can load anything with blobnet.load, and can save "
                    "a state that has no distributed tensors, without db_type='shards'."
                )
            time.sleep(min(waited / 20, _LONGEST_NAP))

    def _allgather(self, report: Any) -> Sequence[Any]:
        data = _pickled(report)
        with self._in_step():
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
