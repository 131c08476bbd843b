"""The kinds of everyday value that a state may hold, and how to find the kind of a value.

A file can only choose among these kinds, and among the classes in the caller's template.
"""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# For values other than arrays, which have adapters.
# By the prefix of their kinds' names. A framework's table counts only if the caller imported it.
_FRAMEWORKS = {"numpy": "numpy", "torch": "pytorch", "jax": "jax", "omegaconf": "omegaconf"}
_BASIC = (type(None), bool, int, float, complex, str, bytes, dict, list, tuple)


class RefusalError(Exception):
    """The text says why the entry at hand cannot be saved, and what to do."""


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    """A value is stored as its contents, which stand in for it wherever it cannot be made.

    If the contents are a dict or a list, the value is a container: they may hold anything that a
    state can, and their entries have names. Details hold no arrays and no objects.
    """

    # As stored. What comes before a dot is the framework that has to be imported.
    name: str
    # The one class whose instances are of this kind, or a test of a class.
    of: type | Callable[[type], bool]
    # The type of the contents.
    form: type
    contents: Callable[[Any], Any]
    # Gives a value from the contents and the details. A user's class is passed before them.
    make: Callable[..., Any]
    details: Callable[[Any], tuple[Any, ...]] = lambda value: ()
    # Has a value take contents and details in place, if `is_mutable` says that it can.
    put: Callable[..., object] | None = None
    is_mutable: Callable[[Any], bool] = lambda value: True
    # Gives a live value's like with other contents and details, where `make` would lose something.
    remake: Callable[..., Any] | None = None
    # Whether its class is the user's, and so known only from a template. Its name is stored.
    is_users: bool = False
    # For a class of the user's: the details' types. Those of others are checked by making one.
    detail_forms: tuple[Any, ...] = ()
    # Gives the keys that a container's class calls for.
    fields: Callable[[type], tuple[str, ...]] | None = None
    # Whether a live value's entries have no say in what fits, as a config's "???" has none.
    is_untyped: bool = False
    # For a kind whose values are themselves classes: all of them, by name.
    classes: Callable[[], Mapping[str, type]] = dict

    @property
    def is_container(self) -> bool:
        return self.form in (dict, list)

    def parts(self, value: Any) -> tuple[Any, ...]:
        """Give what is stored beside the contents."""
        return (*[type(value).__name__] * self.is_users, *self.details(value))

    def check(self, contents: Any, parts: tuple[Any, ...]) -> None:
        """Raise `ValueError` if what was stored cannot be of this kind."""
        # As a key, a value with fields is a tuple, and the fields' names come last.
        is_key = self.fields is not None and type(contents) is tuple
        forms = (str, *self.detail_forms, *[tuple] * is_key)
        if self.form not in (object, type(contents)) and not is_key:
            raise ValueError(f"a {self.name} is not made of a {type(contents).__name__}")
        if self.is_users and (len(parts) != len(forms) or not all(map(isinstance, parts, forms))):
            raise ValueError(f"a {self.name} has the wrong details")
        if self.is_container and not self.is_users:
            self.made(self.form(), *parts)

    def made(self, *parts: Any) -> Any:
        """As `make`, but whatever is wrong with the parts, it raises `ValueError`."""
        return _checked(self.make, *parts)

    def remade(self, like: Any, *parts: Any) -> Any:
        """Give a value like a live one, of other contents and details. Raises `ValueError`."""
        if self.remake is not None:
            return _checked(self.remake, like, *parts)
        return self.made(*[type(like)] * self.is_users, *parts)

    def takes(self, cls: type) -> bool:
        return cls is self.of if isinstance(self.of, type) else self.of(cls)

    def changes_in_place(self, value: Any) -> bool:
        return self.put is not None and self.is_mutable(value)


def _checked(make: Callable[..., Any], *parts: Any) -> Any:
    try:
        return make(*parts)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{error!r:.200}.") from error


def class_kind(name: str, classes: Callable[[], Mapping[str, type]]) -> Kind:
    """Give the kind of some classes that are used as values, such as `numpy.float32`."""

    def name_of(cls: type) -> str:
        return next(label for label, each in classes().items() if each is cls)

    def make(label: str) -> type | str:
        # Another version of the framework may lack it.
        return classes().get(label, label)

    return Kind(name, lambda cls: False, str, name_of, make, classes=classes)


@functools.cache
def _table(module: str) -> dict[str, Kind]:
    """Imported late, since most states need none of them."""
    table = importlib.import_module(f"{__package__}.values.{module}").KINDS
    return {kind.name: kind for kind in table}


def _kinds() -> Iterator[Kind]:
    imported = [module for name, module in _FRAMEWORKS.items() if sys.modules.get(name)]
    for module in (*imported, "standard", "classes"):
        yield from _table(module).values()


def kind_of(value: object) -> Kind | None:
    if isinstance(value, type):
        return next((k for k in _kinds() if any(x is value for x in k.classes().values())), None)
    cls: type = type(value)
    return kind_of_instances(cls)


@functools.lru_cache(maxsize=1024)
def kind_of_instances(cls: type) -> Kind | None:
    return None if cls in _BASIC else next((kind for kind in _kinds() if kind.takes(cls)), None)


def unwrapped(value: Any) -> Any:
    """Give an everyday container as its dict or list, which can be walked without side effects."""
    kind = kind_of(value)
    return kind.contents(value) if kind is not None and kind.is_container else value


def is_out_of_reach(name: str) -> bool:
    """Tell whether a kind is that of a framework which is not imported."""
    framework = name.partition(".")[0]
    return framework in _FRAMEWORKS and not sys.modules.get(framework)


def named(name: str) -> Kind | None:
    framework = name.partition(".")[0]
    if framework in _FRAMEWORKS:
        return _table(_FRAMEWORKS[framework]).get(name)
    return _table("standard").get(name) or _table("classes").get(name)
