"""`convert`, to ONNX."""

import os

from blobnet._cli import terminal, words
from blobnet._cli.options import refuse_existing
from blobnet._onnx import interfaces
from blobnet._serving import onnx_export


def export(model: str, output: str, *, force: bool, as_json: bool) -> None:
    refuse_existing(output, force)
    with terminal.progress(f"Exporting {model}", None):
        exported, files = onnx_export.save(output, model, None)
    size, graph = sum(map(os.path.getsize, files)), exported.proto.graph
    inputs, outputs = (list(map(interfaces.describe, x)) for x in (graph.input, graph.output))
    if as_json:
        report = {"input": model, "output": output, "format": "onnx", "bytes": size, "files": files}
        terminal.print_json({**report, "inputs": inputs, "outputs": outputs})
    else:
        terminal.say(f"Wrote {' and '.join(files)} ({words.size(size)}).")
        terminal.say(f"Inputs: {', '.join(inputs) or 'none'}")
        terminal.say(f"Outputs: {', '.join(outputs)}")
