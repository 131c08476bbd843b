"""Modules, which own parameters and give them their names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blobnet.base.errors import Error
from blobnet.db.locations import Location
from blobnet.db.state.selection import Rename
from blobnet.nn import _pretrained
from blobnet.nn._leaves import Parameter


class Module:
    """A layer or a model. Make its parts attributes, and write `forward`, which calling it calls.

    Parts may also lie in lists, tuples and dicts. There is no need to call `super().__init__()`.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        """Give the module's results, from values."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `forward`.")

    def parameters(self) -> dict[str, Parameter]:
        """Give the parameters by path, such as "blocks.0.weight"; a tied one by its first."""
        return parameters_in(self)

    def freeze(self, frozen: bool = True) -> Self:
        """Keep the parameters, and any running statistics, as they are in the nets built next."""
        for parameter in self.parameters().values():
            parameter.frozen = frozen
        return self

    def load(
        self,
        source: Location | Mapping[str, Any],
        *,
        rename: Rename | None = None,
        strict: bool = True,
    ) -> Self:
        """Have the parameters start from stored weights, in the nets that are built next.

        The layers have PyTorch's names and layouts. Nested names are joined by dots.

        Args:
            source: Anything that `blobnet.load` reads, or a mapping such as a workspace.
            rename: As for `blobnet.load`: prefixes and what replaces each, or a function.
            strict: If false, a parameter that is absent or has another shape keeps its own start.

        Raises:
            Error: The weights do not fit. Then no parameter has changed.
        """
        _pretrained.load(dict(_walk(self, (), ())), source, rename, strict)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("frozen", "requires_grad") and isinstance(value, bool):
            raise AttributeError(f"Setting a module's {name!r} does nothing. Call `freeze`.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        count = sum(x._specs[0].size for x in self.parameters().values())
        return f"<{type(self).__name__} of {count:,} parameters>"


class Sequential(Module):
    """Calls each of `layers` on the result of the last. Plain functions serve as layers too."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        if not all(map(callable, layers)):
            raise Error("Sequential takes layers and functions, as in Sequential(*layers).")
        vars(self).update((str(position), layer) for position, layer in enumerate(layers))

    def _layers(self) -> list[tuple[str, Any]]:
        return [(name, layer) for name, layer in vars(self).items() if name.isdecimal()]

    def __iter__(self) -> Iterator[Any]:
        return (layer for _, layer in self._layers())

    def __getitem__(self, position: int | slice) -> Any:
        """A slice keeps its layers' numbers, and so their parameters' names."""
        if not isinstance(position, slice):
            return self._layers()[position][1]
        vars(part := Sequential()).update(self._layers()[position])
        return part

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x


def parameters_in(model: object) -> dict[str, Parameter]:
    firsts: dict[int, tuple[str, Parameter]] = {}
    for name, parameter in _walk(model, (), ()):
        firsts.setdefault(id(parameter), (name, parameter))
    return dict(firsts.values())


def _walk(
    part: object, path: tuple[object, ...], above: tuple[int, ...]
) -> Iterator[tuple[str, Parameter]]:
    if isinstance(part, Parameter):
        yield ".".join(map(str, path)) or "weight", part
    elif isinstance(part, Module | Mapping | list | tuple) and id(part) not in above:
        parts = vars(part) if isinstance(part, Module) else part
        for key, child in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _walk(child, (*path, key), (*above, id(part)))
