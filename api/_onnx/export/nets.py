"""Walks a net operator by operator. What cannot be written is noted, and the walk goes on."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import reason_against, rules
from blobnet._onnx.export.values import Value
from blobnet.base.errors import Error
from blobnet.runtime.blob import Blob
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import Schema, schema_of

# By blob, its latest value; None if the operator that makes it was refused.
Blobs: TypeAlias = MutableMapping[str, Value | None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Site(NamedTuple):
    """What a rule that runs nets of its own needs. It asks for `site`."""

    walk: Walk
    op: OperatorDef
    blobs: Blobs
    # The blobs that it writes and that are read later.
    wanted: list[str]


class AlreadyRefused(Error):
    """An input is missing, through the fault of another operator."""


class Needed(NamedTuple):
    position: int
    op: OperatorDef
    wanted: list[str]


def needed_for(ops: Sequence[OperatorDef], outputs: Iterable[str]) -> tuple[list[Needed], set[str]]:
    """Give the operators on which `outputs` depend, and the blobs that those need at the start."""
    live, steps = set(outputs), []
    for position, op in reversed(list(enumerate(ops))):
        if wanted := [name for name in dataflow.written([op]) if name in live]:
            steps.append(Needed(position, op, wanted))
            # A nested net may not run, and then its blobs keep their old values.
            live.difference_update(() if dataflow.open_nets(op) else wanted)
            live.update(dataflow.read_by(op))
    return steps[::-1], live


class Walk:
    """An `Error` from a rule refuses its operator.

    Attributes:
        refusals: By operator and cause, the places of those that cannot be written.
        blamed: The position of the first operator of the outermost net whose rule refused it.
        names: By value, the blob that holds it first.
        weights: By name, the parameters that have been read.
    """

    def __init__(self, graph: Builder, parameters: Mapping[str, Any]) -> None:
        self.graph, self._parameters = graph, parameters
        self.refusals: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        self.blamed: int | None = None
        self.names: dict[str, str] = {}
        self.weights: dict[str, Value] = {}

    def run(self, ops: Sequence[OperatorDef], blobs: Blobs, outputs: Collection[str]) -> None:
        """Add the nodes that compute `outputs`, and bring `blobs` up to date."""
        blamed = self.blamed
        for position, op, wanted in needed_for(ops, outputs)[0]:
            self.graph.stem = wanted[0]
            try:
                results: Mapping[str, Value | None] = self._visit(Site(self, op, blobs, wanted))
            except Error as error:
                results = dict.fromkeys(wanted)
                if not isinstance(error, AlreadyRefused):
                    place = op.debug_info or f"operator {position}"
                    self.refusals[op.type, str(error)].append(place)
                    self.blamed = None if reason_against(schema_of(op)) else position
            if blamed is None and self.blamed is not None:
                blamed = position
            blobs.update(results)
        self.blamed = blamed

    def results(
        self, ops: Sequence[OperatorDef], blobs: Blobs, names: Sequence[str]
    ) -> list[Value]:
        """Run a nested net, and give the values that it leaves in these blobs."""
        self.run(ops, blobs, names)
        if absent := [name for name in names if not self.has(name, blobs)]:
            raise Error(f"it may leave {absent[0]!r:.80} without a value")
        return [self.read(name, blobs) for name in names]

    def each(self, build: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Build all, even if one is refused, so that the refusals of the others are noted too."""
        results, failure = [], None
        for item in items:
            try:
                results.append(build(item))
            except AlreadyRefused as error:
                failure = error
        if failure:
            raise failure
        return results

    def has(self, name: str, blobs: Blobs) -> bool:
        return name in blobs or name in self._parameters

    def read(self, name: str, blobs: Blobs) -> Value:
        if name in blobs:
            if (value := blobs[name]) is None:
                raise AlreadyRefused("an input cannot be computed")
            return value
        if name not in self.weights:
            if not isinstance(array := self._parameters.get(name), np.ndarray):
                raise Error(
                    f"{name!r:.80} " + ("has no value" if array is None else "is no tensor")
                )
            self.weights[name] = self.graph.weight(name, array)
        return self.weights[name]

    def _visit(self, site: Site) -> dict[str, Value]:
        op, schema = site.op, schema_of(site.op)
        if reason := reason_against(schema):
            raise Error(reason)
        schema.check(op)
        has_nets = bool(dataflow.open_nets(op))
        inputs = [self._input(site, schema, position) for position in range(len(op.input))]
        used = max((n + 1 for n, name in enumerate(op.output) if name in site.wanted), default=0)
        extras = {"op_type": op.type, "outputs": len(op.output), "used": used, "site": site}
        found = rules[op.type].apply(self.graph, schema, inputs, schema.read_arguments(op), extras)
        given = dict(zip(site.wanted if has_nets else op.output, found, strict=False))
        results = {}
        for name in site.wanted:
            if (value := given.get(name)) is None:
                raise Error(f"its output {list(op.output).index(name)} is not supported")
            results[name] = value
            self.names.setdefault(value.name, name)
        return results

    def _input(self, site: Site, schema: Schema, position: int) -> Value | None:
        """The rules of operators that take blobs, and not their values, read them themselves."""
        name, declared = site.op.input[position], schema.signature.input_at(position)
        if declared.kind is Blob:
            return None
        value = self.read(name, site.blobs)
        if declared.elements and value.dtype not in declared.elements.allowed:
            raise Error(f"its input {name!r:.80} must be {declared.elements}, not {value.dtype}")
        return value
