"""The gradients of If, While and Do, by way of the functions that compute what they do.

Their nets share the blobs around them, and overwrite these as they please. Rewritten so that each
value has a name of its own, an If is a Cond and a While is a Loop, which have gradients.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from blobnet.ops.control.functions import Derivative
from blobnet.ops.control.nested import inner_names, run_apart, run_if, run_while
from blobnet.runtime import BlobReference, Error, Net
from blobnet.runtime.graph import dataflow
from blobnet.runtime.graph.definitions import create_operator
from blobnet.runtime.proto.net_pb2 import NetDef, OperatorDef
from blobnet.runtime.schemas.schema import mark_as_ours, schema_of

# By blob, the name of its present value.
_Values = dict[str, str]


class _Rewriter:
    def __init__(self) -> None:
        self.ops: list[OperatorDef] = []
        self._numbers = itertools.count()

    def fresh(self, stem: str = "") -> str:
        return f"{stem}<{next(self._numbers)}>"

    def add(self, op_type: str, inputs: Iterable[str], count: int = 1, **how: object) -> list[str]:
        outputs = [self.fresh() for _ in range(count)]
        blobs = map(BlobReference, inputs), map(BlobReference, outputs)
        self.ops.append(create_operator(op_type, *blobs, **how))  # type: ignore[arg-type]
        mark_as_ours(self.ops[-1])
        return outputs

    def constant(self, value: np.generic | np.ndarray) -> str:
        how = {"data": value.tobytes(), "dtype": value.dtype.name, "shape": value.shape}
        return self.add("Constant", [], **how)[0]  # type: ignore[arg-type]

    def value_of(self, name: str, values: _Values) -> str:
        """A blob that only some ways through a net write is empty on the others."""
        return values.get(name) or self.constant(np.zeros(0, np.float32))

    def run(self, ops: Iterable[OperatorDef], values: _Values) -> None:
        nested: dict[str, Callable[..., None]] = {
            "If": self._branch,
            "While": self._loop,
            "Do": self._block,
        }
        for op in ops:
            if op.type in nested:
                nested[op.type](op, values, **schema_of(op).read_arguments(op))
            elif op.type != "CreateScope":
                self._plain(op, values)

    def _plain(self, op: OperatorDef, values: _Values) -> None:
        if absent := [name for name in op.input if name not in values]:
            raise Error(
                f"its gradient cannot tell the value of {absent[0]!r}. Add it to the inputs"
            )
        self.ops.append(copy := OperatorDef())
        copy.CopyFrom(op)
        copy.input[:] = [values[name] for name in op.input]
        values.update((name, self.fresh(name)) for name in op.output)
        copy.output[:] = [values[name] for name in op.output]

    def function(
        self, ops: Iterable[OperatorDef], values: _Values, takes: list[str], gives: Sequence[str]
    ) -> NetDef:
        outer, self.ops = self.ops, []
        self.run(ops, values)
        results = [self.value_of(name, values) for name in gives]
        inner, self.ops = self.ops, outer
        return NetDef(name="function", op=inner, external_input=takes, external_output=results)

    def _branch(
        self, op: OperatorDef, values: _Values, then_net: NetDef, else_net: NetDef | None
    ) -> None:
        written = _written(op)
        then, otherwise = (
            self.function(net.op if net else (), dict(values), [], written)
            for net in (then_net, else_net)
        )
        captured = dataflow.captured_by(then, otherwise)
        how = {"then_net": then, "else_net": otherwise, "captured": captured}
        results = self.add("Cond", [values[op.input[0]], *captured], len(written), **how)
        values.update(zip(written, results, strict=True))

    def _loop(
        self, op: OperatorDef, values: _Values, loop_net: NetDef, cond_net: NetDef | None
    ) -> None:
        condition, test, carried = op.input[0], list(cond_net.op if cond_net else ()), _written(op)
        self.run(test, values)
        own = {name: self.fresh(name) for name in carried}
        takes, gives = [self.fresh(), *own.values()], [condition, *carried]
        body = self.function([*loop_net.op, *test], values | own, takes, gives)
        starts, captured = (
            [self.value_of(name, values) for name in carried],
            dataflow.captured_by(body),
        )
        inputs = self.constant(np.int64(2**63 - 1)), values[condition], *starts, *captured
        how = {"body": body, "carried": len(carried), "captured": captured}
        values.update(zip(carried, self.add("Loop", inputs, len(carried), **how), strict=True))

    def _block(
        self,
        op: OperatorDef,
        values: _Values,
        net: NetDef,
        inner_blobs: Sequence[str],
        outer_blobs_idx: Sequence[int],
        **_: object,
    ) -> None:
        links = inner_names(op.input, op.output, inner_blobs, outer_blobs_idx)
        inner = {name: values[outer] for name, outer in links.items() if outer in values}
        self.run(net.op, inner)
        values.update((outer, inner[name]) for name, outer in links.items() if name in inner)


def _written(op: OperatorDef) -> list[str]:
    scopes = {inner.output[-1] for inner in dataflow.walk([op]) if inner.type == "Do"}
    return [name for name in dataflow.written([op]) if name not in scopes]


@run_if.gradient
@run_while.gradient
@run_apart.gradient
def _(
    net: Net,
    *above: BlobReference | None,
    _definition: OperatorDef,
    inputs: Sequence[BlobReference],
) -> list[BlobReference | None]:
    op, rewriter = _definition, _Rewriter()
    before = {str(name): rewriter.fresh(name) for name in inputs}
    seeded = {name: dy for name, dy in zip(dataflow.written([op]), above, strict=True) if dy}
    function = rewriter.function([op], dict(before), [], list(seeded))
    used: Collection[str] = dataflow.captured_by(function)
    read = {
        own: next(x for x in inputs if x == name) for name, own in before.items() if own in used
    }
    derivative = Derivative(function, range(len(seeded)), list(read))
    if not (wanted := list(filter(derivative.reaches, read))):
        return []
    gradients = [net.NextBlob() for _ in wanted]
    # A Cond that is always true is a call.
    net.Cond(
        [net.Const(True), *read.values(), *seeded.values()],
        gradients,
        then_net=derivative.function((), wanted),
        else_net=NetDef(name="never"),
        captured=[*read, *derivative.seeds],
    )
    found = {str(read[own]): gradient for own, gradient in zip(wanted, gradients, strict=True)}
    return [found.pop(name, None) for name in inputs]
