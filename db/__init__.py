"""Storage. The names here are for those who write a driver; the modules are internal."""

from blobnet.db.drivers import register_driver
from blobnet.db.drivers.base import Driver, Reader, Record, Writer
from blobnet.db.drivers.local import LocalDriver
from blobnet.db.ranks import exits as _exits

__all__ = ["Driver", "LocalDriver", "Reader", "Record", "Writer", "register_driver"]

# Now, since a rank may end before its first call.
_exits.watch()
