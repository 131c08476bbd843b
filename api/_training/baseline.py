"""What the nets say of the workspace's blobs, and how these stood when the init net had run."""

import numpy as np

from blobnet._training.fingerprints import fingerprint
from blobnet._training.net_watcher import counters
from blobnet._training.origins import Origins
from blobnet._training.roles import roles_of
from blobnet.db.records import codecs
from blobnet.ops.files.save import CHECKPOINT_TYPES
from blobnet.runtime.blob_map import BlobMap
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.names import MadeUpNames
from blobnet.runtime.proto.net_pb2 import NetDef


class Baseline:
    """Its dicts of None are sets that keep the order in which the net uses the blobs.

    Attributes:
        fixed, drawn: What the init net makes, as in `Origins`.
        needed: What the net reads before it writes it.
        scratch: What the net writes in each step before anything reads it.
        changing: What the net itself changes: parameters, moments, counters, readers.
        names: Those, and what the init net makes for the net to read. Every step holds them.
        known: Every name in the workspace or the net.
        start: The first value of each blob but those that are scratch.
        savable: Those, and stand-ins for the blobs that are saved and have no value yet.
        roles: How to know those of them whose names are made up.
    """

    def __init__(self, net: NetDef, init: NetDef, origins: Origins, workspace: BlobMap) -> None:
        blobs = workspace.snapshot()
        self.fixed, self.drawn = origins
        self.needed = dict.fromkeys(dataflow.read_before_written(net.op, wary=True))
        self.written = set(dataflow.written(net.op))
        self.known = {*blobs, *self.written, *self.needed}

        read = [name for name in self.needed if name in blobs]
        self.moved_by_reading = {name for name in read if _has_position(blobs[name])}
        changing = (name for name in read if name in self.written or name in self.moved_by_reading)
        self.changing = dict.fromkeys([*changing, *counters(net.op)])
        made = (name for name in read if name in self.fixed or name in self.drawn)
        self.names = dict.fromkeys([*self.changing, *made])
        always_written = (name for op in net.op if not dataflow.open_nets(op) for name in op.output)
        self.scratch = set(always_written).difference(self.needed, self.changing)

        self.start = {name: fingerprint(x) for name, x in blobs.items() if name not in self.scratch}
        saving = (op for op in net.op if op.type in CHECKPOINT_TYPES)
        results = {x: fingerprint(None) for op in saving for x in op.input if x in self.scratch}
        counts = dict.fromkeys(counters(net.op), fingerprint(np.zeros(1, np.int64)))
        self.savable = self.start | results | counts
        self.roles = roles_of(self.savable, net, init, MadeUpNames([net.name, init.name]))

    def is_as_at_start(self, name: str, blob: object) -> bool:
        return name in self.start and self.start[name].matches(blob)


def _has_position(value: object) -> bool:
    """Readers and counters change when they are read. A mutex stores nothing, and so cannot."""
    if isinstance(value, np.ndarray | bytes):
        return False
    content = codecs.encode(value)
    return content is not None and bool(content.data)
