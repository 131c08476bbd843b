"""What `run` runs: a net or a plan, its init net, and feeds that neither may overwrite."""

from collections.abc import Callable, Iterable, Sequence

from blobnet._cli import words
from blobnet._cli.nets import readers
from blobnet._training import train
from blobnet.base.errors import MissingBlobError, did_you_mean, warn
from blobnet.db.runs.checkpointer import Checkpointer
from blobnet.runtime.graph import dataflow
from blobnet.runtime.plans.runner import run_plan
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef, PlanDef
from blobnet.runtime.workspace import Workspace

_AS_FED = "@fed"


class Job:
    def __init__(self, path: str, init: str | None, feeds: Sequence[str], seed: int | None) -> None:
        self.path, self.program = path, readers.read_net_or_plan(path)
        self.init = NetDef() if init is None else readers.read_net(init)
        self.ops = readers.operators_of(self.program)
        self.workspace = Workspace(seed=seed)
        for feed in feeds:
            arrays = readers.read_feed(feed)
            self._warn_of_idle(feed, arrays)
            self.workspace.update(arrays)
        fed, changed = self.workspace.snapshot(), set(dataflow.written(self.ops))
        self._constant_feeds = {name: fed[name] for name in fed if name not in changed}

    def feed_again(self) -> None:
        """Undo what a checkpoint has restored over a feed, unless the net itself changes that."""
        for name, value in self._constant_feeds.items():
            if self.workspace.view(name) is not value:
                self.workspace[name] = value

    def check(self, fetches: Iterable[str]) -> None:
        """A misspelt name must not show only after hours of running."""
        ops = [*self.init.op, *self.ops]
        if _loads_any_name(ops):
            return
        fed, read = set(self.workspace), dataflow.read_before_written(ops)
        known = fed.union(dataflow.written(ops))
        # Where steps or branches decide the order, a blob may be written in time after all.
        has_branches = isinstance(self.program, PlanDef) or any(map(dataflow.open_nets, ops))
        if absent := [name for name in read if name not in (known if has_branches else fed)]:
            unread = sorted(fed.difference(read))
            hint = f" It does not read {words.some(unread)}." if unread else ""
            raise MissingBlobError(
                f"{self.path} reads {words.some(absent)}, which nothing gives. "
                f"Add --feed NAME=FILE.npy or --init NET.{hint}"
            )
        for name in fetches:
            if name not in known:
                hint = did_you_mean(name, known)
                raise MissingBlobError(f"{self.path} has no blob {name!r}.{hint}")

    def _warn_of_idle(self, feed: str, names: Iterable[str]) -> None:
        """A file may hold more than the net needs, but not nothing of it."""
        taken = set(dataflow.read_before_written(self.ops))
        taken.update(name for op in self.init.op for name in dataflow.read_by(op))
        if taken.isdisjoint(names):
            hint = did_you_mean(next(iter(names), ""), taken)
            warn(f"--feed {feed} has no effect: {self.path} takes nothing of it.{hint}")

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
            found = checkpoints.restore(ws) if checkpoints else None
            for iteration in range(found.step + 1 if found else 1, until + 1):
                run_plan(self.program, ws)
                after(iteration)
                if checkpoints:
                    checkpoints.save(iteration, ws, force=iteration == until)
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
        """Give those that are declared; or the losses; or what is left unread, and is not state."""
        nets = self.program.network if isinstance(self.program, PlanDef) else [self.program]
        declared = list(dict.fromkeys(name for net in nets for name in net.external_output))
        written = dict.fromkeys(dataflow.written(self.ops))
        losses = [name for name in written if f"{name}_autogen_grad" in written]
        mains = [op.output[0] for op in self.ops if op.output]
        results = set(mains).difference(dataflow.read_before_written(self.ops))
        unread = [name for name in dataflow.written_and_not_read(self.ops) if name in results]
        return declared or losses or unread or mains[-1:]


def _loads_any_name(ops: Iterable[OperatorDef]) -> bool:
    return any(op.type == "Load" and not op.output for op in dataflow.walk(ops))
