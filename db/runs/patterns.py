"""Names that hold a step, written as for C's `printf`."""

import re

from blobnet.base.errors import Error
from blobnet.db import locations

_CONVERSION = re.compile(r"%(?:%|([-+ #0]*\d{0,3}(?:\.\d{1,3})?)(?:hh?|ll?|[jzt])?([diuxXo]))?")
_BASES = {"x": 16, "X": 16, "o": 8}


class Pattern:
    def __init__(self, text: str) -> None:
        conversions = [found for found in _CONVERSION.finditer(text) if found[0] != "%%"]
        if len(conversions) > 1 or any(found[2] is None for found in conversions):
            raise Error(
                f"{locations.checked(text)!r} is not a pattern for steps: it may hold one number, "
                "such as %d or %05d. Write %% for a percent sign."
            )
        self.holds_step = bool(conversions)
        start, end = conversions[0].span() if conversions else (len(text), len(text))
        self._before, self._after = (part.replace("%%", "%") for part in (text[:start], text[end:]))
        self._format = f"%{conversions[0][1]}{conversions[0][2]}" if conversions else ""

    def name(self, step: int) -> str:
        return self._before + (self._format % step if self._format else "") + self._after

    def step_in(self, name: str) -> int | None:
        """Give the step whose name is exactly this, if there is one."""
        digits = name[len(self._before) : len(name) - len(self._after)]
        try:
            step = int(digits, _BASES.get(self._format[-1:], 10))
        except ValueError:
            return None
        return step if step >= 0 and self.name(step) == name else None
