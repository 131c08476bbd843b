"""Names that are made up for the user, and so may differ when a script is run again or edited."""

import collections
import re
import threading
from collections.abc import Iterable

from blobnet.runtime.schemas.schema import operators


class UniqueNames:
    """Hands out `name`, then `name_1`, `name_2` and so on."""

    def __init__(self) -> None:
        self._uses: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    def claim(self, wanted: str) -> str:
        with self._lock:
            name = wanted
            while name in self._uses:
                self._uses[wanted] += 1
                name = f"{wanted}_{self._uses[wanted]}"
            self._uses[name] = 0
            return name


_net_names = UniqueNames()
# Their last parts. What comes before a slash cannot be told from a name scope.
_nets: set[str] = set()
# What `Net.NextName` has been asked to put after a net's name.
prefixes: set[str] = set()

# The numbers that `Net.NextBlob`, backward passes and Caffe2's optimizers hand out.
_NUMBERED = re.compile(r"(?:(?<=_auto_)|(?<=_autosplit_))\d+|(?<=Optimizer_)\d+(?=_)")


def claim_net_name(wanted: str) -> str:
    name = _net_names.claim(wanted)
    _nets.add(name.rpartition("/")[2])
    return name


class MadeUpNames:
    """Tells the blobs that this process's nets, or `nets`, have named from those that users have.

    With `of_any_net`, it goes by the form of a name alone, as it must for another process's.
    """

    def __init__(self, nets: Iterable[str] = (), *, of_any_net: bool = False) -> None:
        self._nets, self._of_any_net = {name.rpartition("/")[2] for name in nets}, of_any_net
        stems = "|".join(map(re.escape, sorted({*operators, *prefixes}, key=len, reverse=True)))
        self._form = re.compile(
            rf"(?<![^/])(?P<net>[^/]+)(?P<stem>/(?:{stems})(?![^\W_])|_blob(?=_\d))(?:_\d+)?"
        )

    def family(self, name: str) -> str | None:
        """Give what is left of a made-up name without its net and numbers; None for any other."""
        erased = self._form.sub(lambda found: self._erased(found, found["stem"]), name)
        erased = _NUMBERED.sub("*", erased)
        return None if erased == name else erased

    def without_net(self, name: str) -> str:
        return self._form.sub(lambda x: self._erased(x, x[0].removeprefix(x["net"])), name)

    def given(self, name: str) -> str:
        """Give the name if a user chose it, and otherwise nothing."""
        return name if self.family(name) is None else ""

    def _erased(self, found: re.Match[str], rest: str) -> str:
        # Backward passes and brew put an underscore before the names that they derive.
        net = {found["net"], found["net"].lstrip("_")}
        is_ours = self._of_any_net or net & _nets or net & self._nets
        return f"*{rest}" if is_ours else found[0]
