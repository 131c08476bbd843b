"""From a URL to obstore's client for its bucket, and the key in that."""

import functools
import os
from datetime import timedelta
from typing import Any

from blobnet.base.errors import Error
from blobnet.db import locations

_AZURE = ("az", "adl", "azure", "abfs", "abfss")
SCHEMES = ("s3", "s3a", "gs", *_AZURE, "http", "https", "file", "memory")

_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_")
# With obstore's own pauses, the same failure takes anything from two seconds to a minute to show.
_RETRIES: Any = {
    "max_retries": 10,
    "retry_timeout": timedelta(minutes=1),
    "backoff": {"base": 4, "max_backoff": timedelta(seconds=2)},
}


def split(url: str) -> tuple[Any, str]:
    root, key = _parse(url)
    # What is in memory must outlive a change of the settings.
    names = () if root == "memory:///" else (n for n in os.environ if n.startswith(_SETTINGS))
    return _client(root, *((name, os.environ.get(name)) for name in names)), key


def key_in(url: str) -> str:
    return _parse(url)[1]


def _parse(url: str) -> tuple[str, str]:
    """The key is taken as it is written, with no decoding."""
    scheme, rest = locations.scheme(url), url.partition("://")[2]
    parts = [part for part in rest.split("/") if part]
    if scheme == "memory" or (scheme == "file" and rest.startswith("/")):
        return f"{scheme}:///", "/".join(parts)
    if scheme == "file" or not rest.partition("/")[0]:
        raise Error(f"Cannot use {url}: write it as in s3://bucket/key, or as file:///whole/path.")
    # Over HTTP, a bucket's name may follow the host's.
    named_by = 2 if scheme in ("http", "https") and len(parts) > 2 else 1
    return f"{scheme}://{'/'.join(parts[:named_by])}", "/".join(parts[named_by:])


@functools.cache
def _client(root: str, *settings: object) -> Any:
    """Kept for its connections. obstore reads the settings itself; new ones need a new client."""
    try:
        from obstore.store import from_url
    except ImportError:
        raise Error(f"{root} needs obstore. Run `pip install 'blobnet[objects]'`.") from None
    if root.startswith("file:"):
        from blobnet.db.drivers.objects.disk import Disk

        return Disk(from_url(root))
    options: Any = {"allow_http": True} if root.startswith("http:") else None
    return from_url(root, client_options=options, retry_config=_RETRIES)
