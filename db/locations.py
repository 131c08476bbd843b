"""Where a db is: a path, or a URL."""

import os
import re
from typing import TypeAlias

from blobnet.db.errors import Error

Location: TypeAlias = str | os.PathLike[str]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HOLDS_SECRET = re.compile(
    r"""
      https?://[^/]*@                 # A user, who may be a token.
    | (?!https?:)[^/]*//[^/:]*:.*@    # A password, which may hold slashes.
    | [^/]*//[^/:]*:(?!\d*/).*@       # The same, where it cannot be a port.
    | [^?]*\?.*(sig|token|key|credential|secret|password)[\w-]{,40}=
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def scheme(location: str) -> str | None:
    """Give a URL's scheme, or None for a path."""
    found = _URL.match(location)
    return found[1].lower() if found else None


def checked(path: Location) -> str:
    """Give a location as a string that is safe to put in messages."""
    try:
        location = os.fsdecode(path)
    except TypeError:
        raise Error(f"A location must be a path, not a {type(path).__name__}.") from None
    if not location or "\0" in location:
        raise Error(f"{location!r} is not a path. Give the location of a file.")
    if scheme(location) and _HOLDS_SECRET.match(location):
        raise Error(
            f"This {scheme(location)}:// location holds credentials, which would end up in logs. "
            "Take them out, and give them in the environment, as in AWS_ACCESS_KEY_ID."
        )
    return location


def absolute(location: str) -> str:
    """Give the one spelling of a location, which a later `chdir` does not move."""
    if scheme(location) is None:
        return os.path.abspath(location)
    start, _, rest = location.partition("://")
    return f"{start}://{rest.rstrip('/') or rest[:1]}"
