"""The ranks of torch.distributed, over gloo connections that the training knows nothing of."""

import collections
import contextlib
import datetime
import functools
import struct
import time
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from blobnet.db.errors import Error
from blobnet.db.ranks.groups import ALONE, BrokenGroupError, Group, RankGoneError
from blobnet.db.ranks.hub import LONGEST_WAIT, HubGroup

# The receiver must know a message's size, so each starts with this: its length, and what fits.
_HEAD = struct.Struct("<Q1016s")
_IN_HEAD = _HEAD.size - 8

_groups: weakref.WeakKeyDictionary[Any, HubGroup] = weakref.WeakKeyDictionary()
# A job that is destroyed and initialized again has the same store, with the old keys in it.
_namesakes: collections.Counter[str] = collections.Counter()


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
        _namesakes[name := ranks.group_name] += 1
        store = dist.PrefixStore(f"blobnet/{_namesakes[name]}", ranks.get_group_store())
        _groups[ranks] = HubGroup(_Gloo(store, ranks.rank(), ranks.size()))
    return _groups[ranks]


class _Gloo:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self.rank, self.size = store, rank, size

    @functools.cached_property
    def _connections(self) -> Any:
        """Not from `new_group`, which ranks outside the group would have to call as well."""
        try:
            return dist.ProcessGroupGloo(self._store, self.rank, self.size, self._store.timeout)
        except RuntimeError as error:
            raise BrokenGroupError(
                f"Rank {self.rank} could not connect to the others: {error}. Every rank must make "
                "the same calls, and GLOO_SOCKET_IFNAME must name an interface that they share."
            ) from error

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
            return str(self._store.compare_set(key, "", value).decode())

    def is_posted(self, key: str) -> bool:
        with _reaching_the_store():
            return bool(self._store.check([key]))


@contextlib.contextmanager
def _reaching_the_store() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BrokenGroupError(
            f"The job's store is gone, as when rank 0 or its launcher has exited: {error}"
        ) from error
