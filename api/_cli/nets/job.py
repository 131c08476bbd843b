"""What `run` runs: a net or a plan, its init net, and feeds that neither may overwrite."""

import warnings
from collections.abc import Callable, Iterable, Sequence

from blobnet._cli.files import words
from blobnet._cli.nets import feeding
from blobnet._training import train
from blobnet.db.errors import MissingBlobError, did_you_mean
from blobnet.db.runs.checkpointer import Checkpointer
from blobnet.runtime.building import dataflow
from blobnet.runtime.execution.plan_runner import run_plan
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef, PlanDef
from blobnet.runtime.workspace import Workspace

_AS_FED = "@fed"


class Job:
    def __init__(self, path: str, init: str | None, feeds: Sequence[str], seed: int | None) -> None:
        self.path, self.program = path, feeding.read_net_or_plan(path)
        self.init = NetDef() if init is None else feeding.read_net(init)
        self.workspace = Workspace(feeding.read_feeds(feeds), seed=seed)
        self.own_ops = feeding.operators_of(self.program)
        self.ops = [*self.init.op, *self.own_ops]
        changed = set(dataflow.written(self.own_ops))
        self._constant_feeds = {
            n: x for n, x in self.workspace.snapshot().items() if n not in changed
        }

    def feed_again(self) -> None:
        """Undo what a checkpoint has restored over a feed, unless the net itself changes that."""
        for name, value in self._constant_feeds.items():
            if self.workspace.view(name) is not value:
                self.workspace[name] = value

    def check(self, fetches: Iterable[str]) -> None:
        """A misspelt name must not show only after hours of running."""
        if _loads_any_name(self.ops):
            return
        fed, written = list(self.workspace), dataflow.written(self.ops)
        known = {*fed, *written}
        read = dataflow.read_before_written(self.ops)
        if absent := [name for name in read if name not in known]:
            idle = set(fed).difference(read)
            hint = f" It does not read {words.some(sorted(idle))}." if idle else ""
            raise MissingBlobError(
                f"{self.path} reads {words.some(absent)}, which nothing gives. "
                f"Add --feed NAME=FILE.npy or --init NET.{hint}"
            )
        for name in (name for name in fetches if name not in known):
            raise MissingBlobError(f"{self.path} has no blob {name!r}.{did_you_mean(name, known)}")
        used = set(dataflow.read_before_written(self.own_ops))
        used.update(name for op in self.init.op for name in dataflow.read_by(op))
        if idle := [name for name in fed if name not in used]:
            warnings.warn(
                f"Feeding {words.some(idle)} has no effect: {self.path} does not take it."
                f"{did_you_mean(idle[0], used)}",
                stacklevel=1,
            )

    def iterate(
        self, until: int, checkpoints: Checkpointer | None, after: Callable[[int], None]
    ) -> None:
        init, ws = self._init_around_feeds(), self.workspace
        if isinstance(self.program, NetDef):
            train(
                self.program,
                init,
                until=until,
                checkpoint=checkpoints,
                workspace=ws,
                after_step=after,
            )
        else:
            ws.run(init)
            for iteration in range(1, until + 1):
                run_plan(self.program, ws)
                after(iteration)
        for name in [name for name in ws if name.endswith(_AS_FED)]:
            del ws[name]

    def _init_around_feeds(self) -> NetDef:
        """Give an init net that leaves the feeds as they are. Exporters' nets fill inputs too."""
        fed, init = set(self.workspace), NetDef()
        init.CopyFrom(self.init)
        init.ClearField("external_output")
        for position, op in reversed(list(enumerate(init.op))):
            if op.output and fed.issuperset(op.output):
                del init.op[position]
        at_risk = fed if _loads_any_name(init.op) else fed.intersection(dataflow.written(init.op))
        for name in sorted(at_risk):
            self.workspace[name + _AS_FED] = self.workspace.view(name)
            init.op.add(type="Copy", input=[name + _AS_FED], output=[name])
        return init

    def outputs(self) -> list[str]:
        """Give those that are declared, or else what is left unread and is not state."""
        nets = self.program.network if isinstance(self.program, PlanDef) else [self.program]
        declared = [name for net in nets for name in net.external_output]
        state = set(dataflow.read_before_written(self.own_ops))
        unread = dataflow.written_and_not_read(self.own_ops)
        firsts = {op.output[0] for op in self.own_ops if op.output}
        return declared or [n for n in unread if n in firsts and n not in state] or unread[-1:]


def _loads_any_name(ops: Iterable[OperatorDef]) -> bool:
    return any(op.type == "Load" and not op.output for op in dataflow.walk(ops))
