"""A net: a list of operators, built in Python. The methods in CamelCase are Caffe2's."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, overload

import numpy as np
from numpy.typing import DTypeLike

from blobnet.base import dtypes
from blobnet.base.errors import Error, MissingBlobError, did_you_mean
from blobnet.base.registry import Registry
from blobnet.db.state.blob_store import BlobStore
from blobnet.runtime import messages
from blobnet.runtime.display.html import net_as_html
from blobnet.runtime.graph import inference, scopes
from blobnet.runtime.graph.dataflow import (
    read_before_written,
    rename_blobs,
    written,
    written_and_not_read,
)
from blobnet.runtime.graph.definitions import create_operator, without_source_lines
from blobnet.runtime.graph.names import claim_net_name, prefixes
from blobnet.runtime.graph.references import BlobReference, Gradient, GradientSlice, Names, Targets
from blobnet.runtime.graph.revisions import Revisions
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.methods import as_method
from blobnet.runtime.schemas.schema import operators
from blobnet.runtime.types import Tensor, TensorSpec


class _Adder(Protocol):
    """What `net.Op` is to a type checker. A count or a list is taken to mean several outputs."""

    @overload
    def __call__(
        self, inputs: Any = ..., outputs: str | None = ..., **arguments: Any
    ) -> BlobReference: ...
    @overload
    def __call__(
        self, inputs: Any, outputs: int | list[Any], **arguments: Any
    ) -> tuple[BlobReference, ...]: ...


class Net:
    """A computation graph: a list of operators that read and write named values, called blobs.

    Every operator is a method: `net.FC(["x", "w", "b"], "y")` appends one and returns references to
    its outputs. The outputs may be a name, a list of names or a count; by default there is one,
    with a generated name. Nothing is computed until a `Workspace` runs the net. The methods in
    CamelCase are Caffe2's.

    Args:
        name_or_proto: The net's name, or a `NetDef` message to copy. The name is made unique in the
            process, since Caffe2's workspaces identify nets by name.

    Example:
        ```python
        import blobnet, numpy as np

        net = blobnet.Net("layer")
        net.Relu(net.FC(["x", "w", "b"]), "y")

        ws = blobnet.Workspace({"w": np.ones((2, 3), "f4"), "b": np.zeros(2, "f4")})
        ws["x"] = np.ones((1, 3), "f4")
        ws.run(net)
        assert ws["y"].tolist() == [[3, 3]]
        ```
    """

    def __init__(self, name_or_proto: str | NetDef = "net") -> None:
        self._proto = NetDef()
        if isinstance(name_or_proto, NetDef):
            self._proto.CopyFrom(name_or_proto)
        elif isinstance(name_or_proto, str | bytes):
            self._proto.name = name_or_proto
        else:
            raise Error(f"A Net takes a name or a NetDef, not {type(name_or_proto).__name__}.")
        self._proto.name = claim_net_name(self._proto.name)
        self._defined: set[str] = set()
        self._indexed = 0, 0
        self._may_be_edited = False
        self._revisions = Revisions()
        self._automatic: collections.Counter[str] = collections.Counter()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the net in the file `path`: a `NetDef` in protobuf's binary, text or JSON form.

        Raises:
            CorruptDBError: The file is truncated or damaged.
            Error: It cannot be read, or does not hold a net.
        """
        return cls(messages.read(NetDef, path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the net to `path`: as text for `.pbtxt`, as JSON for `.json`, else in binary.

        The suffixes `.prototxt`, `.textproto` and `.txt` also mean text. Only the `NetDef` is
        written, and not the blobs in a workspace.
        """
        messages.write(without_source_lines(self._proto), path)

    def Proto(self) -> NetDef:
        """Return the net's `NetDef` message. It is not a copy, so editing it edits the net."""
        self._may_be_edited = True
        self._revisions.lend()
        return self._proto

    def Name(self) -> str:
        """Return the net's name."""
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def __repr__(self) -> str:
        return f"<Net {self.Name()!r} of {len(self._proto.op)} operators>"

    def _repr_html_(self) -> str:
        return net_as_html(self._proto)

    # Adding operators

    def __getattr__(self, op_type: str) -> _Adder:
        """Return a method that appends the operator `op_type`, as in `net.Relu("x", "y")`.

        Raises:
            AttributeError: No operator has that name.
        """
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if (schema := operators.get(op_type)) is None:
            hint = did_you_mean(op_type, [*operators, *vars(Net)])
            raise AttributeError(f"There is no operator {op_type!r}.{hint}")
        builder = schema.builder_rule
        add = functools.partial(builder, self) if builder else functools.partial(self.add, op_type)
        return as_method(add, schema)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *operators]

    def add(
        self,
        op_type: str,
        /,
        inputs: Names | None = None,
        outputs: Names | int | None = None,
        **arguments: Any,
    ) -> Any:
        """Append an operator, given its type as a string.

        Args:
            op_type: The operator's name, such as "FC".
            inputs: A blob's name, or a list of names. Those that the net does not define yet become
                its external inputs.
            outputs: A name, a list of names, or how many names to generate. By default one is
                generated, unless the operator has no outputs.
            arguments: The operator's arguments. Those that are None are left out.

        Returns:
            A `BlobReference` for one output, a tuple of them for several, or None for none.
        """
        if not isinstance(op_type, str):
            raise Error("`net.add` takes an operator's type first. To add tensors, use `net.Add`.")
        if outputs is None:
            schema = operators.get(op_type)
            outputs = [self.NextName(op_type)] if schema is None or schema.max_output else []
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, n) for n in range(outputs)]
        op = create_operator(op_type, inputs, outputs, **arguments)
        self._declare_inputs(op.input[:])
        self._proto.op.append(op)
        made = [BlobReference(name, self) for name in op.output[:]]
        return made[0] if len(made) == 1 else tuple(made) or None

    def Const(
        self, array: object, blob_out: str | None = None, dtype: DTypeLike | None = None
    ) -> BlobReference:
        """Append an operator that produces a constant.

        Args:
            array: An array, or anything that `numpy.asarray` accepts.
            blob_out: The output's name. By default one is generated.
            dtype: The element type. By default float64 becomes float32, and Python ints int64.

        Returns:
            A reference to the constant's blob.
        """
        value = np.asarray(array, dtype)
        if value.dtype.kind in "OSU":
            value = dtypes.as_strings(value)
        elif dtype is None and value.dtype == np.float64:
            value = value.astype(np.float32)
        return primitives().constant(self, value, blob_out)

    def AddGradientOperators(self, ys: Targets, skip: int = 0) -> dict[BlobReference, Gradient]:
        """Append the backward pass: the operators that compute the gradients of `ys`.

        Args:
            ys: The blobs to differentiate, such as a loss, each of which is seeded with ones. Or a
                mapping from each to a blob that holds its gradient.
            skip: How many operators at the start of the net to leave out.

        Returns:
            A dict from each blob to its gradient: a `BlobReference`, or a `GradientSlice` of
            indices and values if it is sparse.

        Raises:
            Error: An operator on the way cannot be differentiated.
        """
        return primitives().differentiate(self, ys, skip)

    def infer(self, given: Mapping[str, Any]) -> dict[str, TensorSpec]:
        """Infer the shapes and types of the net's blobs without running it.

        Args:
            given: The inputs and parameters: a workspace, or a mapping from names to arrays or
                `TensorSpec`s.

        Returns:
            A `TensorSpec` by name for each blob that is given or can be inferred.

        Raises:
            Error: An operator rejects its inputs or arguments.
        """
        known = given.snapshot() if isinstance(given, BlobStore) else given
        specs = {name: spec for name, spec in known.items() if isinstance(spec, TensorSpec)}
        return inference.infer([self._proto], inference.specs_of(known) | specs)

    # Names

    def BlobIsDefined(self, blob: str) -> bool:
        """Return whether the net writes `blob`, or takes it as an external input."""
        if self._may_be_edited:
            self._defined, self._indexed, self._may_be_edited = set(), (0, 0), False
        return blob in self._index()

    def _index(self) -> set[str]:
        """Give the defined blobs. Reading the whole net for each operator would be quadratic."""
        ops, inputs = self._proto.op, self._proto.external_input
        if (sizes := (len(ops), len(inputs))) != self._indexed:
            indexed_ops, indexed_inputs = self._indexed
            if indexed_ops > len(ops) or indexed_inputs > len(inputs):
                self._defined, indexed_ops, indexed_inputs = set(), 0, 0
            self._defined.update(inputs[indexed_inputs:], written(ops[indexed_ops:]))
            self._indexed = sizes
        return self._defined

    def UsesBlob(self, blob: str) -> bool:
        """Return whether an operator reads `blob`, or the net takes it as an external input."""
        return blob in self._proto.external_input or any(blob in op.input for op in self._proto.op)

    def GetBlobRef(self, blob_name: str) -> BlobReference:
        """Return a reference to `blob_name`. Raises `KeyError` if the net does not define it."""
        if not (blob_name in self._index() or self.BlobIsDefined(blob_name)):
            hint = did_you_mean(blob_name, self._defined)
            raise MissingBlobError(f"Net {self.Name()!r} has no blob {blob_name!r}.{hint}")
        return BlobReference(blob_name, self)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        """Return a reference with an unused name: `prefix`, then `prefix_auto_0` and so on."""
        name = self._unused(lambda n: f"{prefix}_auto_{n - 1}" if n else prefix)
        return BlobReference(name, self)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """Return an unused reference as `NextBlob` does, with the name scope before `prefix`."""
        return self.NextBlob(scopes.current_prefix() + prefix)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """Return an unused blob name, which does not include the current name scope.

        Args:
            prefix: The names are `NET/prefix`, `NET/prefix_2` and so on, where `NET` is the net's
                name. Without it they are `NET_blob_0`, `NET_blob_1` and so on.
            output_id: A number to append after a colon, if there is a `prefix`.
        """
        scope, net = scopes.current_prefix(), self.Name()
        if not prefix:
            return self._unused(lambda n: f"{net}_blob_{n}", scope)
        prefixes.add(str(prefix))
        stem, suffix = f"{net}/{prefix}", "" if output_id is None else f":{output_id}"
        return self._unused(lambda n: f"{stem}_{n + 1}{suffix}" if n else stem + suffix, scope)

    def _unused(self, nth_name: Callable[[int], str], scope: str = "") -> str:
        series = scope + nth_name(0)
        while True:
            name = nth_name(self._automatic[series])
            self._automatic[series] += 1
            if scope + name not in self._index():
                return name

    # Inputs and outputs

    def _declare_inputs(self, names: Iterable[str]) -> None:
        defined = self._index()
        if new := [name for name in names if name not in defined]:
            self._proto.external_input.extend(dict.fromkeys(new))

    def AddExternalInput(self, *inputs: str) -> Any:
        """Declare the blobs `inputs` as the net's inputs. Return a reference, or a list of them."""
        self._declare_inputs(inputs)
        references = [BlobReference(name, self) for name in inputs]
        return references[0] if len(references) == 1 else references

    def AddExternalInputs(self, *inputs: str) -> Any:
        """Declare `inputs` and return their references. This is an alias of `AddExternalInput`."""
        return self.AddExternalInput(*inputs)

    def AddExternalOutput(self, *outputs: str) -> None:
        """Declare the blobs `outputs` as results. Raises `KeyError` if one is not defined."""
        self._proto.external_output.extend(self.GetBlobRef(name) for name in outputs)

    @property
    def external_inputs(self) -> list[BlobReference]:
        """References to the blobs that must be in the workspace before the net runs."""
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        """References to the blobs that are declared as the net's results."""
        return [BlobReference(name, self) for name in self._proto.external_output]

    # Whole nets

    def AppendNet(self, net: Net) -> Self:
        """Append the operators, external inputs and outputs of `net`, and return this net."""
        other = net.Proto()
        self._declare_inputs(list(other.external_input))
        declared = set(self._proto.external_output)
        self._proto.external_output.extend([n for n in other.external_output if n not in declared])
        self._proto.op.extend(list(other.op))
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[str, str] | None = None,
        op_id_mask: Sequence[int] | None = None,
        remap_funcs: Mapping[str, Callable[[OperatorDef, str, Mapping[str, str]], None]]
        | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Net:
        """Return a copy of the net, optionally with blobs renamed or operators left out.

        Args:
            name: The copy's name.
            blob_remap: New names for blobs, by their old names.
            op_id_mask: The positions of the operators to copy. By default all are copied.
            remap_funcs: By operator type, a function that edits each copied operator further. It is
                called with the `OperatorDef`, the prefix `"name/"` and `blob_remap`.
            keep_schema: Has no effect. It is accepted for compatibility with Caffe2.
            update_external_list: Recompute the external inputs and outputs from the operators.
        """
        proto, remap = NetDef(), blob_remap or {}
        proto.CopyFrom(self._proto)
        proto.name = name
        if op_id_mask is not None:
            del proto.op[:]
            proto.op.extend(self._proto.op[position] for position in op_id_mask)
        rename_blobs(proto, remap)
        for op in proto.op:
            if remap_funcs and op.type in remap_funcs:
                remap_funcs[op.type](op, f"{name}/" if name else "", remap)
        if update_external_list:
            proto.external_input[:] = read_before_written(proto.op)
            proto.external_output[:] = written_and_not_read(proto.op)
        return Net(proto)


