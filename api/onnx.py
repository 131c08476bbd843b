"""ONNX's models as nets that can be trained. To serve one, use `blobnet.Predictor`."""

import os
from pathlib import Path

from blobnet import _files
from blobnet._onnx import files, translation
from blobnet.db import locations
from blobnet.db.dtypes import Tensor
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.runtime.net import Net

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> tuple[Net, dict[str, Tensor]]:
    """Read an ONNX model as a net of ordinary operators, to which gradients can be added.

    Args:
        path: The model's file. External data must lie in its folder.

    Returns:
        The net, and the model's weights by name. Inputs, outputs and weights have ONNX's names.
        Feed the weights and the inputs to a workspace, and run the net there.

    Raises:
        Error: blobnet cannot run all of the model exactly. The message lists each cause.
        CorruptDBError: The file is damaged.
    """
    file = Path(locations.checked(path))
    data = _files.read(file)
    _files.refuse_other_formats(Specimen(str(file)), table.ONNX)
    model = translation.translate(files.parse(data, str(file)), str(file), file)
    return Net(model.net), model.parameters
