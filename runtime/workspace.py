"""The workspace: blobs by name, and the place where nets run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from blobnet.db import dtypes
from blobnet.db.errors import Error, MissingBlobError, did_you_mean, listed
from blobnet.runtime.blob import Blob, Empty
from blobnet.runtime.building import dataflow, ports
from blobnet.runtime.cells import Cells
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.profiles import Profile, measure
from blobnet.runtime.net import Net, definition_of, revision_of
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.showing.displays import workspace_as_html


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
        self._parent = parent
        self.root: str = os.fspath(root or ("." if parent is None else parent.root))
        self._cells: Cells = Cells(None if parent is None else parent._cells, seed)
        self._bound: MutableMapping[Net, tuple[bytes, BoundNet]] = weakref.WeakKeyDictionary()
        self._aside: MutableMapping[Net, tuple[object, Workspace]] = weakref.WeakKeyDictionary()
        if blobs is not None:
            self.update(blobs)

    @property
    def parent(self) -> Workspace | None:
        return self._parent

    def run(self, net: Net | NetDef, iterations: int = 1) -> None:
        """Run a net. A `Net` is bound at its first run here, and again only after it changes."""
        self._bind(net).run(iterations)

    def evaluate(self, net: Net, /, **inputs: Any) -> dict[str, Any]:
        """Run a net as a function of `inputs`, and give its external outputs by name.

        It reads all else from this workspace, but keeps its inputs and results apart, so it may run
        between the steps of a training. Inputs that the net declares are checked, and converted.
        """
        if not isinstance(net, Net):
            raise Error(f"A workspace evaluates a Net, not {type(net).__name__}.")
        proto, key = definition_of(net), (revision_of(net), frozenset(inputs))
        if not proto.external_output:
            raise Error(f"Net {proto.name!r} has no outputs. Name them with `AddExternalOutput`.")
        if declared := ports.declared_by(proto):
            inputs |= ports.conformed(declared, inputs)
        if (cached := self._aside.get(net)) is None or cached[0] != key:
            if (
                changed := set(dataflow.needed_by(proto))
                .difference(inputs)
                .intersection(dataflow.written(proto.op))
            ):
                raise Error(
                    f"Net {proto.name!r} changes {listed(sorted(changed))}, so it cannot be "
                    "evaluated. Build a net without an optimizer; or, to train, use `run`."
                )
            cached = self._aside[net] = key, Workspace(root=self.root)
            cached[1]._cells.streams = self._cells.streams
            for name in set(dataflow.needed_by(proto)).difference(inputs):
                cached[1]._cells.link(name, self._cells[name])
        aside = cached[1]
        aside.update(inputs)
        aside.run(net)
        return {name: aside[name] for name in proto.external_output}

    def profile(self, net: Net | NetDef, iterations: int = 1) -> Profile:
        """Run a net, timing each operator by itself.

        These runs count like any other. Run the net once before, or compiling is timed too.
        """
        return measure(self._bind(net), iterations)

    def _bind(self, net: Net | NetDef) -> BoundNet:
        if isinstance(net, NetDef):
            return BoundNet(net, self)
        if not isinstance(net, Net):
            raise Error(f"A workspace runs a Net or a NetDef, not {type(net).__name__}.")
        content = revision_of(net)
        cached = self._bound.get(net)
        if cached is not None:
            if cached[0] == content and (self._parent is None or not cached[1].has_moved()):
                return cached[1]
            self._bound.pop(net, None)
        # Threads that bind at once must get one bound net, in which they take turns.
        return self._bound.setdefault(net, (content, BoundNet(definition_of(net), self)))[1]

    def view(self, name: str) -> Any:
        """Give a blob's own value. A tensor follows later writes for as long as its shape stays."""
        blob = self._fetched(name)
        blob.is_viewed = True
        return blob.value

    def _fetched(self, name: str) -> Blob:
        blob = self._cells.find(name)
        if blob is None:
            hint = did_you_mean(str(name), self) or " Feed it, or run the net that makes it."
            raise MissingBlobError(f"The workspace has no blob {name!r}.{hint}")
        if blob.value is Empty.UNSET:
            raise Error(f"Blob {name!r} has never been set. Feed it, or run the net that makes it.")
        blob.is_fetched = True
        return blob

    def __getitem__(self, name: str) -> Any:
        value = self._fetched(name).value
        return value.copy() if isinstance(value, np.ndarray) else value

    def __setitem__(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise Error(f"A blob's name must be a string, not {name!r}.")
        try:
            self._cells[name].feed(value)
        except (TypeError, ValueError) as error:
            raise Error(f"Cannot feed blob {name!r}: {error}.") from error

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise MissingBlobError(f"The workspace has no blob {name!r} to delete.")
        self._cells.delete(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._cells.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        """Delete this workspace's own blobs. Those of its parent stay."""
        self._cells.clear()
        self._bound.clear()
        self._aside.clear()

    # A workspace is a place, not a value: two with equal blobs are still two.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds its nets anew, since launches hold the addresses of this one's arrays."""
        return vars(self) | {"_bound": None, "_aside": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, _bound=weakref.WeakKeyDictionary(), _aside=weakref.WeakKeyDictionary()
        )

    def __repr__(self) -> str:
        blobs = (f"{name!r}: {dtypes.describe(value)}" for name, value in self.snapshot().items())
        return f"Workspace({{{', '.join(blobs)}}})"

    def _repr_html_(self) -> str:
        return workspace_as_html(self.snapshot())

    # The BlobStore protocol, through which storage sees a workspace.

    # It refuses no blob, so its arrays may be filled where they are.
    _takes_all_blobs = True

    def snapshot(self) -> dict[str, object]:
        """Give every blob that has a value, without copying."""
        values = ((name, self._cells[name].value) for name in self)
        return {name: value for name, value in values if value is not Empty.UNSET}

    def restore(self, blobs: Mapping[str, object]) -> None:
        """Take over these values, which the caller gives up. Most need no copy."""
        cells = {name: self._cells[name] for name in blobs}
        # A db gives tied tensors as one array, but blobs never share memory.
        taken = {id(cell.value) for cell in cells.values() if cell.is_viewed}
        values = dict(blobs)
        for name, value in blobs.items():
            if isinstance(value, np.ndarray):
                # Kernels need arrays that are contiguous, writable and native.
                if (key := id(value)) in taken or not (value.flags.carray and value.dtype.isnative):
                    values[name] = value.astype(value.dtype.newbyteorder("="), order="C")
                taken.add(key)
        for name, cell in cells.items():
            cell.take_over(values[name])

    def random_state(self) -> dict[str, Any]:
        """Give the position of each random stream, as JSON data."""
        return self._cells.streams.state()

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        """Put the random streams back where `random_state` found them."""
        self._cells.streams.restore(state)
