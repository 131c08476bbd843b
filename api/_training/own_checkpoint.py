"""A Checkpoint operator inside the net that is being trained."""

from typing import Self, cast

import numpy as np

from blobnet._training.state import TrainingState
from blobnet.base.errors import listed, warn
from blobnet.db.runs.checkpointer import Checkpointer
from blobnet.db.runs.patterns import Pattern
from blobnet.db.runs.series import Series
from blobnet.ops.files import save
from blobnet.ops.files.names import locate
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import operators
from blobnet.runtime.workspace import Workspace


class OwnCheckpoint:
    def __init__(self, net: NetDef, position: int, workspace: Workspace) -> None:
        self._net, self._position = net, position
        self._op = net.op[position]
        arguments = operators[self._op.type].read_arguments(self._op)
        self.every: int = arguments["every"]
        self._arguments = cast(save.SaveArguments, arguments)
        self._workspace, self._root = workspace, workspace.root
        self._options = {
            name: arguments[name] for name in ("keep", "background", "reuse_unchanged")
        }
        line = self._op.debug_info or "an unknown line"
        self._where = f"The {self._op.type} operator added at {line}"
        self._has_warned = False

    @classmethod
    def find(cls, net: NetDef, workspace: Workspace) -> list[Self]:
        positions = (n for n, op in enumerate(net.op) if op.type in save.CHECKPOINT_TYPES)
        return [cls(net, position, workspace) for position in positions]

    def series(self) -> Series:
        return save.series_of(self._root, self._arguments)

    def checkpointer(self) -> Checkpointer:
        """Give what resumes the operator's series, and can save as it would."""
        return Checkpointer(self.series(), **self._options)

    def can_be_replaced(self) -> bool:
        """Whether a Checkpointer would write the same steps, in the same form."""
        counter = set(self._op.input[:1])
        counting = [op for op in self._net.op if counter.intersection(dataflow.written([op]))]
        counts_steps = len(counting) == 1 and counting[0].type in ("Iter", "AtomicIter")
        is_after = counts_steps and counting[0] in self._net.op[: self._position]
        is_plain = not self._arguments.keys() & {"options", "chunk_size"}
        return is_after and is_plain and self.every > 0

    def writes(self, run: Checkpointer) -> bool:
        """Whether the operator's checkpoints are steps of this run."""
        absolute = self._arguments.get("absolute_path", False)
        location = locate(self._root, Pattern(self._arguments["db"]).name(1), absolute)
        return Series.at(run.location, None).step_at(location) == 1

    def counts_from(self, init: NetDef) -> int:
        """Give the value from which the init net, which has just run, starts the counter."""
        for name in set(self._op.input[:1]).intersection(dataflow.written(init.op)):
            counter = self._workspace.snapshot().get(name)
            if isinstance(counter, np.ndarray) and counter.dtype == np.int64 and counter.size:
                return int(counter.flat[0])
        return 0

    def net_without(self) -> NetDef:
        rest = NetDef()
        rest.CopyFrom(self._net)
        del rest.op[self._position]
        return rest

    def adapt(self, state: TrainingState, *, is_replaced: bool) -> None:
        """Make `state` expect what the operator stores, and warn if that cannot resume exactly."""
        inputs = list(self._op.input)
        state.listed = dict(zip(inputs, save.stored_names(inputs, self._arguments), strict=True))
        if is_replaced:
            return
        if left_out := [name for name in state.baseline.changing if name not in state.listed]:
            state.warned_of.update(left_out)
            warn(
                f"{self._where} leaves out {listed(left_out)}, so a run resumed from its "
                "checkpoints will differ. Add them to its inputs."
            )
        later = list(dataflow.walk(self._net.op[self._position + 1 :]))
        touched = {name for op in later for name in op.output}
        touched |= {
            name for op in later for name in op.input if name in state.baseline.moved_by_reading
        }
        if stale := [name for name in state.baseline.changing if name in touched]:
            warn(
                f"{self._where} runs before the update of {listed(stale)}, so a run resumed "
                "from its checkpoints loses that update. Make it the net's last operator."
            )

    def warn_of_later_changes(self, state: TrainingState, number: int) -> None:
        """The operator has saved step `number`, if it was due, before `after_step` was called."""
        is_due = not self._has_warned and number % self.every == 0
        if is_due and (changed := state.changed_from_outside()):
            self._has_warned = True
            warn(
                f"{self._where} saves before after_step changes {listed(changed)}, so a run "
                "resumed from its checkpoints will differ. Give train a Checkpointer instead."
            )
