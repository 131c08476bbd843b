"""References to blobs, with which nets are built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from blobnet.base.errors import Error, did_you_mean
from blobnet.runtime.graph import scopes
from blobnet.runtime.schemas.schema import operators

Names: TypeAlias = str | bytes | Iterable[str | bytes]
# A `Net`, which is built with references and so cannot be named here; or None.
_Owner: TypeAlias = Any


class BlobReference(str):
    """A blob's full name: a `str` to which name scopes are not applied again.

    Adding an operator to a net returns these for its outputs. `ref.Relu()` adds an operator that
    reads the blob to the same net, and `ref + "_suffix"` is another reference.

    Args:
        name: The blob's full name.
        net: The net that the blob belongs to, if any.
    """

    _net: _Owner

    def __new__(cls, name: str | bytes, net: _Owner = None) -> Self:
        reference = str.__new__(cls, name.decode() if isinstance(name, bytes) else name)
        reference._net = net
        return reference

    def Net(self) -> _Owner:
        """Return the net that the blob belongs to, or None."""
        return self._net

    def GetNameScope(self) -> str:
        """Return the name up to and including its last "/", or "" if it has none."""
        return self[: self.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        """Return the part of the name after its last "/", or all of it if it has none."""
        return self[self.rfind("/") + 1 :]

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(str.__add__(self, suffix), self._net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(str.__add__(prefix, self), self._net)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        """Return a function that adds the operator `op_type`, with this blob as its first input.

        Raises:
            AttributeError: There is no such operator.
            Error: The blob belongs to no net.
        """
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if op_type not in operators:
            hint = did_you_mean(op_type, operators)
            raise AttributeError(f"There is no operator {op_type!r}.{hint}")
        if self._net is None:
            raise Error(f"Blob {self!r} belongs to no net. Call `net.{op_type}` with it instead.")
        add = getattr(self._net, op_type)
        return lambda inputs=(), *args, **kwargs: add([self, *as_list(inputs)], *args, **kwargs)


class GradientSlice(NamedTuple):
    """A sparse gradient, which covers only some rows of a tensor.

    Attributes:
        indices: The blob that holds the rows' indices, which may repeat.
        values: The blob that holds one row of the gradient for each index.
    """

    indices: BlobReference
    values: BlobReference


Gradient: TypeAlias = BlobReference | GradientSlice
# The blobs to differentiate, perhaps each with the blob that holds its gradient.
Targets: TypeAlias = Iterable[str] | Mapping[str, Gradient | str | None]


def as_list(names: Names | None) -> list[Any]:
    if names is None:
        return []
    if isinstance(names, (str, bytes)):
        return [names]
    if not isinstance(names, (list, Iterable)):
        raise Error(f"Blobs are given by name, or as a list of names, not as {names!r:.80}.")
    return list(names)


def scoped(name: str | bytes, net: _Owner = None) -> BlobReference:
    """Give the blob that `name` means in the current name scope."""
    if isinstance(name, BlobReference):
        return name
    if isinstance(name, bytes):
        name = name.decode()
    if not isinstance(name, str):
        raise Error(
            f"A blob is given by its name, not as {type(name).__name__}. "
            "To use a value, feed it to the workspace or pass `net.Const(value)`."
        )
    return BlobReference(scopes.current_prefix() + name, net)
