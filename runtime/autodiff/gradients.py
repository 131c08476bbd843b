"""Builds the backward pass, by asking each operator's gradient rule in reverse order.

Nets overwrite blobs, so gradients belong to versions: the version of a blob is the number of
operators that have written it so far.

An operator's lists of names are read as slices, which protobuf gives far sooner than an iterator.
"""

import collections
import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from blobnet.base.collector import collector_paused
from blobnet.base.errors import Error, MissingBlobError, did_you_mean
from blobnet.runtime.autodiff.constants import LITERALS_ARGUMENT, constant_versions
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.dataflow import open_nets, read_by, rename_blobs, written
from blobnet.runtime.graph.definitions import blame
from blobnet.runtime.graph.references import (
    BlobReference,
    Gradient,
    GradientSlice,
    Names,
    Targets,
    as_list,
)
from blobnet.runtime.net import Net, primitives
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.arguments import recorded_names
from blobnet.runtime.schemas.schema import MANY, find_schema, mark_as_ours, schema_of

# Until the pass is whole, nobody knows which of a blob's gradients will be called `X_grad`.
_UNNAMED = "<unnamed>"

# By operator type, what stands in for the schema's rule: `f(net, op, inputs, outputs, above)`.
overrides: dict[str, Callable[..., list[Any]]] = {}


@collector_paused()
def add_gradient_operators(
    net: Net, ys: Targets, skip: int = 0, only: Container[str] | None = None
) -> dict[BlobReference, Gradient]:
    """With `only`, nothing is computed that the gradients of those blobs do not need."""
    ops = net.Proto().op
    forward = ops[skip:]
    primitives().check_differentiable(forward)
    literals = recorded_names(net.Proto(), LITERALS_ARGUMENT)
    backward = Backward(forward, ys, may_keep_inputs=True, literals=literals, only=only)
    if backward.copies:
        del ops[skip:]
        for position, op in enumerate(forward):
            ops.extend([*backward.copies.get(position, ()), op])
    ops.extend(backward.ops)
    return backward.gradient_map(net)


class _Version(BlobReference):
    """A blob of the forward pass, as it was at one moment."""

    number: int


