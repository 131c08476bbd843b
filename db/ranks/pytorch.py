"""The ranks of torch.distributed, over gloo connections that the training knows nothing of."""

import contextlib
import datetime
import os
import struct
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist

from blobnet.base.errors import Error
from blobnet.db.ranks.groups import ALONE, BrokenGroupError, Group, RankGoneError
from blobnet.db.ranks.hub import LONGEST_WAIT, HubGroup, comes_true

# The receiver must know a message's size, so each starts with this: its length, and what fits.
_HEAD = struct.Struct("<Q1016s")
_IN_HEAD = _HEAD.size - 8

_groups: weakref.WeakKeyDictionary[Any, HubGroup] = weakref.WeakKeyDictionary()


def world() -> HubGroup | None:
    is_running = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
    return _hub(dist.group.WORLD) if is_running else None


def group_of(ranks: Any) -> Group | None:
    """Give the group of a `ProcessGroup`, and None for anything else."""
    if not dist.is_available():
        return None
    if isinstance(ranks, int) and ranks == dist.GroupMember.NON_GROUP_MEMBER:
        raise Error("This rank is not in the group. Only the ranks of a group may make its calls.")
    if not isinstance(ranks, dist.ProcessGroup):
        return None
    return _hub(ranks) if ranks.size() > 1 else ALONE


def _hub(ranks: Any) -> HubGroup:
    if ranks not in _groups:
        store = dist.PrefixStore("blobnet", ranks.get_group_store())
        _groups[ranks] = HubGroup(_Gloo(store, ranks.rank(), ranks.size()))
    return _groups[ranks]


class _Introductions:
    """Gives the ranks a token under which the store is empty.

    A store outlives torchrun's restarts with all its keys, and hosts may count those differently.
    So each rank asks under a random name, and rank 0 answers all who have ever asked.
    """

    def __init__(self, store: Any) -> None:
        self._store, self._token = store, os.urandom(8).hex()
        self._answered: set[str] = set()

    def ask(self) -> str:
        self._store.append("asking", f"{self._token} ")
        token: str = self._store.get(f"answer/{self._token}").decode()
        self._store.add(f"heard/{token}", 1)
        return token

    def answer(self, others: int, patience: float) -> str | None:
        if not comes_true(lambda: self._listeners() > 0, patience):
            return None
        if not comes_true(lambda: self._listeners() == others, self._store.timeout.total_seconds()):
            raise RuntimeError(f"only {self._listeners()} of {others} have come")
        return self._token

    def _listeners(self) -> int:
        asking = self._store.get("asking").decode().split() if self._store.check(["asking"]) else ()
        for name in set(asking) - self._answered:
            self._store.set(f"answer/{name}", self._token)
            self._answered.add(name)
        return int(self._store.add(f"heard/{self._token}", 0))


class _Gloo:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self._store, self._introductions = store, _Introductions(store)
        self._connections: Any = None
        # The best that can be had without a word to the others.
        attempt = f"{size}/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        self._board = dist.PrefixStore(attempt, store)

    def connect(self, patience: float) -> bool:
        """Not by `new_group`, which ranks outside the group would have to call as well."""
        if self._connections is not None:
            return True
        try:
            meeting, timeout = self._introductions, self._store.timeout
            if token := meeting.ask() if self.rank else meeting.answer(self.size - 1, patience):
                self._board = dist.PrefixStore(token, self._store)
                self._connections = dist.ProcessGroupGloo(
                    self._board, self.rank, self.size, timeout
                )
        except RuntimeError as error:
            raise BrokenGroupError(
                f"Rank {self.rank} could not connect to the others: {error}. Every rank must make "
                "the same calls, and GLOO_SOCKET_IFNAME must name an interface that they share."
            ) from error
        return token is not None

    def send(self, rank: int, channel: int, data: bytes) -> None:
        for part in filter(None, (_HEAD.pack(len(data), data), data[_IN_HEAD:])):
            self._move(self._connections.send, bytearray(part), rank, channel)

    def receive(self, rank: int, channel: int) -> bytes:
        self._move(self._connections.recv, head := bytearray(_HEAD.size), rank, channel)
        size, start = _HEAD.unpack(head)
        if rest := bytearray(max(0, size - _IN_HEAD)):
            self._move(self._connections.recv, rest, rank, channel)
        return bytes(start[:size] + rest)

    def _move(self, start: Any, data: bytearray, rank: int, channel: int) -> None:
        began = time.monotonic()
        try:
            work = start([torch.frombuffer(data, dtype=torch.uint8)], rank, channel)
            work.wait(datetime.timedelta(seconds=LONGEST_WAIT))
        except RuntimeError as error:
            raise RankGoneError(rank, time.monotonic() - began >= LONGEST_WAIT) from error

    def post(self, key: str, value: str) -> str:
        with _reaching_the_store():
            return str(self._board.compare_set(key, "", value).decode())

    def read(self, key: str) -> str | None:
        with _reaching_the_store():
            return self._board.get(key).decode() if self._board.check([key]) else None

    def collectives(self) -> Mapping[str, int]:
        # torch has no public list of its groups. Its own debugging tools read these two.
        counts = {}
        for ranks in list(dist.distributed_c10d._world.pg_map):
            # gloo counts messages between two ranks too, so among more the counts drift apart.
            if ranks.size() == 2 or ranks.name() == "nccl":
                with contextlib.suppress(RuntimeError):  # Not every back end counts.
                    counts[ranks.group_name] = ranks._get_sequence_number_for_group()
        return counts


@contextlib.contextmanager
def _reaching_the_store() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BrokenGroupError(
            f"The job's store is gone, as when rank 0 or its launcher has exited: {error}"
        ) from error
