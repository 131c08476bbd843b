"""The errors that blobnet raises, and help with wording them."""

import sys
import warnings
from collections.abc import Iterable


class Error(RuntimeError):
    """The base class of blobnet's errors, and a subclass of `RuntimeError`.

    The error for a missing checkpoint is also a `FileNotFoundError`, and the error for a missing
    blob is also a `KeyError`.
    """


class CorruptDBError(Error):
    """A checkpoint, database or model file is damaged: its contents are not what was saved.

    Attributes:
        blob: The name of the damaged entry, or None if that is not known.
        cause: The part of the message that says what is wrong, or None if it is not available
            apart.
    """

    # The parts of the message, for reports that list many faults.
    blob: str | None = None
    cause: str | None = None


class NotADBError(Error):
    """A location holds text, or nothing that is known. In a run's step, damage may leave that."""


class MissingDBError(Error, FileNotFoundError):
    """There is no db at a location."""


class MissingBlobError(Error, KeyError):
    """A workspace or a db has no blob of that name."""

    def __str__(self) -> str:
        # KeyError would put the whole message in quotes.
        return str(self.args[0])


class UnexpectedNaNError(Error):
    """A save was planned on the guess that an array has no NaN. Its planner tries again."""


class StoreError(OSError):
    """An object store refused or failed. The text gives the cause and the next step."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep in blobnet the cause was found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("blobnet."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def printable(text: object) -> str:
    """Spell out the characters that a terminal would act on, or not show."""
    spelled = str(text)
    if spelled.isprintable():
        return spelled
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in spelled)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Give a sentence that suggests the closest of `known`, with a leading space, or ""."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known if candidate != name}
    closest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[closest[0]]!r}?" if closest else ""


def listed(names: Iterable[object]) -> str:
    """Quote names for a message. `repr` also keeps control characters off the terminal."""
    return ", ".join(map(repr, names))


def damage(location: str, cause: str, blob: str | None = None) -> CorruptDBError:
    what = location if blob is None else f"blob {blob!r} from {location}"
    error = CorruptDBError(
        f"Cannot load {what}: {cause}. It is damaged; use another copy or an earlier checkpoint."
    )
    error.blob, error.cause = blob, cause
    return error
