"""The workspace: blobs by name, and the place where nets run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import xxhash

from blobnet.db import dtypes
from blobnet.db.errors import Error, MissingBlobError, did_you_mean
from blobnet.runtime.blob import Blob, Empty
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.profiles import Profile
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.streams import Streams


class Workspace(MutableMapping[str, Any]):
    """Blobs by name. `ws[name]` and `ws[name] = value` both copy; `ws.view(name)` does not.

    Args:
        blobs: Values to start with.
        parent: A workspace whose blobs this one reads and writes through to; only new names are
            local. It also lends its root folder and its random streams.
        root: The folder in which Load, Save and Checkpoint resolve their paths.
        seed: Seeds the stream that operators without a `random_seed` draw from.
    """

    def __init__(
        self,
        blobs: Mapping[str, Any] | None = None,
        parent: Workspace | None = None,
        *,
        root: str | os.PathLike[str] | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(parent, Workspace | None):
            raise Error(f"A workspace's parent must be a Workspace, not {type(parent).__name__}.")
        self.parent = parent
        self.root: str = os.fspath(root or ("." if parent is None else parent.root))
        self.streams: Streams = (
            parent.streams if parent is not None and seed is None else Streams(seed)
        )
        self._blobs: dict[str, Blob] = {}
        self._deletions = 0
        self._bound: MutableMapping[Net, tuple[bytes, BoundNet]] = weakref.WeakKeyDictionary()
        if blobs is not None:
            self.update(blobs)

    def run(self, net: Net | NetDef, iterations: int = 1) -> None:
        """Run a net. A `Net` is bound at its first run here, and again only after it changes."""
        self.bind(net).run(iterations)

    def profile(self, net: Net | NetDef, iterations: int = 1) -> Profile:
        """Run a net, timing each operator by itself.

        These runs count like any other. Run the net once before, or compiling is timed too.
        """
        return Profile(self.bind(net), net.Proto() if isinstance(net, Net) else net, iterations)

    def bind(self, net: Net | NetDef) -> BoundNet:
        if isinstance(net, NetDef):
            return BoundNet(net, self)
        if not isinstance(net, Net):
            raise Error(f"A workspace runs a Net or a NetDef, not {type(net).__name__}.")
        # Callers edit `Proto()` directly, so only its content tells whether the net has changed.
        content = xxhash.xxh3_128_digest(net.Proto().SerializeToString())
        cached = self._bound.get(net)
        if cached is not None:
            if cached[0] == content and (self.parent is None or not cached[1].has_moved()):
                return cached[1]
            self._bound.pop(net, None)
        # Threads that bind at once must get one bound net, in which they take turns.
        return self._bound.setdefault(net, (content, BoundNet(net.Proto(), self)))[1]

    def view(self, name: str) -> Any:
        """Give a blob's own value. A tensor follows later writes for as long as its shape stays."""
        blob = self._find(name)
        if blob is None:
            hint = did_you_mean(str(name), self) or " Feed it, or run the net that makes it."
            raise MissingBlobError(f"The workspace has no blob {name!r}.{hint}")
        if blob.value is Empty.UNSET:
            raise Error(f"Blob {name!r} has never been set. Feed it, or run the net that makes it.")
        return blob.value

    def blob(self, name: str) -> Blob:
        """Give the cell behind a name. A new cell is absent until it is written."""
        return self._find(name) or self._blobs.setdefault(str(name), Blob())

    def link(self, name: str, blob: Blob) -> None:
        """Make `name` stand here for a blob of another workspace."""
        self._blobs[str(name)] = blob

    def deletions(self) -> int:
        """How often blobs have been deleted, here and in the ancestors."""
        return self._deletions + (0 if self.parent is None else self.parent.deletions())

    def _find(self, name: str) -> Blob | None:
        blob = self._blobs.get(name)
        if blob is not None and blob.exists:
            return blob
        return None if self.parent is None else self.parent._find(name)

    def __getitem__(self, name: str) -> Any:
        value = self.view(name)
        return value.copy() if isinstance(value, np.ndarray) else value

    def __setitem__(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise Error(f"A blob's name must be a string, not {name!r}.")
        try:
            self.blob(name).feed(value)
        except (TypeError, ValueError) as error:
            raise Error(f"Cannot feed blob {name!r}: {error}.") from error

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise MissingBlobError(f"The workspace has no blob {name!r} to delete.")
        # The cell stays, since bound nets hold it and the name may be fed again.
        self.blob(name).value = Empty.ABSENT
        self._deletions += 1

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        local = [name for name, blob in list(self._blobs.items()) if blob.exists]
        return iter(local if self.parent is None else dict.fromkeys([*self.parent, *local]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        """Delete this workspace's own blobs. Those of its parent stay."""
        for blob in self._blobs.values():
            blob.value = Empty.ABSENT
        self._deletions += 1
        self._bound.clear()

    # A workspace is a place, not a value: two with equal blobs are still two.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds its nets anew, since launches hold the addresses of this one's arrays."""
        return vars(self) | {"_bound": weakref.WeakKeyDictionary()}

    def __repr__(self) -> str:
        blobs = (f"{name!r}: {dtypes.describe(value)}" for name, value in self.snapshot().items())
        return f"Workspace({{{', '.join(blobs)}}})"

    # The BlobStore protocol, through which storage sees a workspace.

    def snapshot(self) -> dict[str, object]:
        values = ((name, self.blob(name).value) for name in self)
        return {name: value for name, value in values if value is not Empty.UNSET}

    def restore(self, blobs: Mapping[str, object]) -> None:
        taken: set[int] = set()
        for name, value in blobs.items():
            # A db gives tied tensors as one array, but blobs never share memory.
            tied = isinstance(value, np.ndarray) and id(value) in taken
            self.blob(name).value = np.array(value) if tied else value
            taken.add(id(value))

    def random_state(self) -> dict[str, Any]:
        return self.streams.state()

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        self.streams.restore(state)
