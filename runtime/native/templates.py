"""Launches apart from their arrays, so that one plan serves every operator with the same shapes.

Planning takes tens of microseconds of Python, and a model's layers are alike. A template notes
where in a launch's words the addresses of an operator's tensors stand, so that others can go there.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from blobnet.base.jit import KernelLaunch
from blobnet.runtime.native.calls import address_of, is_native
from blobnet.runtime.native.crew import ROW
from blobnet.runtime.types import Launch, Shape, Tensor

# Templates keep alive the tables that launches have besides their operator's tensors.
_MOST_BYTES_KEPT = 1 << 13
_SCALARS = frozenset({bool, int, float})


class _View(NamedTuple):
    """An argument that lies within one of the operator's tensors."""

    tensor: int
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape


class _UnfitError(Exception):
    pass


class _Template:
    def __init__(self, launch: KernelLaunch, spans: Sequence[range]) -> None:
        self.like = KernelLaunch(launch.kernel, (), launch.count, launch.work)
        self.words, self.row = launch.words, ROW.unpack(launch.row)
        # Each address among the words: where it stands, in which tensor it lies, and how far in.
        self.addresses: list[tuple[int, int, int]] = []
        self.args = self._detached(launch.args, spans, iter(launch.addresses_at))

    def _detached(
        self, args: tuple[Any, ...], spans: Sequence[range], places: Iterator[int]
    ) -> tuple[Any, ...]:
        detached = list(args)
        for position, value in enumerate(args):
            if type(value) is np.ndarray:
                detached[position] = self._placed(value, spans, next(places))
            elif isinstance(value, tuple) and not _SCALARS.issuperset(map(type, value)):
                detached[position] = self._detached(value, spans, places)
        return tuple(detached)

    def _placed(self, x: Tensor, spans: Sequence[range], at: int) -> Tensor | _View:
        address = self.words[at]
        for tensor, span in enumerate(spans):
            if address in span:
                self.addresses.append((at, tensor, address - span.start))
                return _View(tensor, address - span.start, x.shape, x.dtype, x.strides)
        owner = x if x.base is None else x.base
        if not isinstance(owner, np.ndarray) or owner.nbytes > _MOST_BYTES_KEPT:
            raise _UnfitError
        return x


class _Moved(KernelLaunch):
    """A template's launch on other tensors. Its arguments are made only if Python is to call it."""

    def __init__(self, template: _Template, tensors: Sequence[Tensor], starts: list[int]) -> None:
        like, (adapter, function, _, count, parts) = template.like, template.row
        self.kernel, self.count, self.work = like.kernel, like.count, like.work
        self.most_parts, self._template, self._tensors = like.most_parts, template, tensors
        self.words = words = template.words[:]
        self.row = ROW.pack(adapter, function, words.buffer_info()[0], count, parts)
        for at, tensor, offset in template.addresses:
            words[at] = starts[tensor] + offset

    @functools.cached_property
    def args(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(self._attached(self._template.args))

    def _attached(self, args: tuple[Any, ...]) -> Iterator[Any]:
        for x in args:
            if isinstance(x, _View):
                yield np.ndarray(x.shape, x.dtype, self._tensors[x.tensor], x.offset, x.strides)
            else:
                yield tuple(self._attached(x)) if isinstance(x, tuple) else x


class Templates(list[_Template]):
    def launches_on(self, tensors: Sequence[Tensor]) -> list[Launch]:
        starts = list(map(address_of, tensors))
        return [_Moved(template, tensors, starts) for template in self]


def of(launches: Sequence[KernelLaunch], tensors: Sequence[Tensor]) -> Templates | None:
    """Give templates, if the launches are native and each argument is in at most one tensor."""
    spans = [range(start := address_of(x), start + x.nbytes) for x in tensors]
    edges = sorted((span.start, span.stop) for span in spans if span)
    if any(stop > start for (_, stop), (start, _) in itertools.pairwise(edges)):
        return None
    try:
        is_fit = all(map(is_native, launches))
        return Templates(_Template(launch, spans) for launch in launches) if is_fit else None
    except _UnfitError:
        return None
