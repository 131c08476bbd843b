"""The executor: binds a net to a workspace once, and runs it many times."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import NoReturn, cast

import numpy as np
import xxhash

from blobnet.base import dtypes
from blobnet.base.errors import Error, MissingBlobError, did_you_mean, listed
from blobnet.db.proto.blob_pb2 import PROTO_CPU, DeviceOption
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import BlobMap, cells_of
from blobnet.runtime.execution.bound_ops import BoundOp, CallOp, LaunchOp
from blobnet.runtime.execution.context import Context
from blobnet.runtime.execution.planner import Shared
from blobnet.runtime.execution.replay import OpError, run_ops, stretches
from blobnet.runtime.graph.dataflow import read_before_written, written
from blobnet.runtime.graph.definitions import blame, refuse_unknown_operators
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import schema_of

# Each is told of a net just before it runs. That is how `train` learns what `after_step` runs.
watchers: list[Callable[[BoundNet], None]] = []


class BoundNet:
    """A net whose messages are parsed and whose names are resolved. Later edits do not reach it.

    `within` prefixes the keys under which checkpoints store the streams of seeded operators.
    It is None for a net that runs once, whose streams end with it.
    """

    def __init__(self, net: NetDef, workspace: BlobMap, *, within: str | None = "") -> None:
        refuse_unknown_operators(net.name, net)
        self.name = net.name
        self.workspace = workspace
        self._cells = cells_of(workspace)
        self.ops: list[BoundOp] = []
        self.outlines: list[OperatorDef] = []
        self._defined: set[str] = set()
        self._shared = Shared()
        # Its launches have scratch memory, so threads take turns.
        self._running = threading.RLock()
        _alive.add(self)
        # A stream's key must be the same in the next process, and a net's name may not be.
        lineage = xxhash.xxh3_64((within or "").encode())
        for op in net.op:
            lineage.update("".join(f"{op.type}>{name};" for name in op.output).encode())
            self.outlines.append(_outline(op))
            device = op.device_option if op.HasField("device_option") else net.device_option
            try:
                self._bind(op, device, None if within is None else lineage.hexdigest())
            except Error as error:
                raise self.blame(len(self.ops), error) from None
        self._stretches = list(stretches(self.ops))
        names = () if workspace.parent is None else (*read_before_written(net.op), *self._defined)
        self._blobs = {name: self._cells[name] for name in names}
        self._settled_at: int | None = None
        unwritten = set(net.external_output) - self._defined - set(net.external_input)
        if unwritten:
            raise Error(
                f"Net {self.name!r} declares the output {listed(sorted(unwritten))}, "
                "which none of its operators writes."
            )

    def _bind(self, op: OperatorDef, device: DeviceOption, key: str | None) -> None:
        schema = schema_of(op)
        schema.check(op)
        if device.device_type != PROTO_CPU:
            raise Error("its device option asks for a GPU, and blobnet runs on CPUs. Remove it")
        for name in op.input:
            if name not in self._defined and name not in self.workspace:
                hint = did_you_mean(name, [*self._defined, *self.workspace])
                advice = hint or " Feed it first, or run the net that makes it."
                raise MissingBlobError(f"input {name!r} does not exist.{advice}")
        seed = device.random_seed if device.HasField("random_seed") else None
        context = Context(op, self.workspace, seed, key and f"{key}-{seed}")
        bound = (
            LaunchOp(op, schema, context, self._shared)
            if schema.takes_buffers
            else CallOp(op, schema, context)
        )
        schema.warn_of_ignored(op, bound.arguments)
        self.ops.append(bound)
        self._defined.update(written([op]))

    def has_moved(self) -> bool:
        """Whether a name now stands for another blob, as it may in a child workspace."""
        deletions = self._cells.deletions()
        if deletions == self._settled_at:
            return False
        if any(self._cells[name] is not blob for name, blob in self._blobs.items()):
            return True
        # A blob that exists keeps its name until something is deleted.
        if all(blob.exists for blob in self._blobs.values()):
            self._settled_at = deletions
        return False

    def create_outputs(self) -> None:
        """Make the outputs exist before the first run, unset, as Caffe2's `CreateNet` does."""
        for blob in (blob for bound in self.ops for blob in bound.outputs if not blob.exists):
            blob.value = Empty.UNSET

    def run(self, iterations: int = 1) -> None:
        rounds = rounds_of(iterations)
        if watchers:
            self._tell_watchers()
        # Overflow and NaN are values like any other in a net, as they are in its kernels.
        with self._running, np.errstate(all="ignore"):
            try:
                for _ in rounds:
                    for stretch in self._stretches:
                        stretch.run()
            except OpError as failure:
                self._raise(failure)

    def run_range(self, start: int, end: int, *, is_new_run: bool = True) -> None:
        if is_new_run:
            self._tell_watchers()
        with self._running, np.errstate(all="ignore"):
            try:
                run_ops(self.ops[start:end])
            except OpError as failure:
                self._raise(failure)

    def _tell_watchers(self) -> None:
        # A copy, since another thread's training may end meanwhile.
        for watcher in watchers.copy():
            watcher(self)

    def _raise(self, failure: OpError) -> NoReturn:
        error = cast(Exception, failure.__cause__)
        cause = error.__cause__ if isinstance(error, Error) else error
        raise self.blame(self.ops.index(failure.bound), error) from cause

    def blame(self, position: int, error: Exception) -> Error:
        op = self.outlines[position]
        values = ((name, self._cells[name].value) for name in op.input)
        known = {name: dtypes.describe(v) for name, v in values if not isinstance(v, Empty)}
        return blame(op, error, f"operator {position} of net {self.name!r}", known)


def _unlock_all() -> None:
    """A forked child lacks the threads that were running nets, and would wait for them for ever."""
    for net in _alive:
        net._running = threading.RLock()


_alive: weakref.WeakSet[BoundNet] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unlock_all)


def rounds_of(iterations: int) -> range:
    try:
        return range(iterations)
    except TypeError:
        raise Error(f"The number of iterations must be an int, not {iterations!r:.80}.") from None


def _outline(op: OperatorDef) -> OperatorDef:
    """Copy what an error needs. The arguments, which may hold all of a model's weights, stay."""
    return OperatorDef(
        type=op.type,
        input=op.input,
        output=op.output,
        debug_info=op.debug_info,
        is_gradient_op=op.is_gradient_op,
    )
