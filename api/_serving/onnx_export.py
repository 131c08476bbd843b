"""Writes any model that a Predictor loads as ONNX. Importing this needs the `onnx` extra."""

import dataclasses
import os

from blobnet._models import Model
from blobnet._onnx import export
from blobnet._packs.settings import Ports
from blobnet._serving import model_loader, sources
from blobnet._serving.interface import Interface
from blobnet._serving.sources import ModelSource, ParametersSource
from blobnet.base.errors import Error, listed, warn
from blobnet.db import locations


def save(
    path: str | os.PathLike[str], model: ModelSource, params: ParametersSource
) -> tuple[export.Exported, list[str]]:
    """Give the model that was written, and its files."""
    target = locations.checked(path)
    if locations.scheme(target) or target.endswith("/") or os.path.isdir(target):
        raise Error(f"Cannot write {target}: an ONNX model is a local file. Name one.")
    # Without the passes, weights keep their names. ONNX's runtimes have passes of their own.
    opened, settings = model_loader.open_model(
        *sources.find(model, params), False, None, "CPU", None
    )
    if opened.has_guessed_input:
        warn(
            "The parameters hold all that the net reads, so "
            f"{listed([x.name for x in opened.inputs])} is taken for its input, and the rest for "
            "weights. To name the inputs, leave them out of the parameters, or give a "
            "blobnet.TensorSpec in the place of each."
        )
    shapes = {entry.name for entry in settings.IO.outputs if entry.io_type == "shape"}
    exported = export.export(_as_declared(opened, settings.IO), only_shapes=shapes)
    return exported, export.write(exported, target)


def _as_declared(model: Model, io: Ports) -> Model:
    """A pack's info may say more of the inputs than its model does."""
    ports = Interface(model, io, loddable=False, batch_size=None).ports
    return dataclasses.replace(model, inputs=ports)
