"""obstore's errors in our words. Its own quote the server, which may quote credentials."""

import errno
import functools
import os
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from blobnet.base.errors import Error, StoreError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Only what these match is taken from a message.
_STATUS = re.compile(r"status code: (\d{3})(?:.*?<Code>([A-Za-z]{1,40})</Code>)?", re.S)
_SYSTEM_ERROR = re.compile(r"\bcode: (\d+),\s+kind: ")

_WRONG_REGION = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "PermanentRedirect",
)
_STALE_TOKEN = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")


class ChangedError(FileNotFoundError):
    """An object is not in the version that was expected."""


def translating(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(call)
    def translated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return call(*args, **kwargs)
        except (ChangedError, Error, MemoryError):
            raise
        except BaseException as error:
            # A panic in Rust, as on a key that no header can hold, is no `Exception`.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            failure = _in_our_words(error)
        # Outside the handler, so that the original is not chained to it and printed.
        raise failure

    return translated


def _in_our_words(error: BaseException) -> Exception:
    kind, text = type(error).__name__, str(error)
    status, code = found.groups() if (found := _STATUS.search(text)) else (None, None)
    number = int(found[1]) if (found := _SYSTEM_ERROR.search(text)) else None
    if isinstance(error, OSError):
        number = error.errno or number
    if kind in ("AlreadyExistsError", "PreconditionError"):
        return ChangedError(errno.ENOENT, "it has been replaced")
    if status == "416" or "source: StartTooLarge" in text:
        return EOFError()
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return StoreError("there is no such bucket. Check its name, or create it")
    if isinstance(error, FileNotFoundError) or number == errno.ENOTDIR:
        return FileNotFoundError(errno.ENOENT, "the store has nothing there")
    return StoreError(_cause(error, status, code, number))


def _cause(error: BaseException, status: str | None, code: str | None, number: int | None) -> str:
    answer, text = " ".join(filter(None, (status, code))), str(error)
    # S3 redirects to no location, which obstore reports without the status.
    if code in _WRONG_REGION or "redirect without LOCATION" in text:
        return "the bucket is in another region. Set AWS_REGION to the bucket's"
    if code in _STALE_TOKEN:
        advice = "Renew the credentials in the environment, with AWS_SESSION_TOKEN"
        return f"the store answered {answer}, so the token has expired or is wrong. {advice}"
    if code == "RequestTimeTooSkewed":
        return f"the store answered {answer}. Set this machine's clock right"
    if status in ("401", "403"):
        advice = "Check the credentials in the environment, and what they allow"
        return f"the store refused access ({answer}). {advice}"
    if answer == "400":
        # The answer to a HEAD has no body to tell these apart.
        return "the store answered 400. Check that the credentials have not expired, and the region"
    if status:
        is_passing = status.startswith("5") or status == "429"
        advice = "Try again later" if is_passing else "Check its endpoint and region"
        return f"the store answered {answer}. {advice}"
    if "BadScheme" in text:
        return "the endpoint is plain HTTP. Use HTTPS, or set AWS_ALLOW_HTTP=true"
    if "Could not parse path" in text or isinstance(error, UnicodeError):
        return "a key may hold no control character, and no part '.' or '..'. Check the location"
    if text.startswith("Generic LocalFileSystem") or isinstance(error, OSError):
        return f"{os.strerror(number or errno.EIO)}. Check the path, and its disk"
    if number or "HTTP error" in text:
        cause = os.strerror(number) if number else "no answer"
        return f"the store cannot be reached ({cause}). Check its endpoint, and the credentials"
    return f"the store failed ({type(error).__name__}). Check its settings in the environment"
