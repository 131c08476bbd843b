"""Operator schemas: a function, with what the runtime must know about it, and their registry."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from blobnet.base.errors import Error, did_you_mean, warn
from blobnet.base.registry import Registry
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.arguments import read_argument
from blobnet.runtime.schemas.signature import Rule, Signature
from blobnet.runtime.schemas.versions import OpVersion, upgraded
from blobnet.runtime.types import TensorSpec

InPlace: TypeAlias = bool | Literal["any"] | Collection[tuple[int, int]]

# "Any number", as Caffe2's schemas report it.
MANY = 2**31 - 1

# Caffe2's helpers put these on operators that never read them.
_HELPERS_ARGUMENTS = frozenset(
    {
        "algo",
        "cudnn_exhaustive_search",
        "deterministic",
        "enable_tensor_core",
        "exhaustive_search",
        "float16_compute",
        "order",
        "shared_buffer",
        "use_cudnn",
        "use_gpu_engine",
        "ws_nbytes_limit",
    }
)

operators: Registry[Schema] = Registry()
# A user's operator may take the place of one of ours in `operators`, unless its name is reserved.
own_operators: Registry[Schema] = Registry()
reserved_names: set[str] = set()
# An `OperatorDef` of this domain means our operator, whatever users have declared.
_OWN_DOMAIN = "blobnet"


class Ignored(NamedTuple):
    """An input or an argument that an operator was given, and why it has no effect."""

    what: str
    reason: str


# It takes the arguments that differ from their defaults, and the number of inputs.
IgnoredRule: TypeAlias = Callable[[Mapping[str, Any], int], Iterator[Ignored]]


class Schema:
    """An operator, as the runtime sees it. `decorator.py` makes it, and fills in its rules."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        inputs: tuple[int, int] | None = None,
        outputs: int | tuple[int, int] | None = None,
        in_place: InPlace = False,
        reshapes: bool = False,
    ) -> None:
        self.name = name
        self.function = function
        self.signature = Signature(function)
        self.doc = inspect.getdoc(function) or ""
        self.min_input, self.max_input = inputs or self._count_inputs()
        outputs = self._count_outputs() if outputs is None else outputs
        self.min_output, self.max_output = (outputs,) * 2 if isinstance(outputs, int) else outputs
        self.in_place = [(0, 0)] if in_place is True else in_place or ()
        self.reshapes = reshapes
        # The positions of the outputs whose values `infer` gives, from the inputs' shapes alone.
        self.size_outputs: tuple[int, ...] = ()
        # Whether rules put it on a constant, which it gives another form, to be run only once.
        self.prepares_constants = False
        # Whether the nets among its arguments run in a workspace of their own.
        self.isolates = False
        self.version = OpVersion()
        self.infer_rule: Rule | None = None
        self.gradient_rule: Rule | None = None
        self.ignored_rules: list[IgnoredRule] = []
        # What `net.Name(...)` calls, with the net first, in place of the usual form.
        self.builder_rule: Callable[..., Any] | None = None
        self._warned: set[tuple[str, str]] = set()

    def _count_inputs(self) -> tuple[int, int]:
        inputs = self.signature.inputs
        least = sum(not (given.optional or given.repeated) for given in inputs)
        return (max(least, 1), MANY) if inputs and inputs[-1].repeated else (least, len(inputs))

    def _count_outputs(self) -> int | tuple[int, int]:
        returns = self.signature.returns
        if typing.get_origin(returns) is tuple:
            results = typing.get_args(returns)
            return (1, MANY) if ... in results else len(results)
        return 0 if returns is type(None) and not self.takes_buffers else 1

    @property
    def is_ours(self) -> bool:
        return self.function.__module__.startswith("blobnet.")

    @property
    def captures(self) -> bool:
        """Whether its nets are functions, which know its last inputs by the names in `captured`."""
        return self.isolates and "captured" in self.signature.arguments

    @property
    def takes_buffers(self) -> bool:
        """Whether the function writes into `out`, rather than returning its results."""
        return "out" in self.signature.reserved

    @functools.cached_property
    def is_pure(self) -> bool:
        """Whether the outputs follow from the inputs' tensors, and running does nothing else."""
        tensors_only = all(given.kind is np.ndarray for given in self.signature.inputs)
        # Each reader or mutex that is made is another one, even from the same arguments.
        makes_object = getattr(self.signature.returns, "__module__", "").startswith("blobnet.")
        has_effects = self.max_output == 0 or "ctx" in self.signature.reserved
        return tensors_only and not makes_object and not has_effects

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def check(self, op: OperatorDef) -> None:
        """Refuse a wrong number of inputs or outputs, and an output that may not be in place."""
        inputs, outputs = op.input[:], op.output[:]
        _check_count("input", len(inputs), self.min_input, self.max_input)
        _check_count("output", len(outputs), self.min_output, self.max_output)
        read = set(inputs)
        written: set[str] = set()
        for position, name in enumerate(outputs):
            if name in written:
                raise Error(f"output {name!r} is listed twice")
            written.add(name)
            if name in read and not self.allows_in_place(inputs, position, name):
                raise Error(
                    f"output {position} cannot overwrite its input {name!r}. Give it another name"
                )

    def allows_in_place(self, inputs: Sequence[str], output: int, name: str) -> bool:
        if isinstance(self.in_place, str):
            return True
        return any(i < len(inputs) and inputs[i] == name for i, o in self.in_place if o == output)

    def read_arguments(self, op: OperatorDef) -> dict[str, Any]:
        """Give the function's arguments for `op`, typed, with the defaults filled in."""
        declared = self.signature.arguments
        given = {
            argument.name: read_argument(argument, declared[argument.name].annotation)
            for argument in upgraded(op, self.version).arg
            if argument.name in declared
        }
        for name, parameter in declared.items():
            if name not in given and parameter.required:
                hint = did_you_mean(name, (a.name for a in op.arg if a.name not in declared))
                misspelt = hint.replace(" Did you mean ", " Is it misspelt as ")
                raise Error(f"argument {name!r} is required.{misspelt}")
            if name not in given and not parameter.grouped:
                given[name] = parameter.default
        return given

    def warn_of_ignored(self, op: OperatorDef, arguments: Mapping[str, Any]) -> None:
        """Warn of what `op` is given in vain. `arguments` are those of `read_arguments`."""
        declared = self.signature.arguments
        place = f" (added at {op.debug_info})" if op.debug_info else ""
        unknown = {argument.name for argument in upgraded(op, self.version).arg} - declared.keys()
        # Caffe2 copies an operator's arguments to those that compute its gradient.
        for name in () if op.is_gradient_op else sorted(unknown - _HELPERS_ARGUMENTS):
            if (name, place) not in self._warned:
                self._warned.add((name, place))
                warn(
                    f"{self.name} has no argument {name!r}, and ignores it{place}."
                    f"{did_you_mean(name, declared)}"
                )
        for what, reason in self._ignored(op, arguments):
            warn(f"{self.name} ignores its {what}{place}: {reason}.")

    def _ignored(self, op: OperatorDef, arguments: Mapping[str, Any]) -> Iterator[Ignored]:
        declared = self.signature.arguments
        last = {argument.name: argument for argument in op.arg}
        for argument in op.arg if len(last) < len(op.arg) else ():
            if argument.name in declared and argument != last[argument.name]:
                yield Ignored(f"earlier argument {argument.name!r}", "it is given twice")
        for name in last.keys() & declared.keys():
            if len(fields := last[name].ListFields()) > 2:
                yield Ignored(
                    f"argument {name!r} as {fields[2][0].name!r}",
                    f"it also has a value as {fields[1][0].name!r}",
                )
        # A backward pass is not the user's, and would only repeat the forward one's mistakes.
        if self.ignored_rules and not op.is_gradient_op:
            given = {name: x for name, x in arguments.items() if x != declared[name].default}
            for rule in self.ignored_rules:
                yield from rule(given, len(op.input))

    def infer_outputs(
        self, inputs: Sequence[TensorSpec | None], arguments: Mapping[str, Any], count: int
    ) -> list[TensorSpec | None]:
        """Give one spec for each of `count` outputs; None for one that only running can tell."""
        rule = self.infer_rule
        found = None if rule is None else rule(list(inputs), arguments, {"outputs": count})
        specs = [found] if found is None or isinstance(found, TensorSpec) else list(found)
        for spec in specs:
            if not (spec is None or isinstance(spec, TensorSpec)):
                raise Error(f"its `infer` rule must give `blobnet.TensorSpec`s, not {found!r:.80}")
        return (specs + [None] * count)[:count]


