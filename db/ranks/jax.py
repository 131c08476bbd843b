"""The processes of jax.distributed, over its coordinator. No device ever waits for a save."""

import atexit
import collections
import contextlib
import functools
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax

# JAX has no public way to its coordinator. Orbax takes this one too.
from jax._src.distributed import global_state

from blobnet.db.ranks import exits
from blobnet.db.ranks.groups import BrokenGroupError, RankGoneError
from blobnet.db.ranks.hub import LONGEST_WAIT, HubGroup

# How often a process that waits for another asks whether that has exited.
_MILLISECONDS_A_TRY = 500


def world() -> HubGroup | None:
    is_running = global_state.client is not None and global_state.num_processes > 1
    return _hub(global_state.client) if is_running else None


@functools.lru_cache(1)
def _hub(client: Any) -> HubGroup:
    return HubGroup(_Coordinator(client))


class _Coordinator:
    """A message is a key that its receiver deletes."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.rank, self.size = global_state.process_id, global_state.num_processes
        self._counts: collections.Counter[str] = collections.Counter()
        # This runs before JAX's own handler, which waits for the others to exit too.
        atexit.register(self._give_notice)

    def _give_notice(self) -> None:
        if global_state.client is self._client and not exits.is_forked():
            self.post(f"exited/{self.rank}", "gone")

    def _next_key(self, sender: int, receiver: int, channel: int) -> str:
        self._counts[route := f"blobnet/{channel}/{sender}/{receiver}"] += 1
        return f"{route}/{self._counts[route]}"

    def connect(self, patience: float) -> bool:
        return True

    def send(self, rank: int, channel: int, data: bytes) -> None:
        with _reaching_the_coordinator():
            self._client.key_value_set_bytes(self._next_key(self.rank, rank, channel), data)

    def receive(self, rank: int, channel: int) -> bytes:
        key, began, has_exited = self._next_key(rank, self.rank, channel), time.monotonic(), False
        while time.monotonic() - began < LONGEST_WAIT:
            with _reaching_the_coordinator(expecting="DEADLINE_EXCEEDED"):
                data: bytes = self._client.blocking_key_value_get_bytes(key, _MILLISECONDS_A_TRY)
                self._client.key_value_delete(key)
                return data
            # Only after one more try, since it may have sent the message just before it exited.
            if has_exited:
                break
            has_exited = self.read(f"exited/{rank}") is not None
        raise RankGoneError(rank, is_silent=not has_exited)

    def post(self, key: str, value: str) -> str:
        with _reaching_the_coordinator(expecting="ALREADY_EXISTS"):
            self._client.key_value_set(f"blobnet/{key}", value)
            return value
        with _reaching_the_coordinator():
            return str(self._client.key_value_try_get(f"blobnet/{key}"))

    def read(self, key: str) -> str | None:
        with _reaching_the_coordinator(expecting="NOT_FOUND"):
            return str(self._client.key_value_try_get(f"blobnet/{key}"))
        return None

    def collectives(self) -> Mapping[str, int]:
        return {}


@contextlib.contextmanager
def _reaching_the_coordinator(expecting: str | None = None) -> Iterator[None]:
    """The status that the block is `expecting` only ends it."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if expecting is None or not str(error).startswith(expecting):
            raise BrokenGroupError(
                f"JAX's coordinator is gone, as when process 0 has exited: {error}. "
                "Call jax.distributed.shutdown last, after each Checkpointer is closed."
            ) from error
