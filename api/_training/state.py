"""A net's state: the blobs that one step hands to the next, whatever changes them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from blobnet._training.baseline import Baseline
from blobnet._training.fingerprints import Fingerprint, can_be_saved, fingerprint
from blobnet._training.manifest import Manifest
from blobnet._training.net_watcher import Witness
from blobnet._training.origins import Origins
from blobnet._training.ranks import Ranks
from blobnet._training.resumption import Resumption
from blobnet.base import dtypes
from blobnet.base.errors import listed, warn
from blobnet.db.state import marks
from blobnet.db.state.stores import is_object
from blobnet.ops.files.readers import DBReader
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.execution.executor import BoundNet
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef


class _Survey(NamedTuple):
    """What is state at one moment, and which of that still has the init net's fixed value."""

    names: list[str]
    fixed: list[str]


class TrainingState:
    """The part of a workspace that a checkpoint must hold, as a `BlobStore`.

    It is made once the init net has run, and compares the workspace with how it was then. What the
    loop has `fed` from its data is no state, and its `loop_notes` are saved and restored in place.

    Attributes:
        listed: What a Checkpoint operator lists, with the names that it stores them under.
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
        fed: Collection[str],
        loop_notes: dict[str, Any],
        *,
        has_after_step: bool,
    ) -> None:
        self._workspace, self._source, self._ranks = bound.workspace, source, ranks
        self._cells, self._fed, self._loop_notes = cells_of(bound.workspace), fed, loop_notes
        self.baseline = Baseline(net, init, origins, bound.workspace)
        self.witness = Witness(bound, source)
        self.listed: dict[str, str] = {}
        self.warned_of: set[str] = set()
        self._feeds = {name: self._cells[name].feeds for name in self.baseline.start}
        self._may_change = has_after_step or any(x.type == "Python" for x in dataflow.walk(net.op))
        # State, changed or not. A value on the way to another is so only if Python may read it.
        results = origins.drawn if self._may_change else dataflow.written_and_not_read(init.op)
        self._held = {name for name in results if name in origins.drawn}
        self._held.update(name for name in origins.drawn if name not in self.baseline.roles)
        self._survey = _Survey([], [])
        self._resumption: Resumption | None = None
        self._doubtful: dict[str, tuple[int, Fingerprint]] = {}
        self._unsettled(self._workspace.snapshot())

    # Saving

    def snapshot(self) -> dict[str, object]:
        """Every rank must call this. A blob that has changed on one has changed on all."""
        if self._resumption is not None:
            return self._resumption.present()
        blobs, baseline = self._workspace.snapshot(), self.baseline
        surveys = self._ranks.group.gather(lambda: self._own_survey(blobs), "saving")
        state = {name: blobs[name] for survey in surveys for name in survey.names if name in blobs}
        fixed = set(state).intersection(*(survey.fixed for survey in surveys))
        self._survey = _Survey(list(state), [name for name in state if name in fixed])
        outside = (name for name in state if name not in baseline.names and name not in self.listed)
        readers = (name for name, blob in state.items() if isinstance(blob, DBReader))
        fed = (x for x in baseline.names if x not in baseline.changing and self._was_fed(x))
        marked = self._ranks.marked(state, arriving=[*outside, *readers, *fed])
        return {self.listed.get(name, name): blob for name, blob in marked.items()}

    def changed_from_outside(self) -> list[str]:
        """Give the state that has changed, and that the net does not change."""
        blobs, baseline = self._workspace.snapshot(), self.baseline
        state = (name for name in self._own_survey(blobs).names if name in blobs)
        rest = (x for x in state if x not in baseline.written and x not in baseline.changing)
        return [x for x in rest if is_object(blobs[x]) or not baseline.is_as_at_start(x, blobs[x])]

    def _own_survey(self, blobs: Mapping[str, object]) -> _Survey:
        others = (name for name in self._unsettled(blobs) if self._is_state(name, blobs[name]))
        names = list(dict.fromkeys([*self.baseline.names, *self.listed, *others]))
        fixed = (name for name in names if name in self.baseline.fixed and name in blobs)
        return _Survey(names, [x for x in fixed if self.baseline.is_as_at_start(x, blobs[x])])

    def _unsettled(self, blobs: Mapping[str, object]) -> list[str]:
        """Give the blobs that the nets do not settle, and warn of any that cannot be saved."""
        savable = []
        for name, blob in blobs.items():
            if name in self.baseline.scratch or name in self.baseline.names or name in self._fed:
                continue
            is_placeholder = blob is None and self.baseline.is_as_at_start(name, blob)
            if can_be_saved(blob):
                savable.append(name)
            elif not is_placeholder and name not in self.warned_of:
                self.warned_of.add(name)
                warn(
                    f"Blob {name!r} holds a {type(blob).__name__}, which the checkpoints of "
                    f"{self._source} cannot. If it changes, a resumed run will differ. Give its "
                    "class `state_dict` and `load_state_dict`, or keep it outside the workspace."
                )
        return savable

    def _is_state(self, name: str, blob: object) -> bool:
        if name not in self.baseline.needed and self.witness.is_passing(name):
            return False
        if name in self._held or is_object(blob):
            return True
        # The next run's script may feed another first value, so even the same one counts.
        is_fed = name not in self.baseline.fixed and self._was_fed(name)
        return is_fed or not self.baseline.is_as_at_start(name, blob)

    def _was_fed(self, name: str) -> bool:
        return self._cells[name].feeds != self._feeds.get(name)

    def notes(self) -> dict[str, Any]:
        """Describe the last snapshot."""
        baseline, start = self.baseline, self.baseline.start
        blobs = {name: self._cells[name].value for name in self._survey.names}
        telling = {x for x in baseline.names if x in baseline.changing or x in baseline.drawn}
        kinds = {name: start[name].kind for name in blobs if name in start}
        # Notes are one rank's, and the others may have data of their own.
        inputs = (
            [x for x in baseline.needed if x not in self._fed]
            if self._ranks.group.size == 1
            else ()
        )
        unsaved = (x for x in inputs if x in start and x not in blobs and x not in baseline.roles)
        return Manifest(
            fixed=self._survey.fixed,
            others=[name for name in blobs if name not in telling],
            objects=[name for name, blob in blobs.items() if is_object(blob)],
            deleted=[name for name in start if name not in self._workspace],
            inputs={name: str(start[name].digest) for name in unsaved},
            stored_as={name: stored for name, stored in self.listed.items() if name != stored},
            started_as={x: kind for x, kind in kinds.items() if kind != dtypes.describe(blobs[x])},
            roles={name: baseline.roles[name] for name in blobs if name in baseline.roles},
            counters={x: label for x, label in self.witness.counters.items() if x in blobs},
        ).as_notes() | ({"loop": dict(self._loop_notes)} if self._loop_notes else {})

    def random_state(self) -> dict[str, Any]:
        return self.witness.random_state()

    # Restoring

    def expect(self, notes: Mapping[str, Any] | None) -> None:
        """Begin a restore. Until it ends, a snapshot has the names of the step with these notes."""
        self._resumption = self._resumption_of(Manifest.from_notes(notes, self._source))
        self._resumption.require_objects()
        self._loop_notes.clear()
        self._loop_notes.update((notes or {}).get("loop", {}))

    def _resumption_of(self, manifest: Manifest | None) -> Resumption:
        return Resumption(
            self.baseline,
            manifest,
            self._workspace,
            self._source,
            by_operator=self.listed,
            may_change=self._may_change,
        )

    def restore(self, blobs: Mapping[str, object]) -> None:
        resumption, self._resumption = self._resumption or self._resumption_of(None), None
        match = resumption.apply(marks.unmarked(blobs), self.warned_of)
        # What was once state stays so, though this run may never change it.
        self._held.update(name for name in match.taken.values() if name not in self.baseline.fixed)
        self._doubtful = {name: self._trace(name) for name in match.doubtful}
        if resumption.manifest is not None:
            self.witness.restored_counters(resumption.manifest.counters)

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        self._workspace.restore_random_state(state)
        self.witness.restored_streams(list(state))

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
