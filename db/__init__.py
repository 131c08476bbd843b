"""The interface for adding a storage backend, called a driver.

A driver stores records of bytes in a key-value database, and knows nothing of tensors. Subclass
`Driver`, or `LocalDriver` for a file or a folder, along with `Reader` and `Writer`. Register it
with `register_driver`, and test it with `blobnet.db.contract.DriverContract`. The other modules of
this package are internal.
"""

from blobnet.db.drivers import register_driver
from blobnet.db.drivers.base import Driver, Reader, Record, Writer
from blobnet.db.drivers.local import LocalDriver
from blobnet.db.ranks import exits as _exits

__all__ = ["Driver", "LocalDriver", "Reader", "Record", "Writer", "register_driver"]

# Now, since a rank may end before its first call.
_exits.watch()
