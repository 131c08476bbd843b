"""An ONNX model, with any weights that replace its own. Importing this needs the `onnx` extra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blobnet._models import Model, Port
from blobnet._onnx import files, summaries, translation, weights
from blobnet.base.dtypes import Tensor
from blobnet.db.records.inventory import Inventory
from blobnet.runtime.display.graphviz import Graph
from blobnet.runtime.types import TensorSpec


class OnnxFile:
    """A parsed model. Its external data lies beside `path`, and is read only when it is wanted."""

    def __init__(self, data: bytes, source: str, path: Path | None) -> None:
        self._proto, self._source, self._path = files.parse(data, source), source, path
        self._tensors = files.Tensors(source, path)
        self.nodes = len(self._proto.graph.node)
        self._tuned: dict[str, Tensor] = {}

    def take_weights(self, blobs: Mapping[str, Any], source: str) -> None:
        self._tuned = weights.chosen(self._proto.graph, blobs, self._source, source)

    def translated(self) -> Model:
        return translation.translate(self._proto, self._source, self._path, self._tuned)

    def self_contained(self) -> bytes:
        return weights.self_contained(self._proto, self._tensors, self._tuned, self._source)

    def inventory(self, location: str) -> Inventory:
        items = weights.listed(self._proto.graph, self._tensors, self._source)
        return Inventory(location, "onnx model", items, facts=summaries.facts_of(self._proto))

    def inputs(self) -> dict[str, Port]:
        return summaries.ports_of(self._proto.graph)

    def drawn(self, title: str, inputs: Mapping[str, TensorSpec]) -> Graph:
        return summaries.graph_of(self._proto, title, inputs)
