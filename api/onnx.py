"""Import ONNX models as nets that can be trained, and export models to ONNX.

To run an ONNX model for inference only, use `blobnet.Predictor`.
"""

import os
from pathlib import Path

import numpy as np

from blobnet import _files, _fusion
from blobnet._models import Model
from blobnet._onnx import files, outlines, translation
from blobnet._onnx.literals import literals_of
from blobnet._serving import onnx_export
from blobnet._serving.sources import ModelSource, ParametersSource
from blobnet.base.dtypes import Tensor
from blobnet.db import locations
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.runtime.autodiff.constants import LITERALS_ARGUMENT
from blobnet.runtime.net import Net
from blobnet.runtime.passes import Known
from blobnet.runtime.schemas.arguments import record_names

__all__ = ["load", "save"]

# A longer vector of integers is no shape.
_MOST_AXES = 8


def load(path: str | os.PathLike[str], *, fuse: bool = True) -> tuple[Net, dict[str, Tensor]]:
    """Import an ONNX model as a net of ordinary operators, to which gradients can be added.

    Args:
        path: The model's file. External data must be in the same folder.
        fuse: Fuse the pieces of attention, norms and Gelu, and fold arithmetic on shapes, which
            saves time and memory. If false, every value of the model is a blob.

    Returns:
        The net, and a dict of the model's weights. Inputs, outputs and weights keep their ONNX
        names. Put the weights and the inputs in a workspace, and run the net there. Integers,
        running statistics and what the file marks as literals are among the weights, but get no
        gradient.

    Raises:
        Error: The file cannot be read, or blobnet cannot run all of the model exactly. The message
            lists each cause.
        CorruptDBError: The file is damaged.

    Example:
        ```python
        import blobnet, numpy as np

        original = blobnet.Net()
        original.FC(["x", "w", "b"], "y")
        parameters = {"w": np.ones((2, 3), "f4"), "b": np.zeros(2, "f4")}
        blobnet.onnx.save("layer.onnx", original, parameters)

        net, weights = blobnet.onnx.load("layer.onnx")
        outputs = blobnet.Workspace(weights).evaluate(net, x=np.ones((1, 3), "f4"))
        assert outputs["y"].tolist() == [[3, 3]]
        ```
    """
    file = Path(locations.checked(path))
    data = outlines.read(file)
    _files.refuse_other_formats(Specimen(str(file)), table.ONNX)
    model = translation.translate(proto := files.parse(data, str(file)), str(file), file)
    record_names(model.net, LITERALS_ARGUMENT, literals := literals_of(proto.graph))
    if fuse:
        _fuse(model, set(literals))
    return Net(model.net), model.parameters


def _fuse(model: Model, literals: set[str]) -> None:
    # Nothing holds a workspace's weights and inputs to the sizes that the file declares.
    known = {
        name: Known(dtype=x.dtype, shape=(None,) * x.ndim, usual_shape=x.shape)
        for name, x in model.parameters.items()
    }
    for port in (x for x in model.inputs if not (x.is_sequence or x.is_optional)):
        shape = (None,) * len(port.shape) if port.shape else None
        known[port.name] = Known(dtype=port.dtype, shape=shape)
    fixed = {
        name: x
        for name, x in model.parameters.items()
        if (name in literals and x.size == 1) or (x.dtype == np.int64 and x.size <= _MOST_AXES)
    }
    _fusion.fuse(model.net, _fusion.FORWARD, model.outputs, known, fixed)


def save(path: str | os.PathLike[str], model: ModelSource, params: ParametersSource = None) -> None:
    """Export any model that `Predictor.load` accepts to ONNX, with a dynamic batch size.

    The file is written atomically. Past 2 GiB, the weights go into a second file beside it.

    Args:
        path: The file to write.
        model: A folder, a file, or a net. Only what its outputs need is written, so a net may also
            have a loss and a backward pass.
        params: As for `Predictor.load`: an init net, a checkpoint, or a mapping such as a
            workspace. A `TensorSpec` in it marks an input, and sets its type and number of axes,
            which are otherwise inferred from the operators that read it.

    Raises:
        Error: Not all of the model can be exported exactly. The message lists each cause.

    Example:
        ```python
        import blobnet
        from blobnet import nn

        model = nn.Linear(3, 2)
        net, init = nn.build(model, y=model(nn.Input("x", ("batch", 3))))
        ws = blobnet.Workspace(seed=0)
        ws.run(init)
        blobnet.onnx.save("linear.onnx", net, ws)
        ```
    """
    onnx_export.save(path, model, params)
