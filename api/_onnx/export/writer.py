"""Writes a model atomically: in one file, or past protobuf's limit with its weights in a second."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import xxhash

from blobnet._onnx.export.models import Exported
from blobnet._onnx.export.values import code_of
from blobnet.base.dtypes import Tensor
from blobnet.db import drivers
from blobnet.db.drivers import atomic, permissions
from blobnet.db.drivers.local import Replacement

# What one message can hold, less room for the weights' names and shapes.
MOST_BYTES = 2**31 - 2**24
# Runtimes map the weights that start on a page.
_PAGE = 4096


def write(exported: Exported, location: str) -> list[str]:
    """Give the files that were written. After any failure, the old model is there and whole."""
    model = onnx.ModelProto()
    model.CopyFrom(exported.proto)
    size = model.ByteSize() + sum(array.nbytes for array in exported.weights.values())
    with drivers.explaining("write", location), Replacement(location) as replacement:
        target = Path(os.path.realpath(location))
        old, new = set(_data_files_of(target)), []
        if size > MOST_BYTES:
            new.append(_write_apart(exported, model.graph, target))
        else:
            for name, array in exported.weights.items():
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        try:
            Path(replacement.path).write_bytes(model.SerializeToString())
            replacement.publish()
        finally:
            for path in old.union(new).difference(_data_files_of(target)):
                path.unlink(missing_ok=True)
    return [location, *map(str, new)]


def _write_apart(exported: Exported, graph: onnx.GraphProto, target: Path) -> Path:
    """The file is named for its content, so that no model is ever beside another's weights."""
    digest, places = xxhash.xxh3_64(), {}
    with atomic.Stage(str(target.parent), is_private=permissions.is_private(str(target))) as stage:
        with open(stage.path, "wb") as file:
            for name, array in exported.weights.items():
                data, padding = _bytes_of(array), bytes(-file.tell() % _PAGE)
                places[name] = {"offset": file.tell() + len(padding), "length": len(data)}
                for part in (padding, data):
                    file.write(part)
                    digest.update(part)
        path = target.with_name(f"{target.name}.{digest.hexdigest()}.data")
        permissions.inherit(stage.path, str(target))
        stage.publish(str(path))
    for name, array in exported.weights.items():
        tensor = graph.initializer.add(name=name, dims=array.shape, data_type=code_of(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": path.name, **places[name]}.items():
            tensor.external_data.add(key=key, value=str(value))
    return path


def _bytes_of(array: Tensor) -> memoryview:
    """ONNX packs the elements that are narrower than a byte."""
    is_packed = len(onnx.numpy_helper.from_array(np.zeros(8, array.dtype)).raw_data) < 8
    if is_packed:
        return memoryview(onnx.numpy_helper.from_array(array).raw_data)
    return array.ravel().view(np.uint8).data


def _data_files_of(target: Path) -> Iterator[Path]:
    """Give what an earlier export wrote beside the model that is there now."""
    pattern = re.compile(re.escape(target.name) + r"\.[0-9a-f]{16}\.data")
    for name in filter(pattern.fullmatch, os.listdir(target.parent)):
        if target.is_file() and os.fsencode(name) in target.read_bytes():
            yield target.with_name(name)
