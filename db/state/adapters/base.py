"""What an adapter tells of a framework's value: what it holds, and how to put that back.

After a restore, the value behaves as the saved one did; or the restore raises, and nothing has
changed. So an adapter either checks first and writes last, or changes things and can undo that.
"""

import abc
import contextlib
import enum
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from blobnet.base.dtypes import Tensor
from blobnet.db.state.paths import Path
from blobnet.db.state.portions import Portion
from blobnet.db.state.saved import Saved

# JSON data that is stored beside a value, and must come back with it.
Traits: TypeAlias = dict[str, Any]
# By the `id` of each array in a state, the names that it has there.
Names: TypeAlias = Mapping[int, list[str]]

TIED = "is tied, but not in the db"


class Stage(enum.IntEnum):
    """The order in which objects take their state. Arrays are filled after all of them."""

    # These two can be undone exactly, so they run even when a misfit is known, to list their own.
    MODULES = enum.auto()
    OPTIMIZERS = enum.auto()
    # Before objects, which may look at a config as they load.
    VALUES = enum.auto()
    OBJECTS = enum.auto()
    # Last, since the others may draw random numbers as they load.
    GENERATORS = enum.auto()


class Fit(Protocol):
    """One restore, as an adapter sees it."""

    # Takes what puts things back, should any part of the restore fail.
    undo: contextlib.ExitStack

    @property
    def names(self) -> Names: ...

    @property
    def is_refused(self) -> bool:
        """Whether a misfit has been found that will make the restore fail."""

    def entries(
        self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path, *, in_place: bool
    ) -> dict[Any, Any]:
        """Give what should stand under each key of `old`."""

    def match(self, old: Any, new: Any, path: Path, *, in_place: bool = True) -> Any:
        """Give what should stand in place of `old`, which is left alone unless `in_place`."""

    def fill(self, leaf: "Leaf", saved: Saved) -> bool:
        """Have `leaf` filled at the end. Gives false if it is already to hold other values."""

    def value(self, new: Any) -> Any:
        """Give what was saved, as it comes back without a template."""

    def attempt(self, stage: Stage, path: Path, change: Callable[[], object]) -> None:
        """Have `change` made in its turn. It may raise."""

    def write(self, change: Callable[[], object], *, first: bool = False) -> None:
        """Have `change` made once all attempts have succeeded. Only the `first` may fail."""

    def selects(self, path: Path) -> bool:
        """Tell whether the caller asked for this entry."""

    def missing(self, path: Path, leaf: "Leaf | None" = None) -> None:
        """A `leaf` is not missed if it is filled under another name, to which it is tied."""

    def extra(self, path: Path) -> None: ...

    def ignore(self, path: Path) -> None:
        """Say that a stored entry fills nothing, and need not."""

    def misfit(self, path: Path, cause: str) -> None: ...

    def mismatch(self, old: Any, new: Any, path: Path) -> None: ...


class Leaf(abc.ABC):
    """An array whose elements are one blob. The array's class must have `shape`."""

    # Of its node in the tree: "blob" for NumPy, and otherwise its framework's top-level module.
    kind: str

    def __init__(self, value: Any) -> None:
        self.value = value

    @abc.abstractmethod
    def describe(self) -> str:
        """Give its type and shape, alike for every framework, as in `float32[2, 3]`."""

    @abc.abstractmethod
    def on_host(self) -> Tensor:
        """Give its elements, without a copy if they are on the host. Raises `TypeError`."""

    def is_distributed(self) -> bool:
        """Whether it belongs to several processes, which must then save it together."""
        return False

    def portion(self) -> Portion | None:
        """Give the boxes that lie here, if it is not in one piece. Raises `TypeError`."""
        return None

    def is_steady(self) -> bool:
        """Whether what `on_host` and `portion` give never changes, and so need not be copied."""
        return False

    def traits(self) -> Traits:
        return {}

    def identity(self) -> Hashable:
        """Give a value that two arrays share only if they are tied."""
        return id(self.value)

    def is_writable(self) -> bool:
        """Whether `write` can fill it in place. If not, its container gets a `replacement`."""
        return False

    def wanted(self, saved: Saved) -> Saved:
        """Give the part of a stored array that `write` takes. No other part of it is read."""
        return saved

    def write(self, saved: Saved) -> None:
        """Fill it from a stored array that has been checked, and is known to fit."""
        raise NotImplementedError

    def place(self) -> Hashable:
        """Give a value that two arrays share only if one replacement serves for both."""
        return self.kind

    @abc.abstractmethod
    def replacement(self, saved: Saved) -> Any:
        """Give a new array of the saved elements, of this one's framework and in its place."""


class Holder(abc.ABC):
    """An object that stands in a state for what it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @abc.abstractmethod
    def state(self) -> Any:
        """Give what it holds, which may be anything that a state can."""

    def share(self) -> Any:
        """As `state`, when several ranks save together. This may use any of `marks`."""
        return self.state()

    def is_distributed(self) -> bool:
        """Whether it holds a distributed array that is not among its `members`."""
        return False

    def watch(self) -> None:
        """Start to note what `state` will need, if the object does not keep that itself."""
        return

    def describe(self) -> str:
        return f"a {type(self.value).__name__}"

    def traits(self, names: Callable[[], Names]) -> Traits:
        """With a "type" among these, `adapters.revive` makes the object without a template."""
        return {}

    def changes_in_place(self) -> bool:
        """If not, `fit` gives a new one."""
        return True

    def members(self) -> Mapping[Any, Any]:
        """Give its own arrays and objects by name, as far as that runs none of the user's code."""
        return {}

    def samples(self) -> Mapping[Any, Any]:
        """Give values that show the user's classes in its state. No other rank takes part."""
        return self.members()

    @abc.abstractmethod
    def fit(self, new: Any, path: Path, fit: Fit, *, in_place: bool) -> Any:
        """Arrange for it to hold `new`, and give what should stand in its place.

        Unless `in_place`, it is part of the state that another object gave and will be given.
        """


# Takes a run's state with its blobs, and tells what that leaves out.
Audit: TypeAlias = Callable[[Any, Mapping[str, Any]], Iterable[str]]


class Adapter(NamedTuple):
    """All that blobnet knows of a framework. Its module has one, called `ADAPTER`.

    Attributes:
        adapt: Wraps one of the framework's arrays or objects, and gives None for any other value.
        build: Makes one of its arrays where there is no template to fill. The second argument
            gives the arrays that the template has elsewhere.
        revive: Makes one of its objects from `Holder.traits` and a state, without a template.
        new_audit: Starts the checks of one run.
    """

    adapt: Callable[[Any], Leaf | Holder | None]
    build: Callable[[Saved, Callable[[], Sequence[Any]]], Any]
    revive: Callable[[Mapping[str, Any], Any], Any] = lambda traits, state: state
    new_audit: Callable[[], Audit] | None = None
