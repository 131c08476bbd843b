"""The entries of a state that a caller has asked for, and the names that they are to have."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

from blobnet.base.errors import Error
from blobnet.db.state import paths
from blobnet.db.state.paths import Path
from blobnet.db.state.prefixes import Prefixes
from blobnet.db.state.wrappers import bare

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]

_SEPARATOR = re.compile(r"[./]")


class Selection:
    """What `names=` and `rename=` say. A name may be an entry's old one or its new one.

    A name is a key of the state, a tuple of keys, or keys joined by "/". Unless an entry has
    exactly that name, it may also be a glob, or a prefix that ends at a "." or a "/".
    """

    def __init__(self, names: Iterable[Any] | None, rename: Rename | None = None) -> None:
        try:
            listed = [names] if isinstance(names, str) else names
            self.names = None if listed is None else dict.fromkeys(listed)
        except TypeError:
            raise Error(
                f"names must be a list of keys, or of tuples of keys, not {names!r:.80}."
            ) from None
        self.rename = rename if rename is None or callable(rename) else Prefixes(rename)
        self._loosen(self.names or ())
        # What was renamed to None, and the new names of all else; each with its parents.
        self._dropped: set[str] = set()
        self._kept: set[str] = set()
        # The new prefixes of what was chosen by its old name.
        self._moved: set[str] = set()

    @classmethod
    def of(cls, names: Iterable[Any] | None, rename: Rename | None) -> "Selection | None":
        return None if names is None and rename is None else cls(names, rename)

    def _loosen(self, names: Iterable[Any]) -> None:
        texts = {name: paths.as_name(name if type(name) is tuple else (name,)) for name in names}
        self._prefixes = {bare(text).rstrip("./"): name for name, text in texts.items()}
        globs = {name: text for name, text in texts.items() if set(text) & set("*?[")}
        self._globs = {n: re.compile(fnmatch.translate(bare(text))) for n, text in globs.items()}

    def settle(self, stored: Collection[Path]) -> None:
        """Learn which entries there are."""
        exact = {name for path in stored for name in self._exactly(path)}
        self._loosen(name for name in self.names or () if name not in exact)
        if isinstance(self.rename, Prefixes):
            self.rename.settle(map(paths.as_name, stored))

    def _exactly(self, path: Path) -> list[Any]:
        spellings = (path, paths.as_name(path), *path[: len(path) == 1])
        return [name for name in spellings if name in (self.names or ())]

    def matches(self, path: Path) -> list[Any]:
        """Give the names that stand for this entry, though not for being those of its parents."""
        found = self._exactly(path)
        if self._prefixes:
            text = bare(paths.as_name(path))
            starts = (text[: cut.start()] for cut in _SEPARATOR.finditer(f"{text}/"))
            found += [self._prefixes[start] for start in starts if start in self._prefixes]
            found += [name for name, glob in self._globs.items() if glob.match(text)]
        return found

    def names_of(self, path: Path) -> list[Any]:
        return [name for end in range(len(path)) for name in self.matches(path[: end + 1])]

    def choose(self, path: Path) -> tuple[str | None, list[Any]]:
        """Give a stored leaf's new name, or None if it is left out; and the names that chose it."""
        old = paths.as_name(path)
        found = self.names_of(path)
        new = old if self.rename is None else self._renamed(self.rename, old)
        if new is not None and new != old:
            self._moved.update(_counterparts(found, old, new))
            found = found or self.names_of(tuple(new.split("/")))
        return new if found or self.names is None else None, found

    def _renamed(self, rename: Callable[[str], str | None], old: str) -> str | None:
        try:
            new = rename(old)
        except Exception as error:
            # Or it would pass for a fault of the stored tree, which is damage.
            raise Error(f"rename failed on {old!r}: {error!r:.200}.") from error
        if not isinstance(new, str | None) or (old and new == ""):
            raise Error(
                f"rename gave {new!r:.80} for {old!r}. Give a name, or None to leave it out."
            )
        (self._dropped if new is None else self._kept).update(_with_parents(bare(new or old)))
        return new

    @property
    def has_globs(self) -> bool:
        return bool(self._globs)

    @property
    def drops_everything(self) -> bool:
        return bool(self._dropped) and not self._kept

    def unmet_prefixes(self) -> list[str]:
        return self.rename.unmet() if isinstance(self.rename, Prefixes) else []

    def takes_whole(self, path: Path) -> bool:
        return self.rename is None and self.covers(path)

    def covers(self, path: Path) -> bool:
        """Tell whether an entry of the template was asked for, and so has to be there."""
        text = bare(paths.as_name(path))
        is_dropped = text not in self._kept and (
            text in self._dropped
            or (isinstance(self.rename, Prefixes) and self.rename.exempts(text))
        )
        is_named = self.names is None or self.names_of(path) or text.startswith(tuple(self._moved))
        return bool(is_named and not is_dropped)


def _counterparts(names: Iterable[Any], old: str, new: str) -> Iterable[str]:
    """Give what the prefixes that chose an entry have become, where its end has stayed the same."""
    for name in names:
        prefix = re.split(r"[*?\[]", paths.as_name(name if type(name) is tuple else (name,)))[0]
        rest = old.removeprefix(prefix).lstrip("./")
        if rest and rest != old and new.endswith(rest):
            yield bare(new).removesuffix(bare(rest))


def _with_parents(name: str) -> Iterable[str]:
    return (name[: cut.start()] for cut in re.finditer("/", f"{name}/"))
