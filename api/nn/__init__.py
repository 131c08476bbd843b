"""Build nets from layers and NumPy-style expressions, as in PyTorch or JAX.

Arithmetic on a `Value` is symbolic: it records an operator, and infers the shape and type of the
result. `build` then turns values into an ordinary `Net` and its init net, for `blobnet.train` or a
`Workspace` to run. Layers have PyTorch's parameter names, layouts and initialization. A shape that
does not fit raises `blobnet.Error` as soon as a layer or a function is called.
"""

from typing import NoReturn

from blobnet.base.errors import did_you_mean
from blobnet.nn import _numpy as _numpy
from blobnet.nn._build import build
from blobnet.nn._functions import (
    arange,
    attention,
    average_pool,
    gelu,
    log_softmax,
    max_pool,
    relu,
    sigmoid,
    silu,
    softmax,
    stop_gradient,
)
from blobnet.nn._layers import Attention, Conv, Dropout, Embedding, Linear
from blobnet.nn._leaves import Input, Parameter
from blobnet.nn._losses import binary_cross_entropy, cross_entropy, mean_squared_error
from blobnet.nn._modules import Module, Sequential
from blobnet.nn._norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from blobnet.nn._optimizers import SGD, Adagrad, AdamW
from blobnet.nn._recurrent import GRU, LSTM
from blobnet.nn._schedules import cosine, warmup
from blobnet.nn._values import Value, apply

__all__ = [
    "GRU",
    "LSTM",
    "SGD",
    "Adagrad",
    "AdamW",
    "Attention",
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "Input",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "RMSNorm",
    "Sequential",
    "Value",
    "apply",
    "arange",
    "attention",
    "average_pool",
    "binary_cross_entropy",
    "build",
    "cosine",
    "cross_entropy",
    "gelu",
    "log_softmax",
    "max_pool",
    "mean_squared_error",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "stop_gradient",
    "warmup",
]

# What those who come from PyTorch may look for.
_INSTEAD = {
    "Adam": "nn.AdamW(weight_decay=0)",
    "Flatten": "lambda x: x.flatten(1)",
    "ModuleDict": "a dict",
    "ModuleList": "a list",
    "MultiheadAttention": "nn.Attention",
    **dict.fromkeys(["Tanh", "tanh"], "np.tanh"),
    **{name: f"nn.{name.lower()}" for name in ("GELU", "ReLU", "SiLU", "Sigmoid", "Softmax")},
}


def __getattr__(name: str) -> NoReturn:
    hint = f" Use {_INSTEAD[name]}." if name in _INSTEAD else did_you_mean(name, __all__)
    raise AttributeError(f"blobnet.nn has no {name!r}.{hint}")
