"""A net's state: the blobs that one step hands to the next, worked out from the nets."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from blobnet._training.ranks import Ranks
from blobnet.db import dtypes
from blobnet.db.errors import Error, listed, warn
from blobnet.db.records import codecs
from blobnet.db.state import marks
from blobnet.ops.files.readers import DBReader
from blobnet.runtime.building import dataflow
from blobnet.runtime.cells import cells_of
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.workspace import Workspace


class TrainingState:
    """The part of a workspace that a checkpoint must hold, as a `BlobStore`.

    Attributes:
        changing: What the net itself changes: parameters, moments, counters, readers.
        names: Those, and what the init net makes for the net to read.
        optional: Names that a checkpoint may lack.
        stored_as: Blobs that are stored under other names.
    """

    def __init__(
        self, net: NetDef, init: NetDef, workspace: Workspace, source: str, ranks: Ranks
    ) -> None:
        self._workspace, self._source, self._ranks = workspace, source, ranks
        needed = dataflow.read_before_written(net.op, wary=True)
        written = set(dataflow.written(net.op))
        initialised = set(dataflow.written(init.op))
        # Without an input, Iter counts on from its own output.
        counters = [
            op.output[0] for op in dataflow.walk(net.op) if op.type == "Iter" and not op.input
        ]
        blobs = workspace.snapshot()
        read = [name for name in needed if name in blobs]
        self.moved_by_reading = {name for name in read if _has_position(blobs[name])}
        self.changing = [name for name in read if name in written or name in self.moved_by_reading]
        self.changing += [name for name in counters if name not in self.changing]
        self.names = dict.fromkeys(
            [*self.changing, *(name for name in read if name in initialised)]
        )
        self._inputs = {name: cells_of(workspace)[name] for name in read}
        self._feeds = {name: blob.feeds for name, blob in self._inputs.items()}
        self._known = {*blobs, *written, *needed}
        self.optional: set[str] = set()
        self.stored_as: dict[str, str] = {}

    def snapshot(self) -> dict[str, object]:
        """Every rank must call this."""
        # An input that is fed between steps holds the next batch, which a resumed run needs too.
        fed = list(itertools.chain(*self._ranks.group.gather(self._fed, "saving")))
        names = (name for name in dict.fromkeys([*self.names, *fed]) if name in self._workspace)
        blobs = {name: self._workspace.view(name) for name in names}
        marked = self._ranks.marked(blobs, arriving=[*fed, *filter(self._is_reader, blobs)])
        return {self.stored_as.get(name, name): blob for name, blob in marked.items()}

    def _fed(self) -> list[str]:
        return [name for name, blob in self._inputs.items() if blob.feeds != self._feeds[name]]

    def _is_reader(self, name: str) -> bool:
        return isinstance(self._workspace.view(name), DBReader)

    def restore(self, blobs: Mapping[str, object]) -> None:
        renamed = {stored: name for name, stored in self.stored_as.items()}
        saved = marks.unmarked({renamed.get(name, name): blob for name, blob in blobs.items()})
        live = self._workspace.snapshot()
        if differences := list(self._differences(live, saved)):
            lines = "".join(f"\n  {difference}" for difference in differences)
            raise Error(
                f"The newest checkpoint of {self._source} does not fit this net:{lines}\n"
                "Train the net that wrote it, or give this one a folder of its own."
            )
        if lacking := [n for n in self.names if n not in saved and n not in self.optional]:
            warn(
                f"The newest checkpoint of {self._source} lacks {listed(lacking)}, which the net "
                "only reads. They keep the values that the init net gave them."
            )
        for name, blob in saved.items():
            if isinstance(blob, DBReader) and isinstance(reader := live.get(name), DBReader):
                saved[name] = self._resumed(name, reader, blob)
        self._workspace.restore(saved)
        # An input that was once fed stays state, though this run may never feed it.
        self._feeds.update(dict.fromkeys(saved.keys() - self.names.keys(), -1))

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

    def _differences(self, live: Mapping[str, Any], saved: Mapping[str, Any]) -> Iterable[str]:
        for name in self.changing:
            if name not in saved and name not in self.optional:
                yield f"missing: {name!r} is not in the checkpoint"
        for name, blob in saved.items():
            if name not in self._known:
                yield f"extra: {name!r} is only in the checkpoint"
            elif name in self.names and name in live:
                ours, theirs = dtypes.describe(live[name]), dtypes.describe(blob)
                if ours != theirs:
                    yield f"mismatched: {name!r} is {ours}, but {theirs} in the checkpoint"

    def random_state(self) -> dict[str, Any]:
        return self._workspace.random_state()

    def restore_random_state(self, state: Mapping[str, Any]) -> None:
        self._workspace.restore_random_state(state)


def _has_position(value: object) -> bool:
    """Readers and counters change when they are read. A mutex stores nothing, and so cannot."""
    if isinstance(value, np.ndarray | bytes):
        return False
    content = codecs.encode(value)
    return content is not None and bool(content.data)
