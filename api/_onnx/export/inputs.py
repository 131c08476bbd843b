"""The types of a model's inputs. ONNX needs them, and a Caffe2 net does not state them."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx

from blobnet._models import Model, Port
from blobnet._onnx.export.values import type_of
from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.kinds import is_tensor
from blobnet.base.dtypes import DType
from blobnet.runtime import ports
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.schema import schema_of

_USUAL_TYPES = tuple(map(np.dtype, ("float32", "int64", "int32", "bool")))
# Rows of features come before images, and a list of ids before a table of them.
_USUAL_RANKS = {"f": (2, 4, 3, 1, 5), "i": (1, 2, 3), "b": (1, 2, 3, 4)}


def candidates(model: Model, port: Port, declared: onnx.TypeProto | None) -> list[onnx.TypeProto]:
    """Give the types that an input may have, from the likeliest. ONNX may have `declared` one."""
    if declared is not None and not is_tensor(declared):
        return [declared]
    if declared is not None and declared.tensor_type.HasField("shape"):
        for dim in declared.tensor_type.shape.dim:
            # Some exporters write a free size as -1.
            if dim.dim_value < 0:
                dim.ClearField("dim_value")
        return [declared]
    dtype = port.dtype if declared is None else dtype_of(declared.tensor_type.elem_type)
    dtype = _dtype_read_as(port.name, model.net.op) if dtype is None else dtype
    if port.shape is None:
        shapes = [(None,) * rank for rank in _USUAL_RANKS.get(dtype.kind, _USUAL_RANKS["f"])]
        guesses = [_named(model, port.name, dtype, shape) for shape in shapes]
        if (example := model.examples.get(port.name)) is None:
            return guesses
        return [_named(model, port.name, example.dtype, (None,) * example.ndim), *guesses]
    shape = port.shape if model.has_binding_sizes else _freed(port.shape, dtype)
    return [_named(model, port.name, dtype, shape)]


def _freed(hint: Sequence[int | None], dtype: DType) -> list[int | None]:
    """Such models run on other batches, lengths and pictures too. Weights fix the features."""
    features = 1 if len(hint) > 3 else len(hint) - 1
    return [
        size if 0 < n == features and dtype.kind == "f" else None for n, size in enumerate(hint)
    ]


def _named(model: Model, name: str, dtype: DType, shape: Sequence[int | None]) -> onnx.TypeProto:
    """Runtimes take sizes of one name to be equal, and the first axes of two inputs need not be."""
    if own := [x.shape for x in ports.declared_by(model.net) if x.name == name]:
        return type_of(dtype, own[0])
    labels = [f"{name}_{axis}" for axis in range(len(shape))]
    labels[:1] = ["batch"] if name == model.inputs[0].name else labels[:1]
    return type_of(dtype, [labels[n] if size is None else size for n, size in enumerate(shape)])


def _dtype_read_as(name: str, ops: Sequence[OperatorDef]) -> DType:
    """Follow a blob through the operators that only move elements, to those that are choosy."""
    carriers, allowed = {name}, list(_USUAL_TYPES)
    for op in dataflow.walk(ops):
        signature = schema_of(op).signature
        read = [signature.input_at(n) for n, blob in enumerate(op.input) if blob in carriers]
        for each in read:
            if each.elements is not None:
                allowed = [x for x in allowed if x in each.elements.allowed] or allowed
            elif each.name == "condition":
                allowed = [np.dtype(np.bool_)]
            elif each.name == "labels" and not any(x.name == "label_prob" and x.i for x in op.arg):
                allowed = [np.dtype(np.int32)]
        carriers.difference_update(op.output)
        if any(each.elements is None and each.name in ("x", "parts") for each in read):
            carriers.update(
                () if op.type in ("Cast", "Shape", "Size", "SizesOf") else op.output[:1]
            )
    return allowed[0]


def variations(
    chosen: dict[str, int], counts: dict[str, int], suspects: Collection[str]
) -> Iterator[dict[str, int]]:
    """Give the other choices among the candidates of `suspects`, from the likeliest."""
    names = [name for name in chosen if name in suspects and counts[name] > 1]
    for size in range(1, len(names) + 1):
        for changed in itertools.combinations(reversed(names), size):
            others = ([n for n in range(counts[name]) if n != chosen[name]] for name in changed)
            for picks in itertools.product(*others):
                yield chosen | dict(zip(changed, picks, strict=True))
