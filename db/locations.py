"""Where a db is: a path, or a URL."""

import os
import re
from typing import TypeAlias

from blobnet.base.errors import Error, warn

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
        raise Error(f"A location must be a path, not {type(path).__name__}.") from None
    if not location or "\0" in location:
        raise Error(f"{location!r:.200} is not a path. Give the location of a file.")
    if scheme(location) and _HOLDS_SECRET.match(location):
        raise Error(
            f"This {scheme(location)}:// location holds credentials, which would end up in logs. "
            "Take them out, and give them in the environment, as in AWS_ACCESS_KEY_ID."
        )
    return _from_home(location) if location.startswith("~") else location


def _from_home(location: str) -> str:
    """The first release made a folder named "~". What it stored there is still found."""
    folder, last = os.path.split(location)
    stored = folder if "%" in last else location
    if not os.path.lexists(stored) or os.path.lexists(os.path.expanduser(stored)):
        return os.path.expanduser(location)
    if (meant := os.path.expanduser(location)) != location:
        warn(f"Using ./{location}, which exists, and not {meant}. Move it there, or write './~'.")
    return os.path.join(".", location)


def absolute(location: str) -> str:
    """Give the one spelling of a location, which a later `chdir` does not move."""
    if scheme(location) is None:
        # After a link, ".." leads to the parent of its target.
        head, up, rest = f"/{location}/".rpartition("/../")
        through = os.path.realpath(f"{head}/.."[1:]) if up else ""
        return os.path.abspath(f"{through}/{rest}".replace("//", "/") if up else location)
    start, _, rest = location.partition("://")
    return f"{start}://{rest.rstrip('/') or rest[:1]}"


def refuse_dangling(location: str) -> None:
    """What lies behind a link that leads nowhere is out of reach, and need not be absent."""
    path = location if scheme(location) else absolute(location)
    while not (scheme(location) or os.path.lexists(path)):
        path = os.path.dirname(path)
    if os.path.islink(path) and not os.path.exists(path):
        raise Error(
            f"Cannot reach {location}: {path} is a link to {os.readlink(path)}, which is "
            "not there. Mount or make that, or remove the link."
        )
