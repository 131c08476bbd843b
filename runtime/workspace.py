"""The workspace: blobs by name, and the place where nets run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, MutableMapping
from typing import Any

from blobnet.base.errors import Error, listed
from blobnet.runtime import ports
from blobnet.runtime.blob_map import BlobMap
from blobnet.runtime.display.html import workspace_as_html
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.execution.profiles import Profile, measure
from blobnet.runtime.graph import dataflow
from blobnet.runtime.net import Net, definition_of, revision_of
from blobnet.runtime.proto.net_pb2 import NetDef


class Workspace(BlobMap):
    """A mutable mapping from names to values, called blobs, in which nets run.

    A blob is usually a NumPy array. `ws[name]` and `ws[name] = value` both copy arrays;
    `ws.view(name)` does not. A workspace can be passed to `blobnet.save` as a state.

    Args:
        blobs: Initial values, by name.
        parent: A workspace whose blobs this one reads and writes through to; only new names are
            local. It also supplies the default `root` and the random streams.
        root: The folder in which the Load, Save and Checkpoint operators resolve their paths. It is
            kept as the attribute `root`.
        seed: Seeds the random stream of the operators that have no `random_seed` of their own.

    Example:
        ```python
        import blobnet, numpy as np

        net = blobnet.Net()
        net.Scale("x", "x", scale=2.0)

        ws = blobnet.Workspace({"x": np.float32([1, 2])})
        ws.run(net, iterations=3)
        assert ws["x"].tolist() == [8, 16]
        ```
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
        super().__init__(parent, root, seed)
        self._bound: MutableMapping[Net, tuple[bytes, BoundNet]] = weakref.WeakKeyDictionary()
        self._aside: MutableMapping[Net, tuple[object, Workspace]] = weakref.WeakKeyDictionary()
        if blobs is not None:
            self.update(blobs)

    def run(self, net: Net | NetDef, iterations: int = 1) -> None:
        """Run `net`, a `Net` or a `NetDef`, `iterations` times on this workspace's blobs.

        A `Net` is prepared at its first run here, and again only after it changes. A `NetDef` is
        prepared at every call.

        Raises:
            Error: An input is missing, or an operator is unknown or fails. The message names it.
        """
        self._bind(net).run(iterations)

    def evaluate(self, net: Net, /, **inputs: Any) -> dict[str, Any]:
        """Run a net as a function of `inputs`, without changing this workspace's blobs.

        The net reads everything else, such as its parameters, from this workspace, so it can run
        between the steps of a training.

        Args:
            net: A net that has external outputs and updates nothing, such as one that `nn.build`
                made without an optimizer.
            inputs: Arrays by input name. Those that the net declares, as with `nn.Input`, are
                checked and converted to the declared types.

        Returns:
            The net's external outputs, by name.

        Raises:
            Error: The net has no outputs or would update a blob, an input does not match, or an
                operator fails.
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
        """Run `net` `iterations` times, and return a `Profile` with each operator's time.

        These runs change blobs like any other. Run the net once beforehand, or compilation is timed
        too.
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

    def clear(self) -> None:
        """Delete this workspace's own blobs. Those of its parent stay."""
        super().clear()
        self._bound.clear()
        self._aside.clear()

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds its nets anew, since launches hold the addresses of this one's arrays."""
        return vars(self) | {"_bound": None, "_aside": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, _bound=weakref.WeakKeyDictionary(), _aside=weakref.WeakKeyDictionary()
        )

    def _repr_html_(self) -> str:
        return workspace_as_html(self.snapshot())
