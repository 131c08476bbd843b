"""A net's state: the blobs that one step hands to the next, whatever changes them."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from blobnet._training import matching
from blobnet._training.fingerprints import Fingerprint, can_be_saved, fingerprint
from blobnet._training.manifest import Manifest
from blobnet._training.origins import Origins
from blobnet._training.ranks import Ranks
from blobnet._training.roles import roles_of
from blobnet._training.witness import Witness, counters
from blobnet.db import dtypes
from blobnet.db.errors import Error, listed, warn
from blobnet.db.records import codecs
from blobnet.db.state import marks
from blobnet.db.state.stores import is_object
from blobnet.ops.files.readers import DBReader
from blobnet.ops.files.saving import CHECKPOINT_TYPES
from blobnet.runtime.building import dataflow
from blobnet.runtime.building.names import MadeUpNames
from blobnet.runtime.cells import cells_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.proto.net_pb2 import NetDef

_log = logging.getLogger("blobnet")


class _Survey(NamedTuple):
    """What is state at one moment, on any rank: all of it, and what has not changed on all."""

    names: list[str]
    fixed: list[str]


class TrainingState:
    """The part of a workspace that a checkpoint must hold, as a `BlobStore`.

    It is made once the init net has run, and compares the workspace with how it was then.

    Attributes:
        changing: What the net itself changes: parameters, moments, counters, readers.
        names: Those, and what the init net makes for the net to read.
        listed: What a Checkpoint operator lists, by the names that it stores them under.
        warned_of: What the user has been told is not saved.
    """

    def __init__(
        self,
        net: NetDef,
        init: NetDef,
        origins: Origins,
        bound: BoundNet,
        source: str,
        ranks: Ranks,
        *,
        has_after_step: bool,
    ) -> None:
        self._workspace, self._source, self._ranks = bound.workspace, source, ranks
        self._cells, self._origins = cells_of(bound.workspace), origins
        self.witness = Witness(bound, source)
        blobs = self._workspace.snapshot()
        needed = dict.fromkeys(dataflow.read_before_written(net.op, wary=True))
        written = set(dataflow.written(net.op))
        read = [name for name in needed if name in blobs]
        self.moved_by_reading = {name for name in read if _has_position(blobs[name])}
        changing = (name for name in read if name in written or name in self.moved_by_reading)
        self.changing = dict.fromkeys([*changing, *counters(net.op)])
        made = (name for name in read if name in origins.fixed or name in origins.drawn)
        self.names = dict.fromkeys([*self.changing, *made])
        self.listed: dict[str, str] = {}

        self._needed, self._written = needed, written
        self._known = {*blobs, *written, *needed}
        self._scratch = _always_written(net).difference(needed, self.changing)
        self._start = {
            name: fingerprint(x) for name, x in blobs.items() if name not in self._scratch
        }
        self._feeds = {name: self._cells[name].feeds for name in self._start}
        # Counters, and results that a Checkpoint operator lists, are saved without being there yet.
        saving = (op for op in net.op if op.type in CHECKPOINT_TYPES)
        results = {x: fingerprint(None) for op in saving for x in op.input if x in self._scratch}
        counts = dict.fromkeys(counters(net.op), fingerprint(np.zeros(1, np.int64)))
        self._savable = self._start | results | counts
        self._roles = roles_of(self._savable, net, init, MadeUpNames([net.name, init.name]))
        # What was drawn for `after_step` alone is state too; a value on the way to another is not.
        unread = set(dataflow.written_and_not_read(init.op))
        self._held = {x for x in origins.drawn if x in unread or x not in self._roles}
        self._may_change = has_after_step or any(x.type == "Python" for x in dataflow.walk(net.op))
        self._survey = _Survey([], [])
        self.warned_of: set[str] = set()
        self._manifest: Manifest | None = None
        self._is_restoring = False
        self._doubtful: dict[str, tuple[int, Fingerprint]] = {}
        self._others(blobs)

    # Saving

    def snapshot(self) -> dict[str, object]:
        """Every rank must call this."""
        blobs = self._workspace.snapshot()
        if self._is_restoring:
            return self._by_saved_names(blobs)
        surveys = self._ranks.group.gather(lambda: self._own_survey(blobs), "saving")
        names = dict.fromkeys(name for survey in surveys for name in survey.names if name in blobs)
        fixed = set(names).intersection(*(survey.fixed for survey in surveys))
        self._survey = _Survey(list(names), [name for name in names if name in fixed])
        state = {name: blobs[name] for name in names}
        outside = (x for x in names if x not in self.names and x not in self.listed)
        readers = (name for name, blob in state.items() if isinstance(blob, DBReader))
        fed = (x for x in self.names if x not in self.changing and self._was_fed(x))
        marked = self._ranks.marked(state, arriving=[*outside, *readers, *fed])
        return {self.listed.get(name, name): blob for name, blob in marked.items()}

    def changed_from_outside(self) -> list[str]:
        """Give the state that has changed, and that the net does not write."""
        blobs = self._workspace.snapshot()
        rest = (x for x in self._own_survey(blobs).names if x in blobs and x not in self._written)
        unmoved = (name for name in rest if name not in self.changing)
        return [x for x in unmoved if is_object(blobs[x]) or not self._is_as_at_start(x, blobs[x])]

    def _own_survey(self, blobs: Mapping[str, object]) -> _Survey:
        others = (name for name in self._others(blobs) if self._is_state(name, blobs[name]))
        names = list(dict.fromkeys([*self.names, *self.listed, *others]))
        fixed = (name for name in names if name in self._origins.fixed and name in blobs)
        return _Survey(names, [name for name in fixed if self._is_as_at_start(name, blobs[name])])

    def _is_state(self, name: str, blob: object) -> bool:
        if name not in self._needed and self.witness.is_passing(name):
            return False
        if name in self._held or is_object(blob):
            return True
        # The next run's script may feed another first value, so even the same one counts.
        is_fed = name not in self._origins.fixed and self._was_fed(name)
        return is_fed or not self._is_as_at_start(name, blob)

    def _was_fed(self, name: str) -> bool:
        return self._cells[name].feeds != self._feeds.get(name)

    def _is_as_at_start(self, name: str, blob: object) -> bool:
        return name in self._start and self._start[name].matches(blob)

    def _others(self, blobs: Mapping[str, object]) -> list[str]:
        """Give the blobs that the nets do not settle, and warn of any that cannot be saved."""
        savable = []
        for name, blob in blobs.items():
            if name in self._scratch or name in self.names:
                continue
            if can_be_saved(blob):
                savable.append(name)
            elif not (
                name in self.warned_of or (blob is None and self._is_as_at_start(name, blob))
            ):
                self.warned_of.add(name)
                warn(
                    f"Blob {name!r} holds a {type(blob).__name__}, which the checkpoints of "
                    f"{self._source} cannot. If it changes, a resumed run will differ. Give its "
                    "class `state_dict` and `load_state_dict`, or keep it outside the workspace."
                )
        return savable

    def notes(self) -> dict[str, Any]:
        """Describe the last snapshot."""
        names = self._survey.names
        blobs = {name: self._cells[name].value for name in names}
        first = {name: self._start[name].kind for name in names if name in self._start}
        telling = {x for x in self.names if x in self.changing or x in self._origins.drawn}
        return Manifest(
            fixed=self._survey.fixed,
            others=[name for name in names if name not in telling],
            objects=[name for name, blob in blobs.items() if is_object(blob)],
            deleted=[name for name in self._start if name not in self._workspace],
            stored_as={name: stored for name, stored in self.listed.items() if name != stored},
            started_as={x: kind for x, kind in first.items() if kind != dtypes.describe(blobs[x])},
            roles={name: self._roles[name] for name in names if name in self._roles},
            counters={x: label for x, label in self.witness.counters.items() if x in blobs},
        ).as_notes()

    def random_state(self) -> dict[str, Any]:
        return self.witness.random_state()

    # Restoring

    def expect(self, notes: Mapping[str, Any] | None) -> None:
        self._manifest = Manifest.from_notes(notes, self._source)
        self._is_restoring = True
        objects = [] if self._manifest is None else self._manifest.objects
        stored = [self._stored_as().get(name, name) for name in objects]
        present = self._by_saved_names(self._workspace.snapshot()) if stored else {}
        if absent := [name for name in stored if not is_object(present.get(name))]:
            raise Error(
                f"The newest checkpoint of {self._source} holds the state of {listed(absent)}, and "
                "the workspace has no such object to take it. Put it there before calling train."
            )

    def _by_saved_names(self, blobs: Mapping[str, object]) -> dict[str, object]:
        saved_as = self._stored_as()
        if self._manifest is not None:
            match = matching.by_manifest(self._manifest.roles, self._manifest, self._script())
            pairs = (match.taken | match.kept).items()
            saved_as = saved_as | {ours: saved_as.get(theirs, theirs) for theirs, ours in pairs}
        same = {name: blob for name, blob in blobs.items() if name not in saved_as}
        return same | {saved_as[name]: blob for name, blob in blobs.items() if name in saved_as}

    def _stored_as(self) -> dict[str, str]:
        if self._manifest is not None:
            return self._manifest.stored_as
        return {name: stored for name, stored in self.listed.items() if name != stored}

    def _script(self) -> matching.Script:
        by_operator = self.listed and self._manifest is None
        return matching.Script(
            start=self._savable,
            expected=list(self.listed if by_operator else self.names),
            constants={name for name in self._origins.fixed if name not in self.changing},
            roles=self._roles,
            known=self._known,
            may_change=self._may_change,
        )

    def restore(self, blobs: Mapping[str, object]) -> None:
        self._is_restoring = False
        saved, match = self._matched(marks.unmarked(blobs))
        live = self._workspace.snapshot()
        if differences := list(self._differences(live, saved, match)):
            lines = "".join(f"\n  {difference}" for difference in differences)
            raise Error(
                f"The newest checkpoint of {self._source} does not fit this net:{lines}\n"
                "Train the net that wrote it, or give this one a folder of its own."
            )
        for warning in match.warnings:
            warn(f"In the newest checkpoint of {self._source}, {warning}")
        self._warn_of_lacking(live, {*match.taken.values(), *match.kept.values()})
        self._tell_of_edits(live, saved, match)
        values = {ours: saved[theirs] for theirs, ours in match.taken.items()}
        for name, blob in values.items():
            if isinstance(blob, DBReader) and isinstance(reader := live.get(name), DBReader):
                values[name] = self._resumed(name, reader, blob)
        self._workspace.restore(values)
        # What was once state stays so, though this run may never change it.
        self._held.update(name for name in values if name not in self._origins.fixed)
        self._doubtful = {name: self._trace(name) for name in match.doubtful}
        if self._manifest is not None:
            self.witness.restored_counters(self._manifest.counters)
            for name in self._start.keys() & self._manifest.deleted:
                if name not in self._needed and name not in self._roles:
                    del self._workspace[name]

    def _matched(self, stored: Mapping[str, object]) -> tuple[dict[str, object], matching.Match]:
        """Give the blobs by the names that they had in their workspace, and where each goes."""
        renamed = {stored: name for name, stored in self._stored_as().items()}
        saved = {renamed.get(name, name): blob for name, blob in stored.items()}
        if self._manifest is None:
            return saved, matching.by_values(saved, self._script())
        return saved, matching.by_manifest(saved, self._manifest, self._script())

    def _differences(
        self, live: Mapping[str, object], saved: Mapping[str, object], match: matching.Match
    ) -> Iterator[str]:
        pairs = match.taken | match.kept
        found = set(pairs.values())
        for name in self.changing:
            if name not in found and (not self.listed or name in self.listed):
                yield f"missing: {name!r} is not in the checkpoint"
        for name in match.extra:
            yield f"extra: {name!r} is only in the checkpoint"
        started_as = {} if self._manifest is None else self._manifest.started_as
        for name, ours in match.taken.items():
            if ours in live and (ours in self.names or ours in self._origins.drawn):
                now, then = dtypes.describe(live[ours]), dtypes.describe(saved[name])
                if now not in (then, started_as.get(name)):
                    yield f"mismatched: {ours!r} is {now}, but {then} in the checkpoint"

    def _warn_of_lacking(self, live: Mapping[str, object], found: Collection[str]) -> None:
        drawn = (x for x in self.names if x in self._origins.drawn or x in self.changing)
        objects = (name for name, blob in live.items() if is_object(blob))
        if lacking := [x for x in (*drawn, *objects) if x not in found and x not in self.warned_of]:
            warn(
                f"The newest checkpoint of {self._source} lacks {listed(lacking)}. They keep the "
                "values that this script gave them, which may not be those of the saved run."
            )

    def _tell_of_edits(
        self, live: Mapping[str, object], saved: Mapping[str, object], match: matching.Match
    ) -> None:
        """A script that makes a constant with NumPy's random numbers edits it unawares."""
        kept = ((ours, saved[theirs]) for theirs, ours in match.kept.items() if ours in live)
        arrays = ((name, blob) for name, blob in kept if isinstance(blob, np.ndarray))
        if edited := [name for name, blob in arrays if not self._is_as_at_start(name, blob)]:
            # Only a manifest, or an operator's step, shows that nothing else changed them.
            tell = _log.warning if self._manifest is not None or self.listed else warn
            tell(
                f"The script's value of {listed(edited)} is used, which differs from that in the "
                f"newest checkpoint of {self._source}."
            )

    def settle_doubts(self) -> None:
        """After a step: a constant that `after_step` has not touched was more likely edited."""
        if idle := [name for name, then in self._doubtful.items() if self._trace(name) == then]:
            warn(
                f"The value of {listed(idle)} in the newest checkpoint of {self._source} is used, "
                "and not the script's: that step does not tell whether after_step changed it. If "
                "you have edited it, feed the new value in after_step."
            )
        self._doubtful = {}

    def _trace(self, name: str) -> tuple[int, Fingerprint]:
        return self._cells[name].feeds, fingerprint(self._cells[name].value)

    def _resumed(self, name: str, live: DBReader, saved: DBReader) -> DBReader:
        """Take only the position: the init net knows where the dataset is today."""
        if (saved.shard_id, saved.num_shards) != (live.shard_id, live.num_shards):
            warn(
                f"In the newest checkpoint of {self._source}, {name!r} reads shard "
                f"{saved.shard_id} of {saved.num_shards}, and now it reads shard {live.shard_id} "
                f"of {live.num_shards}. Its position does not carry over."
            )
            return live
        moved = live.at(saved.position)
        moved.open()
        return moved

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        self._workspace.restore_random_state(state)
        self.witness.restored_streams(list(state))


def _always_written(net: NetDef) -> set[str]:
    return {name for op in net.op if not dataflow.open_nets(op) for name in op.output}


def _has_position(value: object) -> bool:
    """Readers and counters change when they are read. A mutex stores nothing, and so cannot."""
    if isinstance(value, np.ndarray | bytes):
        return False
    content = codecs.encode(value)
    return content is not None and bool(content.data)
