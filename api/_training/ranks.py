"""Training on several ranks: which of them work together, and what state is each one's own."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from blobnet._training.fingerprints import fingerprint
from blobnet._training.updates import Updates, computed_from
from blobnet.base.errors import Error
from blobnet.db.ranks import mpi
from blobnet.db.ranks.groups import ALONE, Group
from blobnet.db.runs.checkpointer import Checkpointer, writers_of
from blobnet.db.state.flat_state import flatten
from blobnet.db.state.marks import PerRank
from blobnet.db.state.portions import arrays_in
from blobnet.db.state.stores import is_object
from blobnet.ops.collectives import COLLECTIVE_TYPES
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef


class Ranks:
    """The ranks that take each step together: those of the net's collectives, or of its run."""

    def __init__(self, net: NetDef, run: Checkpointer | None) -> None:
        self._ops = net.op
        collectives = [op for op in dataflow.walk(net.op) if op.type in COLLECTIVE_TYPES]
        writers = None if run is None else writers_of(run, shards_by_default=bool(collectives))
        self.group: Group = mpi.world() if collectives else writers or ALONE
        if run is not None and (writers or ALONE).size != self.group.size:
            raise Error(
                f"{self.group.size} ranks train net {net.name!r} together, so all must write "
                f"{run.location} together. Give its Checkpointer or Checkpoint operator "
                "db_type='shards'."
            )
        self._may_grow = bool(collectives) and writers is not None
        self._common = computed_from(net.op, dataflow.written(collectives)) if collectives else ()
        updates = Updates(net.op if collectives else [])
        # These are never marked, so that a save refuses replicas that have drifted apart.
        self._replicated = () if updates.gradients else updates.parameters

    def marked(self, blobs: Mapping[str, object], arriving: Iterable[str]) -> dict[str, object]:
        """Mark the blobs that are this rank's own. Through `arriving`, data enters the net."""
        own: Collection[str] = ()
        if self.group.size > 1:
            own = self._differing(blobs)
        elif self._may_grow:
            # There is no rank to compare with, but more may resume this run.
            from_data = computed_from(self._ops, arriving).difference(self._common)
            own = {name for name in from_data if isinstance(blobs.get(name), np.ndarray)}
        return {name: PerRank(blob) if name in own else blob for name, blob in blobs.items()}

    def _differing(self, blobs: Mapping[str, object]) -> set[str]:
        free = [name for name in blobs if name not in self._replicated]
        first, *others = self.group.gather(lambda: {n: _digest(blobs[n]) for n in free}, "saving")
        return {name for name in free if any(x.get(name) != first.get(name) for x in others)}


def _digest(blob: object) -> object:
    if not is_object(blob):
        return fingerprint(blob)
    flat = flatten({"state": blob}, "a checkpoint")
    parts = (part for blob in flat.blobs.values() for part in arrays_in(blob) or [blob.data])
    return repr(flat.notes), list(map(fingerprint, parts))
