"""Tells a model's literals, such as an epsilon or a mask, from the weights that were trained.

Exporters store both as initializers. One that is not known to be a literal counts as a weight.
"""

import re

import onnx

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND, _SOURCES = (
    "pkg.torch.export.graph_signature.InputSpec.kind",
    "pkg.onnxscript.optimizer.folded_from",
)


def literals_of(graph: onnx.GraphProto) -> list[str]:
    # Simplifiers turn the Constant nodes of PyTorch's older exporter into initializers.
    found = [tensor.name for tensor in graph.initializer if "Constant_output_" in tensor.name]
    signature = next((x.value for x in graph.metadata_props if x.key == _SIGNATURE), "")
    if not (parameters := set(re.findall(r"PARAMETER target='(.*)'", signature))):
        return found
    notes = {each.name: {x.key: x.value for x in each.metadata_props} for each in graph.value_info}
    for tensor in graph.initializer:
        own = notes.get(tensor.name, {}) | {x.key: x.value for x in tensor.metadata_props}
        sources = {tensor.name, *re.findall(r"'(.*?)'", own.get(_SOURCES, ""))}
        # A weight into which a batch norm was folded has no notes, and nor has a plain number.
        is_known = _KIND in own or _SOURCES in own or not tensor.dims
        if is_known and own.get(_KIND) != "PARAMETER" and sources.isdisjoint(parameters):
            found.append(tensor.name)
    return found
