"""A whole model: its inputs, its weights, and values that keep their names."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx.numpy_helper import from_array

from blobnet._models import Model
from blobnet._onnx import interfaces
from blobnet._onnx.export import inputs, outputs
from blobnet._onnx.export.builder import MOST_KNOWN_ELEMENTS, Builder, needed
from blobnet._onnx.export.nets import Blobs, Walk, needed_for
from blobnet._onnx.export.values import Value, type_of
from blobnet._onnx.translation.definitions import graphs_in, names_read_by
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, listed
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import OperatorDef

# How many other guesses at the inputs are tried, for each operator that refuses the last one.
_MOST_GUESSES = 32
_MOST_IN_NODE = 1 << 20


class Exported(NamedTuple):
    """A checked model. Its larger weights are apart, since one message cannot hold 2 GiB."""

    proto: onnx.ModelProto
    weights: dict[str, Tensor]


def export(model: Model, only_shapes: Collection[str] = ()) -> Exported:
    """Give the ONNX model that computes `model`'s outputs, or refuse all that it cannot.

    Of the outputs in `only_shapes`, it gives the shapes in place of the values.
    """
    interface = interfaces.recorded(model.net)
    declared = {each.name: each.type for each in interface.graph.input}
    # An input that no file declares may serve only a loss, as labels do.
    read = needed_for(model.net.op, model.outputs)[1].union(declared)
    ports = [port for port in model.inputs if port.name in read or port.dtype is not None]
    model = dataclasses.replace(model, inputs=ports)
    attempt = _likeliest(model, declared)
    attempt.refuse_sequences_and_state()
    if attempt.walk.refusals:
        raise _refusal(model, attempt.walk.refusals)
    proto, weights = attempt.assembled(only_shapes)
    proto.metadata_props.extend(interface.metadata_props)
    try:
        _check(proto, weights, interface.graph.output)
    except Error as error:
        raise _refusal(model, {("the model", str(error)): []}) from None
    return Exported(proto, weights)


class _Attempt:
    """A walk of the net, on inputs of certain types."""

    def __init__(self, model: Model, types: Mapping[str, onnx.TypeProto]) -> None:
        self._model, self._types = model, types
        self._graph = Builder([*types, *model.parameters, *dataflow.written(model.net.op)])
        self.walk = Walk(self._graph, model.parameters)
        blobs: Blobs = {name: Value(self._graph, name, known) for name, known in types.items()}
        self.walk.run(model.net.op, blobs, model.outputs)
        self._outputs: dict[str, Value] = {}
        for name in model.outputs:
            try:
                self._outputs[name] = self.walk.read(name, blobs)
            except Error as error:
                if name not in blobs:
                    self.walk.refusals["an output", str(error)].append("")

    def refuse_sequences_and_state(self) -> None:
        model, refusals = self._model, self.walk.refusals
        steps, read = needed_for(model.net.op, model.outputs)
        if pooled := sorted({cut.input for cut in model.sequences.values() if cut.lengths in read}):
            refusals.clear()
            refusals[f"input {listed(pooled)}", "it is cut by a LoD, which ONNX lacks"].append("")
        ops: Iterable[OperatorDef] = model.net.op
        # What an optimizer does to the weights is no part of the model that it trains.
        if any(op.is_gradient_op for op in ops):
            ops = (step.op for step in steps)
        if state := sorted(self.walk.weights.keys() & dataflow.written(ops)):
            cause = "the net changes it from call to call, and an ONNX model has no state"
            refusals[f"parameter {listed(state)}", cause].append("")

    def assembled(self, only_shapes: Collection[str]) -> Exported:
        self._outputs.update({name: self._outputs[name].sizes() for name in only_shapes})
        graph, names = self._graph, self._names()
        ends = [(self._outputs[name].type, names[name]) for name in self._model.outputs]
        nodes = needed(graph.nodes, (value.name for value in self._outputs.values()))
        read = {name for node in nodes for name in names_read_by(node)}
        read.update(value.name for value in self._outputs.values())
        arrays = {name: array for name, array in graph.arrays.items() if name in read}
        renamed = {self._outputs[blob].name: name for blob, name in names.items()}
        spoken_for = {*self._types, *arrays, *renamed.values()}
        for name in (name for node in nodes for name in node.output if name not in renamed):
            if (blob := self.walk.names.get(name, name)) not in spoken_for:
                spoken_for.add(renamed.setdefault(name, blob))
        _rename(nodes, renamed)
        # As nodes, constants are not taken for weights by whoever trains the model further.
        fixed = [n for n, x in arrays.items() if n in graph.constants and x.size <= _MOST_IN_NODE]
        nodes[:0] = (
            onnx.helper.make_node("Constant", [], [n], value=from_array(arrays.pop(n)))
            for n in fixed
        )
        weights = {name: x for name, x in arrays.items() if x.size > MOST_KNOWN_ELEMENTS}
        proto = onnx.helper.make_graph(
            nodes,
            self._model.net.name or "net",
            [onnx.helper.make_value_info(*pair) for pair in self._types.items()],
            [onnx.helper.make_value_info(name, known) for known, name in ends],
            [from_array(x, n) for n, x in arrays.items() if n not in weights],
        )
        whole = onnx.helper.make_model_gen_version(
            proto,
            opset_imports=[onnx.helper.make_opsetid("", graph.opset)],
            producer_name="blobnet",
        )
        return Exported(whole, weights)

    def _names(self) -> dict[str, str]:
        """Name each output, and give it a node of its own where it shares its value."""
        graph, names = self._graph, dict[str, str]()
        spoken_for = {*self._types, *graph.arrays}
        for blob, value in self._outputs.items():
            # A net may overwrite its input, but ONNX has one name for one value.
            is_overwritten = value.name != blob and (blob in self._types or blob in graph.arrays)
            names[blob] = graph.unused(f"{blob}_out") if is_overwritten else blob
            if value.name in spoken_for and value.name != blob:
                self._outputs[blob] = value = graph.add("Identity", value)
            spoken_for.add(value.name)
        return names


def _likeliest(model: Model, declared: Mapping[str, onnx.TypeProto]) -> _Attempt:
    """Walk the net. While an operator refuses what was guessed of the inputs, guess again."""
    options = {x.name: inputs.candidates(model, x, declared.get(x.name)) for x in model.inputs}
    counts = {name: len(types) for name, types in options.items()}

    def attempt(picks: Mapping[str, int]) -> _Attempt:
        return _Attempt(model, {name: options[name][n] for name, n in picks.items()})

    best = attempt(chosen := dict.fromkeys(options, 0))
    while (blamed := best.walk.blamed) is not None:
        ops = model.net.op
        suspects = needed_for(ops[:blamed], dataflow.read_by(ops[blamed]))[1]
        for picks in itertools.islice(inputs.variations(chosen, counts, suspects), _MOST_GUESSES):
            other = attempt(picks)
            if other.walk.blamed is None or other.walk.blamed > blamed:
                best, chosen = other, picks
                break
        else:
            break
    return best


def _rename(nodes: Iterable[onnx.NodeProto], renamed: Mapping[str, str]) -> None:
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
        for graph in graphs_in(node):
            _rename(graph.node, renamed)


def _check(
    proto: onnx.ModelProto, weights: Mapping[str, Tensor], declared: Sequence[onnx.ValueInfoProto]
) -> None:
    """Settle the outputs' shapes, and run ONNX's full check. The weights stand by as inputs."""
    count = len(proto.graph.input)
    for name, array in weights.items():
        proto.graph.input.add(name=name, type=type_of(array.dtype, array.shape))
    try:
        outputs.settle(proto, {each.name: each.type for each in declared})
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"ONNX's check fails ({' '.join(str(error).split()):.400})") from None
    del proto.graph.input[count:]


def _refusal(model: Model, refusals: Mapping[tuple[str, str], Sequence[str]]) -> Error:
    lines = [f"Cannot export {model.source}: not all of it can be written exactly in ONNX."]
    for (what, cause), places in refusals.items():
        first = next(iter(places), "").removesuffix(f" of {model.source}")
        more = f" and {len(set(places)) - 1:,} more" * (len(set(places)) > 1)
        lines.append(f"  {what}: {cause}" + f", at {first}{more}" * bool(first) + ".")
    advice = "Take these out of the net, or serve it with blobnet.Predictor."
    if any(port.shape is None for port in model.inputs) and not model.has_binding_sizes:
        advice += " If an input's type is the cause, put its TensorSpec among the parameters."
    return Error("\n".join([*lines, advice]))