def definition_of(net: Net) -> NetDef:
    """Give a net's message to read. Unlike `Proto`, this leaves it known to be unchanged."""
    return net._proto


def revision_of(net: Net) -> bytes:
    """Give a value that changes whenever the net does."""
    return net._revisions.current(net)


class Primitives(Protocol):
    """What a net needs done with operators, which only `blobnet.ops` knows by name.

    Each method adds operators to `net`, and gives their result.
    """

    # The operators whose results are never tuned, and get no gradient.
    constant_sources: frozenset[str]

    def constant(self, net: Net, value: Tensor, out: str | None) -> BlobReference: ...

    def differentiate(self, net: Net, ys: Targets, skip: int) -> dict[BlobReference, Gradient]: ...

    def copy(self, net: Net, x: BlobReference, out: BlobReference) -> BlobReference: ...

    def ones_like(self, net: Net, x: BlobReference) -> BlobReference: ...

    def add(self, net: Net, terms: Sequence[BlobReference]) -> BlobReference: ...

    def join(self, net: Net, slices: Sequence[GradientSlice]) -> GradientSlice: ...

    def densify(self, net: Net, sparse: GradientSlice, like: BlobReference) -> BlobReference: ...

    def check_differentiable(self, ops: Sequence[OperatorDef]) -> None:
        """Adds nothing, but refuses a forward pass whose gradients would not be the ones meant."""


implementations: Registry[Primitives] = Registry()


def primitives() -> Primitives:
    return implementations["default"]
