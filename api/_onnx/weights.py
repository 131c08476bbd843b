"""A model's weights: listed without being read, replaced by tuned ones, or moved into its file."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from blobnet._onnx.files import Tensors, dtype_of, type_name
from blobnet.base import dtypes
from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error, MissingBlobError, warn
from blobnet.db.records.inventory import Item

# Protobuf writes no message that is larger.
_LARGEST = 2**31 - 1


def of(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Give a graph's weights, and those of the graphs inside it whose names are not taken."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    taken = {*(x.name for x in graph.input), *(name for node in graph.node for name in node.output)}
    for tensor in _inner_weights(graph):
        if tensor.name not in taken:
            found.setdefault(tensor.name, tensor)
    return found


def _inner_weights(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for inner in (x.g for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from (*inner.initializer, *_inner_weights(inner))


def listed(graph: onnx.GraphProto, tensors: Tensors, source: str) -> dict[str, Item]:
    """A weight that no blob can hold is there too, and says so when it is read."""
    items = {}
    for tensor in of(graph).values():
        name, shape = str(tensor.name), tensors.shape_of(tensor)
        try:
            read = functools.partial(tensors.read, tensor)
            items[name] = Item.tensor(dtype_of(tensor.data_type), shape, read)
        except Error:
            items[name] = Item.odd(name, source, type_name(tensor.data_type), shape)
    for sparse in graph.sparse_initializer:
        name = str(sparse.values.name)
        items[name] = Item.odd(name, source, "sparse tensor", tuple(sparse.dims))
    return items


def chosen(
    graph: onnx.GraphProto, blobs: Mapping[str, Any], model: str, source: str
) -> dict[str, Tensor]:
    """Give the blobs that replace weights. A run stores only what it changed, so some will do."""
    weights = of(graph)
    found = {name: blobs[name] for name in weights if name in blobs}
    if not found:
        examples = [f"{next(iter(names), None)!r:.80}" for names in (blobs, weights)]
        raise MissingBlobError(
            f"Cannot load {model} with {source}, which holds none of its weights: it has names "
            f"such as {examples[0]}, and the model {examples[1]}. Give weights under ONNX's names."
        )
    for name, blob in found.items():
        declared = f"{type_name(weights[name].data_type)}{list(weights[name].dims)}"
        if dtypes.describe(blob) != declared:
            raise Error(
                f"Cannot load weight {name!r} from {source}: it is {dtypes.describe(blob)}, but "
                f"{declared} in {model}. Give the weights that were tuned from this model."
            )
    _warn_of_other_names(weights, blobs, model, source)
    return found


def _warn_of_other_names(
    weights: Mapping[str, onnx.TensorProto], blobs: Mapping[str, Any], model: str, source: str
) -> None:
    """Exporters rename and transpose matrices, so PyTorch's state would replace only the biases."""
    kept = {
        tuple(sorted(tensor.dims)): name
        for name, tensor in weights.items()
        if name not in blobs and math.prod(tensor.dims) > 1
    }
    # An optimizer names its moments after their weights.
    prefixes = tuple(map(str, weights))
    for name, blob in blobs.items():
        is_unused = isinstance(blob, np.ndarray) and not name.startswith(prefixes)
        if is_unused and (like := kept.get(tuple(sorted(blob.shape)))):
            warn(
                f"{model} has no weight {name!r:.80}, and keeps its own {like!r:.80}, of that "
                f"size, since {source} lacks it. If the two are one weight, rename it."
            )
            return


def self_contained(
    model: onnx.ModelProto, tensors: Tensors, tuned: Mapping[str, Tensor], source: str
) -> bytes:
    """Change a model to hold its external data and the `tuned` weights, and give its bytes."""
    outside = [tensor for tensor in _tensors_in(model) if tensor.data_location == tensor.EXTERNAL]
    if sum(map(tensors.size_of, outside)) + model.ByteSize() > _LARGEST:
        raise Error(f"A pack holds less than 2 GiB, and {source} is larger. Ship its files.")
    weights, stored = of(model.graph), (*model.graph.initializer, *_inner_weights(model.graph))
    # Several branches may each hold the same weight.
    for tensor in [x for x in stored if x.name in tuned and x == weights[x.name]]:
        _put(tensor, tuned[tensor.name])
    for tensor in outside:
        if tensor.data_location == tensor.EXTERNAL:
            _put(tensor, tensors.read(tensor))
    return bytes(model.SerializeToString())


def _put(tensor: onnx.TensorProto, array: Tensor) -> None:
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Attributes hold tensors too, in the graph, in branches and in functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)
