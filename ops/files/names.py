"""How the file operators name dbs and blobs."""

import collections
from collections.abc import Iterable

from blobnet.base.errors import listed
from blobnet.db import locations
from blobnet.runtime import Error


def locate(root: str, db: str, absolute_path: bool) -> str:
    """As in Caffe2, a path lies under the root folder even if it starts with a slash."""
    if not db:
        raise Error("it names no db. Give it a path")
    if absolute_path or locations.scheme(db):
        return locations.checked(db)
    return locations.checked(db if root == "." and not db.startswith("/") else f"{root}/{db}")


def stripped(name: str, prefix: str) -> str:
    """Drop everything through the first `prefix`, wherever in the name that is."""
    return name.partition(prefix)[2] if prefix and prefix in name else name


def refuse_repeats(names: Iterable[str], what: str) -> None:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise Error(f"{what} must differ, but {listed(repeated)} comes more than once")
