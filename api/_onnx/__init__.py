"""ONNX's models, in and out. Only this package imports the `onnx` library."""

import importlib.util

from blobnet.base.errors import Error

if importlib.util.find_spec("onnx") is None:
    raise Error("ONNX's models need the onnx library. Run `pip install 'blobnet[onnx]'`.")
