"""Puts one step into a workspace whose init net has just run, or says why it does not fit."""

import logging
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from blobnet._training import blob_matches
from blobnet._training.baseline import Baseline
from blobnet._training.manifest import Manifest
from blobnet.base import dtypes
from blobnet.base.errors import Error, listed, warn
from blobnet.db.state.stores import is_object
from blobnet.ops.files.readers import DBReader
from blobnet.runtime.blob_map import BlobMap

_log = logging.getLogger("blobnet")


class Resumption:
    """`by_operator` is what a Checkpoint operator lists, with the names that it stores them under.

    With `may_change`, something besides the net's own operators may change a blob.
    """

    def __init__(
        self,
        baseline: Baseline,
        manifest: Manifest | None,
        workspace: BlobMap,
        source: str,
        *,
        by_operator: Mapping[str, str],
        may_change: bool,
    ) -> None:
        self.manifest = manifest
        self._baseline, self._workspace, self._by_operator = baseline, workspace, by_operator
        self._step = f"newest checkpoint of {source}"
        self._stored_as = by_operator if manifest is None else manifest.stored_as
        self._script = blob_matches.Script(
            start=baseline.savable,
            expected=list(by_operator if by_operator and manifest is None else baseline.names),
            constants={name for name in baseline.fixed if name not in baseline.changing},
            roles=baseline.roles,
            known=baseline.known,
            may_change=may_change,
        )

    def present(self) -> dict[str, object]:
        """Give the workspace's blobs by the names that the step has for them."""
        stored_as = dict(self._stored_as)
        if self.manifest is not None:
            match = blob_matches.by_manifest(self.manifest.roles, self.manifest, self._script)
            pairs = (match.taken | match.kept).items()
            stored_as |= {ours: self._stored_as.get(theirs, theirs) for theirs, ours in pairs}
        blobs = self._workspace.snapshot()
        same = {name: blob for name, blob in blobs.items() if name not in stored_as}
        return same | {stored_as[name]: blob for name, blob in blobs.items() if name in stored_as}

    def require_objects(self) -> None:
        if self.manifest is None or not self.manifest.objects:
            return
        present = self.present()
        stored = (self._stored_as.get(name, name) for name in self.manifest.objects)
        if absent := [name for name in stored if not is_object(present.get(name))]:
            raise Error(
                f"The {self._step} holds the state of {listed(absent)}, and the workspace has no "
                "such object to take it. Put it there before calling train."
            )

    def apply(self, stored: Mapping[str, object], warned_of: Collection[str]) -> blob_matches.Match:
        """Restore the blobs. The user already knows that those in `warned_of` may be lacking."""
        names = {theirs: ours for ours, theirs in self._stored_as.items()}
        saved = {names.get(name, name): blob for name, blob in stored.items()}
        if self.manifest is None:
            match = blob_matches.by_values(saved, self._script)
        else:
            match = blob_matches.by_manifest(saved, self.manifest, self._script)
        live = self._workspace.snapshot()
        if differences := list(self._differences(live, saved, match)):
            lines = "".join(f"\n  {difference}" for difference in differences)
            raise Error(
                f"The {self._step} does not fit this net:{lines}\n"
                "Train the net that wrote it, or give this one a folder of its own."
            )
        for warning in match.warnings:
            warn(f"In the {self._step}, {warning}")
        self._warn_of_lacking(live, {*match.taken.values(), *match.kept.values(), *warned_of})
        self._tell_of_edits(live, saved, match)
        values = {ours: saved[theirs] for theirs, ours in match.taken.items()}
        for name, blob in values.items():
            if isinstance(blob, DBReader) and isinstance(reader := live.get(name), DBReader):
                values[name] = self._resumed(name, reader, blob)
        self._workspace.restore(values)
        for name in live.keys() & set(self.manifest.deleted if self.manifest else ()):
            if name not in self._baseline.needed and name not in self._baseline.roles:
                del self._workspace[name]
        return match

    def _differences(
        self, live: Mapping[str, object], saved: Mapping[str, object], match: blob_matches.Match
    ) -> Iterator[str]:
        baseline, found = self._baseline, {*match.taken.values(), *match.kept.values()}
        for name in baseline.changing:
            if name not in found and (not self._by_operator or name in self._by_operator):
                yield f"missing: {name!r} is not in the checkpoint"
        for name in match.extra:
            yield f"extra: {name!r} is only in the checkpoint"
        started_as = {} if self.manifest is None else self.manifest.started_as
        for name, ours in match.taken.items():
            if ours in live and (ours in baseline.names or ours in baseline.drawn):
                now, then = dtypes.describe(live[ours]), dtypes.describe(saved[name])
                if now not in (then, started_as.get(name)):
                    yield f"mismatched: {ours!r} is {now}, but {then} in the checkpoint"

    def _warn_of_lacking(self, live: Mapping[str, object], found: Collection[str]) -> None:
        baseline = self._baseline
        state = (x for x in baseline.names if x in baseline.drawn or x in baseline.changing)
        objects = (name for name, blob in live.items() if is_object(blob))
        if lacking := [name for name in (*state, *objects) if name not in found]:
            warn(
                f"The {self._step} lacks {listed(lacking)}. They keep the values that this script "
                "gave them, which may not be those of the saved run."
            )

    def _tell_of_edits(
        self, live: Mapping[str, object], saved: Mapping[str, object], match: blob_matches.Match
    ) -> None:
        """A script that makes a constant with NumPy's random numbers edits it unawares."""
        kept = ((ours, saved[theirs]) for theirs, ours in match.kept.items() if ours in live)
        arrays = ((name, blob) for name, blob in kept if isinstance(blob, np.ndarray))
        edited = [name for name, blob in arrays if not self._baseline.is_as_at_start(name, blob)]
        inputs, start = self.manifest.inputs if self.manifest else {}, self._baseline.start
        edited += [x for x in inputs if x in start and str(start[x].digest) != inputs[x]]
        if edited:
            # Only a manifest, or an operator's step, shows that nothing else changed them.
            tell = _log.warning if self.manifest is not None or self._by_operator else warn
            tell(
                f"The script's value of {listed(edited)} is used, which differs from that at the "
                f"{self._step}."
            )

    def _resumed(self, name: str, live: DBReader, saved: DBReader) -> DBReader:
        """Take only the position: the init net knows where the dataset is today."""
        if (saved.shard_id, saved.num_shards) != (live.shard_id, live.num_shards):
            warn(
                f"In the {self._step}, {name!r} reads shard {saved.shard_id} of "
                f"{saved.num_shards}, and now it reads shard {live.shard_id} of {live.num_shards}. "
                "Its position does not carry over."
            )
            return live
        moved = live.at(saved.position)
        moved.open()
        return moved
