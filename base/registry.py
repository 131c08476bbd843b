"""Tables that a higher layer fills, without being imported before it is needed."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

Registered = TypeVar("Registered")

# Modules that add entries when they are imported.
providers: list[str] = []
# The package that holds the readers which the table of formats names.
readers = ""


class Registry(Mapping[str, Registered], Generic[Registered]):
    """Entries by name. Before a name is called absent, the providers get to add it."""

    def __init__(self) -> None:
        self._entries: dict[str, Registered] = {}

    def add(self, name: str, entry: Registered) -> None:
        self._entries[name] = entry

    def known(self) -> Mapping[str, Registered]:
        """Give the entries so far, importing nothing."""
        return self._entries

    def _complete(self) -> dict[str, Registered]:
        for module in providers:
            importlib.import_module(module)
        return self._entries

    def __getitem__(self, name: str) -> Registered:
        return self._entries[name] if name in self._entries else self._complete()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def __len__(self) -> int:
        return len(self._complete())


def import_all(package: str, last: str = "") -> None:
    """Import every module under a package, so that a new file's declarations need no listing."""
    import pkgutil

    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    names = [module.name for module in found]
    for name in sorted(names, key=lambda name: name == f"{package}.{last}"):
        importlib.import_module(name)
