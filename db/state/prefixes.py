"""`rename=` as a mapping: which stored names each of its prefixes stands for."""

import re
from collections.abc import Iterable, Mapping

from blobnet.base.errors import Error
from blobnet.db.state.wrappers import bare

_AT_THE_START, _AT_ANY_KEY, _AT_THE_LAST_KEY = "^", "(?<![^/])", "(?<![^/])(?=[^/]*$)"
_AT_A_SEPARATOR = "(?:(?<=[./])|(?![^./]))"


class Prefixes:
    """Gives a joined name's new one, by the longest prefix that it has.

    A prefix has the narrowest meaning that fits a stored name. So "head" leaves "head2.bias" alone
    if there is a "head.bias", and "step" leaves an optimizer's steps alone if the state has one.
    """

    def __init__(self, mapping: Mapping[str, str | None]) -> None:
        is_valid = isinstance(mapping, Mapping) and all(
            isinstance(old, str) and isinstance(new, str | None) for old, new in mapping.items()
        )
        if not is_valid:
            raise Error(
                f"rename must map prefixes to prefixes, or be a function, not {mapping!r:.80}."
            )
        self._mapping = dict(sorted(mapping.items(), key=lambda pair: -len(pair[0])))
        self._unmet = {old: None for old, new in mapping.items() if new is None}
        self.settle(())

    def settle(self, stored: Iterable[str]) -> None:
        spellings = {spelling for name in stored for spelling in (name, bare(name))}
        self._patterns = {}
        for old, new in self._mapping.items():
            meanings = _meanings(old, new)
            fitting = (meaning for meaning in meanings if any(map(meaning.search, spellings)))
            self._patterns[old] = next(fitting, meanings[:2][-1])

    def __call__(self, name: str) -> str | None:
        plain = bare(name)
        for old, new in self._mapping.items():
            if found := self._patterns[old].search(name) or self._patterns[old].search(plain):
                self._unmet.pop(old, None)
                if new is None:
                    return None
                start, rest = found.string[: found.start()] + new, found.string[found.end() :]
                is_doubled = old and start[-1:] in "./" and rest.startswith((".", "/"))
                return start + rest[bool(is_doubled) :]
        return name

    def exempts(self, name: str) -> bool:
        """Tell whether a template's entry is left out, and nothing is moved into its place."""
        if self(name) is not None:
            return False
        targets = (new for old, new in self._mapping.items() if old and new)
        return not any(_meanings(new, None)[1].search(name) for new in targets)

    def unmet(self) -> list[str]:
        """Give the prefixes that were to be left out, but that no name has had."""
        return list(self._unmet)


def _meanings(old: str, new: str | None) -> list[re.Pattern[str]]:
    if not old:
        # To put something before the names of a module's tensors, only the last key will do.
        return [re.compile(_AT_THE_START if "/" in (new or "") else _AT_THE_LAST_KEY)]
    return [
        re.compile(start + re.escape(old) + end)
        for end in (_AT_A_SEPARATOR, "")
        for start in (_AT_THE_START, _AT_ANY_KEY)
    ]
