"""The calls that go to obstore, by URL. It hangs after a `fork`, so a child uses a helper."""

import contextlib
import errno
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from blobnet.db.drivers import filesystem
from blobnet.db.drivers.base import Buffer
from blobnet.db.drivers.helper import Helper
from blobnet.db.errors import Error, StoreError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_")
# obstore's messages quote the server, which may quote credentials, so only these parts are used.
_STATUS = re.compile(r"status code: (\d{3}[A-Za-z ]*):(?:.*?<Code>([A-Za-z]{1,40})</Code>)?", re.S)
_SYSTEM_ERROR = re.compile(r"os error (\d+)")
_PAST_THE_END = re.compile(r"code: 416|StartTooLarge")


class Version(NamedTuple):
    e_tag: str | None
    version: str | None


class ChangedError(FileNotFoundError):
    """An object is not in the version that was expected."""


def _translating(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(call)
    def translated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return call(*args, **kwargs)
        except Error:
            raise
        except Exception as error:
            failure = _in_our_words(error)
        # Outside the handler, so that the original is not chained to it and printed.
        raise failure

    return translated


def _in_our_words(error: Exception) -> Exception:
    kind, text = type(error).__name__, str(error)
    status, code = found.groups() if (found := _STATUS.search(text)) else (None, None)
    if kind in ("AlreadyExistsError", "PreconditionError"):
        return ChangedError(errno.ENOENT, "it has been replaced")
    if _PAST_THE_END.search(text):
        return EOFError()
    if code == "NoSuchBucket":
        return StoreError("there is no such bucket. Check its name, or create it")
    if isinstance(error, FileNotFoundError) or "NotADirectory" in text:
        return FileNotFoundError(errno.ENOENT, "the store has nothing there")
    if kind in ("PermissionDeniedError", "UnauthenticatedError"):
        advice = "Check the credentials in the environment, and what they allow"
        return StoreError(f"the store refused access ({code or status or kind}). {advice}")
    if status:
        return StoreError(f"the store answered {status}, {code or 'with no reason'}. Try again")
    if "BadScheme" in text:
        return StoreError("the endpoint is plain HTTP. Use HTTPS, or set AWS_ALLOW_HTTP=true")
    if kind in ("InvalidPathError", "ValueError"):
        return StoreError("no part of a key may be empty, '.' or '..'. Check the location")
    number = _SYSTEM_ERROR.search(text)
    cause = os.strerror(int(number[1])) if number else "no answer" if "HTTP" in text else kind
    return StoreError(f"the store failed ({cause}). Check its endpoint, credentials and network")


class Store:
    """Methods raise `FileNotFoundError` or `StoreError`. obstore has already retried by then."""

    @_translating
    def get(self, url: str) -> tuple[bytes, Version]:
        bucket, key = _split(url)
        answer = bucket.get(key)
        version = Version(answer.meta["e_tag"], answer.meta["version"])
        return bytes(answer.bytes()), version

    @_translating
    def get_range(self, url: str, start: int, size: int, e_tag: str | None) -> Buffer:
        """Give at most `size` bytes. Raises `EOFError` past the end."""
        bucket, key = _split(url)
        options = {"range": (start, start + size)} | ({"if_match": e_tag} if e_tag else {})
        return cast(Buffer, bucket.get(key, options=options).bytes())

    @_translating
    def head(self, url: str) -> tuple[int, str | None]:
        """Give an object's size and its tag."""
        bucket, key = _split(url)
        about = bucket.head(key)
        return about["size"], about["e_tag"]

    @_translating
    def put(self, url: str, data: Buffer) -> None:
        bucket, key = _split(url)
        bucket.put(key, data, use_multipart=False)
        _make_durable(url)

    @_translating
    def put_over(self, url: str, data: bytes, old: Version | None) -> None:
        """Put, unless the object has changed since `old`. Some stores cannot tell, and just put."""
        bucket, key = _split(url)
        try:
            bucket.put(key, data, mode="create" if old is None else old._asdict())
        except Exception as error:
            if not isinstance(error, NotImplementedError) and "code: 501" not in str(error):
                raise
            bucket.put(key, data, use_multipart=False)
        _make_durable(url)

    @_translating
    def copy(self, url: str, target: str) -> None:
        bucket, key = _split(url)
        bucket.copy(key, _split(target)[1])
        _make_durable(target)

    @_translating
    def delete(self, folder: str, names: Sequence[str]) -> None:
        bucket, prefix = _split(folder)
        if names:
            with contextlib.suppress(FileNotFoundError):
                bucket.delete([f"{prefix}/{name}" for name in names])
        if folder.startswith("file:"):
            for inner in sorted({*map(os.path.dirname, names), ""}, reverse=True):
                with contextlib.suppress(OSError):
                    os.rmdir(f"/{prefix}/{inner}")

    @_translating
    def keys(self, folder: str) -> list[str]:
        """Give the names of all objects under a folder, at any depth."""
        bucket, prefix = _split(folder)
        found = bucket.list(prefix, chunk_size=1000).collect()
        return [about["path"].removeprefix(f"{prefix}/") for about in found]

    @_translating
    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """Give the names of the objects, and of the folders, directly in a folder."""
        bucket, prefix = _split(folder)
        found = bucket.list_with_delimiter(prefix)
        objects = [os.path.basename(about["path"]) for about in found["objects"]]
        return objects, list(map(os.path.basename, found["common_prefixes"]))


def _make_durable(url: str) -> None:
    """obstore does not sync the files of a file:// store."""
    if url.startswith("file:"):
        path = f"/{_split(url)[1]}"
        for each in (path, os.path.dirname(path), os.path.dirname(os.path.dirname(path))):
            filesystem.current.sync(each)


def _split(url: str) -> tuple[Any, str]:
    """Give a bucket and a key. The key is taken as it is written, with no decoding."""
    scheme, _, rest = url.partition("://")
    parts = [part for part in rest.split("/") if part]
    if scheme in ("file", "memory"):
        return _bucket(f"{scheme}:///"), "/".join(parts)
    # Over HTTP, a bucket's name may follow the host's.
    named_by = 2 if scheme.startswith("http") and len(parts) > 2 else 1
    settings = (item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    root = f"{scheme}://{'/'.join(parts[:named_by])}"
    return _bucket(root, *settings), "/".join(parts[named_by:])


@functools.cache
def _bucket(root: str, *settings: object) -> Any:
    """Kept for its connections. obstore reads the settings itself; new ones need a new store."""
    try:
        from obstore.store import from_url
    except ImportError:
        raise Error(f"{root} needs obstore. Run `pip install 'blobnet[objects]'`.") from None
    return from_url(root)


def current() -> Store:
    return _of_process(os.getpid())


@functools.cache
def _of_process(pid: int) -> Store:
    return cast(Store, Helper(Store)) if _threads_are_lost else Store()


def exists(url: str) -> bool:
    try:
        current().head(url)
    except FileNotFoundError:
        return False
    return True


def _after_fork() -> None:
    global _threads_are_lost
    _threads_are_lost = "obstore" in sys.modules


_threads_are_lost = False
os.register_at_fork(after_in_child=_after_fork)
