"""Modules, which own parameters and give them their names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blobnet.base.errors import Error
from blobnet.db.locations import Location
from blobnet.db.state.selection import Rename
from blobnet.nn import _pretrained
from blobnet.nn._leaves import Parameter


class Module:
    """The base class of layers and models.

    Assign parameters and submodules to attributes, and implement `forward`. They may also be in
    lists, tuples and dicts. There is no need to call `super().__init__()`.

    Example:
        ```python
        from blobnet import nn


        class MLP(nn.Module):
            def __init__(self):
                self.hidden = nn.Linear(4, 16)
                self.head = nn.Linear(16, 3)

            def forward(self, x):
                return self.head(nn.relu(self.hidden(x)))


        model = MLP()
        scores = model(nn.Input("x", ("batch", 4)))
        assert "hidden.weight" in model.parameters()
        ```
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Call `forward` with `arguments` and `keywords`, and return its result."""
        return self.forward(*arguments, **keywords)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        """Return the module's outputs for `arguments` and `keywords`. Subclasses implement this.

        It runs on symbolic `Value`s when the module is called, and not at each step of training.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `forward`.")

    def parameters(self) -> dict[str, Parameter]:
        """Return a dict of the parameters by path, such as "blocks.0.weight".

        A tied parameter appears once, under its first path. Running statistics are included.
        """
        return parameters_in(self)

    def freeze(self, frozen: bool = True) -> Self:
        """Exclude the module from training in nets that are built afterwards, and return it.

        Running statistics stop changing too. `frozen=False` makes the module trainable again.
        """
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
        """Set the parameters' initial values from stored weights, for nets built afterwards.

        The layers have PyTorch's names and layouts. Nested names are joined by dots.

        Args:
            source: Anything that `blobnet.load` reads, or a mapping such as a workspace.
            rename: As for `blobnet.load`: a mapping from stored prefixes to new ones, or a
                function.
            strict: If false, a parameter that is missing or has another shape keeps its initial
                value.

        Returns:
            This module.

        Raises:
            Error: The weights do not match; with `strict=False`, none of them does. No parameter is
                changed then.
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
    """A chain of `layers`, each called on the result of the one before.

    Plain functions, such as `nn.relu`, can be layers too. Parameters are named by their layer's
    position, as in "0.weight".
    """

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        if not all(map(callable, layers)):
            raise Error("Sequential takes layers and functions, as in Sequential(*layers).")
        vars(self).update((str(position), layer) for position, layer in enumerate(layers))

    def _layers(self) -> list[tuple[str, Any]]:
        return [(name, layer) for name, layer in vars(self).items() if name.isdecimal()]

    def __iter__(self) -> Iterator[Any]:
        """Return an iterator over the layers."""
        return (layer for _, layer in self._layers())

    def __getitem__(self, position: int | slice) -> Any:
        """Return the layer at `position`, or a `Sequential` of the layers in a slice.

        A slice keeps its layers' numbers, and so their parameters' names.
        """
        if not isinstance(position, slice):
            return self._layers()[position][1]
        vars(part := Sequential()).update(self._layers()[position])
        return part

    def forward(self, x: Any) -> Any:
        """Pass `x` through each layer in turn, and return the last one's result."""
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
