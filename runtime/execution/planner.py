"""Plans an operator's launches, or takes over the plan of one that was like it."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from blobnet.base.errors import Error
from blobnet.base.jit import KernelLaunch
from blobnet.runtime.blob import UNREAD, VIEW, Blob, allocate
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import Schema
from blobnet.runtime.scratch import Scratch
from blobnet.runtime.types import Launch, Tensor, TensorSpec

if TYPE_CHECKING:
    from blobnet.runtime.native.templates import Templates

# For each net. A transformer needs about 15 for each length of its input.
_PRECEDENTS_KEPT = 2048
_NOTHING: Tensor = np.empty(0, np.int64)


@dataclasses.dataclass
class _Precedent:
    """What an operator came to, for inputs of certain shapes and types, and certain sizes."""

    outputs: list[TensorSpec]
    # The values of the outputs that follow from shapes.
    sizes: list[Tensor]
    is_tried: bool = False
    # Whether it had no launches, as when its output is a view.
    is_idle: bool = False
    templates: Templates | None = None
    scratch: Sequence[TensorSpec] = ()


class Shared:
    """What the operators of one net have in common."""

    def __init__(self) -> None:
        self.scratch = Scratch()
        self.precedents: dict[object, _Precedent] = {}
        # By kind, how many operators are of it.
        self.counts = collections.Counter[int | None]()
        self._kinds: dict[object, int] = {}

    def kind_of(self, op: OperatorDef, *details: object) -> int:
        """Give one number to all operators that differ only in the names of their blobs."""
        arguments = tuple(argument.SerializeToString() for argument in op.arg)
        kind = op.type, op.op_version, arguments, *details
        self.counts[number := self._kinds.setdefault(kind, len(self._kinds))] += 1
        return number

    def remember(self, key: object, precedent: _Precedent) -> None:
        if len(self.precedents) >= _PRECEDENTS_KEPT:
            newer = itertools.islice(self.precedents.items(), _PRECEDENTS_KEPT // 2, None)
            self.precedents = dict(newer)
        self.precedents[key] = precedent


class Planner:
    """`infer` checks the inputs, and gives those that the function takes and the outputs' specs.

    Attributes:
        buffers: The arrays that the launches fill, one for each output.
        sizes: The values of the outputs that follow from shapes.
    """

    def __init__(
        self,
        op: OperatorDef,
        schema: Schema,
        blobs: tuple[list[Blob], list[Blob]],
        keywords: Mapping[str, Any],
        shared: Shared,
    ) -> None:
        self.launches: Sequence[Launch] = ()
        self.buffers: list[Tensor] = []
        self.sizes: list[Tensor] = []
        self._schema, self._shared, (self._inputs, self._outputs) = schema, shared, blobs
        self._function = functools.partial(schema.function, **keywords)
        self._yields = inspect.isgeneratorfunction(schema.function)
        every = [*self._inputs, *(self._inputs[0] if x.arena is VIEW else x for x in self._outputs)]
        firsts = {blob: position for position, blob in reversed(list(enumerate(every)))}
        # The positions, among inputs and outputs, of those with memory of their own.
        self._distinct = sorted(firsts.values())
        self._kind = None
        if schema.is_ours and schema.is_pure and op.input:
            layout = ((firsts[blob], blob.arena is UNREAD) for blob in every)
            self._kind = shared.kind_of(op, len(op.input), *layout)

    def plan(
        self,
        inputs: list[Any],
        sizes: list[bytes],
        infer: Callable[[list[Any]], tuple[list[Any], list[TensorSpec]]],
        *,
        is_native: bool,
    ) -> None:
        """`sizes` has the inputs' values that count. `is_native` tells that a tape will run it."""
        precedent = key = None
        if self._kind is not None:
            forms = [(x.shape, x.dtype) if type(x) is np.ndarray else None for x in inputs]
            precedent = self._shared.precedents.get(key := (self._kind, *forms, *sizes))
        # A template costs as much as planning, so it waits until something can use it.
        may_recur = precedent is not None or self._shared.counts[self._kind] > 1
        if precedent is None:
            inputs, specs = infer(inputs)
            told = (specs[n] for n in self._schema.size_outputs if n < len(specs))
            values = [np.array(x.values, x.dtype).reshape(x.shape) for x in told]
            precedent = _Precedent(specs, values, is_tried=key is None)
            if key is not None:
                self._shared.remember(key, precedent)
        self.buffers = list(map(self._buffer, self._outputs, precedent.outputs))
        self.sizes = precedent.sizes
        if precedent.is_idle:
            self.launches = ()
            return
        if precedent.templates is not None:
            scratch = self._shared.scratch.take(precedent.scratch)
            self.launches = precedent.templates.launches_on(self._tensors(inputs) + scratch)
            return
        out = self.buffers if self._schema.signature.out_is_list else self.buffers[0]
        if not self._yields:
            self.launches = [functools.partial(self._function, *inputs, out=out)]
            return
        self.launches, scratch = self._shared.scratch.lent_to(self._function(*inputs, out=out))
        if is_native and may_recur and not precedent.is_tried:
            precedent.is_tried = True
            self._set_precedent(precedent, inputs, scratch)

    def _tensors(self, inputs: list[Tensor]) -> list[Tensor]:
        every = inputs + self.buffers
        return every if len(every) == len(self._distinct) else [every[n] for n in self._distinct]

    def _set_precedent(
        self, precedent: _Precedent, inputs: list[Tensor], scratch: list[Tensor]
    ) -> None:
        pairs = zip(self._outputs, self.buffers, strict=True)
        has_moved_out = any(
            blob in self._inputs and not np.may_share_memory(buffer, blob.value)
            for blob, buffer in pairs
        )
        kernels = [launch for launch in self.launches if isinstance(launch, KernelLaunch)]
        precedent.is_idle = not self.launches
        if kernels and len(kernels) == len(self.launches) and not has_moved_out:
            from blobnet.runtime.native import templates

            precedent.templates = templates.of(kernels, self._tensors(inputs) + scratch)
            precedent.scratch = list(map(TensorSpec.of, scratch))

    def _buffer(self, blob: Blob, spec: TensorSpec) -> Tensor:
        current: Tensor = blob.value
        if blob.arena is VIEW:
            view: Tensor = self._inputs[0].value.reshape(spec.shape)
            return view
        if blob.arena is UNREAD:
            return _NOTHING
        if blob.holds(spec.shape, spec.dtype):
            return current
        if blob not in self._inputs:
            return blob.allocate(spec.shape, spec.dtype)
        if isinstance(current, np.ndarray) and current.dtype == spec.dtype:
            if not self._schema.reshapes:
                raise Error(
                    f"it cannot run in place, since the result is {spec}. "
                    "Give the output another name"
                )
            if current.size == spec.size:
                return current.reshape(spec.shape)
        # Not in the blob's arena, which holds the input.
        return allocate(spec.shape, spec.dtype)