class _RuleNet(Net):
    """The net to which rules add operators. It keeps them from reading an overwritten value."""

    def __init__(self, backward: "Backward") -> None:
        super().__init__("gradient")
        self._backward = backward
        self._numbers = itertools.count()
        # Where the user added the operator whose rule is running. It spares a search of the stack.
        self.source_line = ""
        self.read: set[str] = set()

    def add(
        self,
        op_type: str,
        /,
        inputs: Names | None = None,
        outputs: Names | int | None = None,
        **arguments: Any,
    ) -> Any:
        readable = list(map(self._backward.readable, as_list(inputs)))
        arguments["debug_info"] = self.source_line
        return super().add(op_type, readable, outputs, **arguments)

    def _declare_inputs(self, names: Iterable[str]) -> None:
        # Only the operators are kept, so the net need not work out which inputs are external.
        self.read.update(names)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        return BlobReference(f"{_UNNAMED}{next(self._numbers)}", self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        return self.NextBlob()


class Backward:
    """The gradient operators of `ops`.

    With `may_keep_inputs`, a rule may read an input that its own operator overwrites in place:
    `copies` then holds, by position, what must run before that operator.
    """

    def __init__(
        self,
        ops: Sequence[OperatorDef],
        ys: Targets,
        *,
        may_keep_inputs: bool = False,
        literals: Iterable[str] = (),
        only: Container[str] | None = None,
    ) -> None:
        self.copies: dict[int, list[OperatorDef]] = {}
        self._forward = ops
        self._may_keep_inputs = may_keep_inputs
        self._net = _RuleNet(self)
        self.ops = self._net.Proto().op
        self._writes = [written([op]) for op in ops]
        self._last = collections.Counter(itertools.chain.from_iterable(self._writes))
        self._reads = _reads_of(ops, self._writes)
        self._given = set(itertools.chain.from_iterable(self._reads)) - self._last.keys()
        self._now = self._last.copy()
        self._constants = constant_versions(ops, literals)
        self._position = len(ops)
        self._terms: dict[str, list[Gradient]] = collections.defaultdict(list)
        self._found: dict[str, Gradient] = {}
        # For each unnamed blob, the forward blob whose gradient it is, and the suffix it may earn.
        self._owners: dict[str, tuple[str, str]] = {}
        self._kept: dict[tuple[str, int], BlobReference] = {}
        self._added_by_users: set[int] = set()

        with scopes.name_scope("", reset=True):
            self._seed(ys if isinstance(ys, Mapping) else dict.fromkeys(as_list(ys)))
            for self._position in reversed(range(len(ops))):
                self._visit(ops[self._position])
            inputs = [name for name in list(self._terms) if self._total(name) is not None]
            self._separate(inputs)
        for position, op in enumerate(self.ops):
            if position not in self._added_by_users:
                mark_as_ours(op)
        if only is not None:
            self._found = {name: x for name, x in self._found.items() if name in only}
        self._drop_unread_results()
        self._names = self._choose_names()
        rename_blobs(self._net.Proto(), self._names)
        for op in self.ops:
            op.is_gradient_op = True

    def gradient_map(self, net: Net | None) -> dict[BlobReference, Gradient]:
        def named(blob: str) -> BlobReference:
            return BlobReference(self._names.get(blob, blob), net)

        return {
            BlobReference(name, net): (
                GradientSlice(*map(named, found)) if isinstance(found, tuple) else named(found)
            )
            for name, found in self._found.items()
        }

    def readable(self, blob: BlobReference) -> BlobReference:
        """Give a blob that holds this value when the gradient operators run."""
        if not isinstance(blob, _Version) or blob.number == self._last[blob]:
            return blob
        if (blob, blob.number) in self._kept:
            return self._kept[blob, blob.number]
        is_overwritten_here = (
            blob in self._writes[self._position] and blob.number == self._now[blob]
        )
        if not (self._may_keep_inputs and is_overwritten_here):
            raise Error(
                f"its gradient needs {blob!r}, which a later operator overwrites. "
                "Give that operator's output another name"
            )
        copier = Net("keep")
        kept = BlobReference(f"_{blob}_version_{blob.number}")
        self._kept[blob, blob.number] = primitives().copy(copier, blob, kept)
        self.copies.setdefault(self._position, []).extend(copier.Proto().op)
        return kept

    def _version(self, name: str) -> _Version:
        version = _Version(name, self._net)
        version.number = self._now[name]
        return version

    def _seed(self, ys: Mapping[str, Gradient | str | None]) -> None:
        known = self._last.keys() | self._given
        for y, given in ys.items():
            if y not in known:
                raise MissingBlobError(
                    f"Cannot differentiate {y!r}: the net has no such blob.{did_you_mean(y, known)}"
                )
            if given is None:
                given = primitives().ones_like(self._net, self._version(y))
                self._owners[given] = y, "_autogen_grad"
            self._net.AddExternalInput(*given if isinstance(given, tuple) else [given])
            self._terms[y].append(
                GradientSlice(*map(BlobReference, given))
                if isinstance(given, tuple)
                else BlobReference(given, self._net)
            )

    def _visit(self, op: OperatorDef) -> None:
        outputs = list(map(self._version, self._writes[self._position]))
        self._net.source_line = op.debug_info
        added = len(self.ops)
        try:
            above = [self._dense(self._total(y), y) for y in outputs]
            for y in outputs:
                self._now[y] -= 1
            if any(gradient is not None for gradient in above):
                inputs = list(map(self._version, self._reads[self._position]))
                rule: Callable[..., list[Any]] = overrides.get(op.type, _apply_declared_rule)
                first = len(self.ops)
                self._pass_down(op, rule(self._net, op, inputs, outputs, above))
                if op.type in overrides or not schema_of(op).is_ours:
                    self._added_by_users.update(range(first, len(self.ops)))
        except Error as error:
            raise blame(op, error, "while building gradients", {}) from None
        for made in self.ops[added:]:
            made.debug_info = op.debug_info
            for name in made.output[:]:
                self._owners.setdefault(name, (outputs[0], ""))

    def _pass_down(self, op: OperatorDef, below: list[Any]) -> None:
        inputs = self._reads[self._position]
        for name, gradient in zip(inputs, below + [None] * len(inputs), strict=False):
            if gradient is not None and (name, self._now[name]) not in self._constants:
                self._terms[name].append(self._claim(gradient, name))
            elif name in self._writes[self._position]:
                self._found.pop(name, None)

    def _claim(self, gradient: Gradient, owner: str) -> Gradient:
        if isinstance(gradient, GradientSlice):
            self._owners.setdefault(gradient.indices, (owner, "_grad_indices"))
            self._owners.setdefault(gradient.values, (owner, "_grad_values"))
            return GradientSlice(*map(self.readable, gradient))
        self._owners.setdefault(gradient, (owner, "_grad"))
        return self.readable(gradient)

    def _total(self, name: str) -> Gradient | None:
        """Add up what flowed back to the current version of a blob."""
        terms = self._terms.pop(name, [])
        if not terms:
            return None
        slices = [term for term in terms if isinstance(term, GradientSlice)]
        if len(terms) == 1:
            total = terms[0]
        elif len(slices) == len(terms):
            total = primitives().join(self._net, slices)
        else:
            like = next(term for term in terms if not isinstance(term, GradientSlice))
            total = primitives().add(self._net, [self._dense(term, like) for term in terms])
        self._found[name] = self._claim(total, name)
        return total

    def _separate(self, inputs: Iterable[str]) -> None:
        """An update may overwrite its gradient, so no two of the net's inputs may share one."""
        taken: set[str] = set()
        for name in inputs:
            gradient = self._found[name]
            values = gradient.values if isinstance(gradient, GradientSlice) else gradient
            if values in taken:
                copy = primitives().copy(self._net, values, self._net.NextBlob())
                own = gradient._replace(values=copy) if isinstance(gradient, tuple) else copy
                self._found[name] = self._claim(own, name)
            taken.add(values)

    def _dense(self, gradient: Gradient | None, like: BlobReference) -> Any:
        if isinstance(gradient, GradientSlice):
            return primitives().densify(self._net, gradient, like)
        return gradient

    def _drop_unread_results(self) -> None:
        """The gradient of a constant, or one that StopGradient ends, need not be computed."""
        needed: set[str] = {
            b for g in self._found.values() for b in (g if isinstance(g, tuple) else [g])
        }

        def is_idle(name: str) -> bool:
            return name.startswith(_UNNAMED) and name not in needed

        for position, op in reversed(list(enumerate(self.ops))):
            schema = find_schema(op)
            if schema is not None and schema.is_pure and all(map(is_idle, op.output[:])):
                del self.ops[position]
                continue
            # Only optional outputs: an operator such as Split means something else with fewer.
            if schema is not None and schema.max_output != MANY:
                while len(op.output) > schema.min_output and is_idle(op.output[-1]):
                    del op.output[-1]
            needed.update(read_by(op))

    def _choose_names(self) -> dict[str, str]:
        # An earlier backward pass may be overwritten, as it is in Caffe2. Nothing else may.
        taken = {name for op in self._forward if not op.is_gradient_op for name in op.output[:]}
        taken |= self._given | self._net.read
        names: dict[str, str] = {}
        spares: collections.Counter[str] = collections.Counter()
        for blob in (name for op in self.ops for name in op.output[:] if name.startswith(_UNNAMED)):
            owner, suffix = self._owners.get(blob, ("", ""))
            found = self._found.get(owner)
            earned = suffix and (blob in found if isinstance(found, tuple) else blob == found)
            name = f"{owner}{suffix}" if earned or suffix == "_autogen_grad" else None
            while name is None or name in taken:
                name = f"_{owner}_grad_autosplit_{spares[owner]}"
                spares[owner] += 1
            taken.add(names.setdefault(blob, name))
        return names


def _reads_of(ops: Sequence[OperatorDef], writes: Sequence[list[str]]) -> list[list[str]]:
    """A nested net reads more than its operator lists, and what it may not write passes through."""
    reads, known = [], set[str]()
    for op, written_now in zip(ops, writes, strict=True):
        names = op.input[:]
        if op.arg and open_nets(op):
            names = list(dict.fromkeys([*read_by(op), *filter(known.__contains__, written_now)]))
        known.update(names, written_now)
        reads.append(names)
    return reads


def _apply_declared_rule(
    net: Net,
    op: OperatorDef,
    inputs: Sequence[BlobReference],
    outputs: Sequence[BlobReference],
    above: Sequence[BlobReference | None],
) -> list[Any]:
    schema = schema_of(op)
    rule = schema.gradient_rule
    if rule is None:
        raise Error(
            "it has no gradient. If none should flow through it, apply StopGradient to its output"
        )
    schema.check(op)
    blobs: dict[str, Any] = {
        given.name: inputs[n:] if given.repeated else inputs[n] if n < len(inputs) else None
        for n, given in enumerate(schema.signature.inputs)
    }
    blobs = (
        {"_definition": op}
        | blobs
        | {"inputs": inputs, "out": outputs if schema.max_output > 1 else outputs[0]}
    )
    # A rule may also name the forward blobs among its positional parameters.
    rest = iter(above)
    named = [blobs[name] if name in blobs else next(rest, None) for name in rule.positional[1:]]
    found = rule([net, *named, *rest], schema.read_arguments(op), blobs)
    if found is None or isinstance(found, str | GradientSlice):
        return [found]
    below = list(found) if isinstance(found, Iterable) else [found]
    for gradient in below:
        if not (gradient is None or isinstance(gradient, (str, GradientSlice))):
            raise Error(f"its `gradient` rule must give blobs of the net, not {gradient!r:.80}")
    return below
