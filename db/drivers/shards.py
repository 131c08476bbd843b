"""A sharded checkpoint as drivers see it: a folder to list, rename and delete, and its manifest.

`blobnet.db.shards` writes the folder, and reads the parts.
"""

import os
import re
from collections.abc import Collection

from blobnet.base.errors import Error, damage
from blobnet.db.drivers import minidb
from blobnet.db.drivers.base import Reader, Writer
from blobnet.db.drivers.local import LocalDriver

MANIFEST = "manifest.blobnet"
PART = re.compile(r"part-[0-9a-f]{16}\.minidb")
MEMBER = re.compile(rf"(?:{re.escape(MANIFEST)}|{PART.pattern})")


class HoldsNoRecords:
    def create(self, location: str, size_hint: int = 0) -> Writer:
        raise Error(f"Cannot write records to {location}: shards hold only states. Use minidb.")

    append = open_writer = create


class Shards(HoldsNoRecords, LocalDriver):
    def open_reader(self, path: str) -> Reader:
        if os.listdir(path) and not os.path.exists(os.path.join(path, MANIFEST)):
            raise damage(path, f"its {MANIFEST} is missing")
        return minidb.MiniReader(os.path.join(path, MANIFEST))

    def owns(self, names: Collection[str]) -> Collection[str]:
        return list(filter(MEMBER.fullmatch, names))
