"""A checkpoint's place among the others in its folder."""

import contextlib
import os
from collections.abc import Iterator

from blobnet.base.errors import CorruptDBError, Error, NotADBError
from blobnet.db import drivers, locations
from blobnet.db.access.loader import verify
from blobnet.db.drivers import filesystem


def make_room(location: str) -> None:
    if locations.scheme(location):
        return
    with drivers.explaining("write", location):
        filesystem.make_folders(os.path.dirname(locations.absolute(location)))
        # An earlier run's last.ckpt may be a link to its best checkpoint, which has to stay.
        if os.path.islink(location):
            os.unlink(location)


def remove(location: str) -> None:
    db_type = drivers.recognize(location)
    if db_type is not None or os.path.lexists(location):
        with drivers.explaining("delete", location):
            drivers.at(location, db_type or "minidb").delete(location)


@contextlib.contextmanager
def naming_another(location: str) -> Iterator[None]:
    """Add to an error about a damaged checkpoint which one to resume from."""
    try:
        yield
    except (CorruptDBError, NotADBError) as error:
        if whole := next(filter(_is_whole, _newest_beside(location)), None):
            error.args = (f"{error} The newest whole one beside it is ckpt_path={whole!r}.",)
        raise


def _newest_beside(location: str) -> list[str]:
    folder, suffix = os.path.dirname(location), os.path.splitext(location)[1]
    # An object store's listing does not tell which is newest.
    with contextlib.suppress(OSError):
        others = (os.path.join(folder, name) for name in os.listdir(folder or "."))
        files = [x for x in others if x.endswith(suffix) and os.path.isfile(x)]
        files = [x for x in files if not os.path.samefile(x, location)]
        return sorted(files, key=os.path.getmtime, reverse=True)
    return []


def _is_whole(location: str) -> bool:
    with contextlib.suppress(Error):
        return bool(verify(location))
    return False