def _check_count(noun: str, count: int, least: int, most: int) -> None:
    if least <= count <= most:
        return
    wanted = f"{least} or more" if most == MANY else f"{least} to {most}" if least < most else least
    raise Error(f"it takes {wanted} {noun}{'' if wanted == 1 else 's'}, but has {count}")


def register(schema: Schema) -> None:
    """Users' own may be declared again, as happens when a notebook's cell is run twice."""
    name = schema.name
    if schema.is_ours:
        own_operators.add(name, schema)
    elif name in own_operators and name in reserved_names:
        raise Error(f"blobnet already has an operator {name!r}. Choose another name.")
    operators.add(name, schema)


def find_schema(op: OperatorDef) -> Schema | None:
    return (own_operators if op.domain == _OWN_DOMAIN else operators).get(op.type)


def schema_of(op: OperatorDef) -> Schema:
    if (schema := find_schema(op)) is None:
        raise Error(f"There is no operator {op.type!r}.{did_you_mean(op.type, operators)}")
    return schema


def mark_as_ours(op: OperatorDef) -> None:
    """For an operator that blobnet adds to a net: keep a user's of that name from standing in."""
    if op.type not in reserved_names and op.type in own_operators:
        op.domain = _OWN_DOMAIN
        op.ClearField("op_version")
        if version := own_operators[op.type].version.version_id():
            op.op_version = version
