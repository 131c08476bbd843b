"""The older model helper, whose layers are methods (`caffe2.python.cnn`)."""

import functools
from typing import Any

from blobnet._caffe2 import brew
from blobnet._caffe2._layers import Init
from blobnet._caffe2.model_helper import ModelHelper
from blobnet.base.errors import Error
from blobnet.db.proto.blob_pb2 import PROTO_CPU, DeviceOption

__all__ = ["CNNModelHelper"]

_HELPERS = {
    "Accuracy": "accuracy",
    "AddWeightDecay": "add_weight_decay",
    "AveragePool": "average_pool",
    "Concat": "concat",
    "Conv": "conv",
    "ConvNd": "conv_nd",
    "ConvTranspose": "conv_transpose",
    "DepthConcat": "depth_concat",
    "Dropout": "dropout",
    "FC": "fc",
    "GroupConv": "group_conv",
    "Iter": "iter",
    "LRN": "lrn",
    "MaxPool": "max_pool",
    "PRelu": "prelu",
    "Relu": "relu",
    "Softmax": "softmax",
    "SpatialBN": "spatial_bn",
    "Sum": "sum",
    "Transpose": "transpose",
}


class CNNModelHelper(ModelHelper):
    """A `ModelHelper` with `brew`'s layers as methods: `model.FC(...)` is `brew.fc(model, ...)`.

    Args:
        order: The layout of images, "NCHW" or "NHWC".
        name: The model's name. The default is "CNN".
        use_cudnn: Accepted and ignored.
        cudnn_exhaustive_search: Accepted and ignored.
        ws_nbytes_limit: Accepted and ignored.
        init_params: Whether layers add their parameters' initialization to `param_init_net`.
        skip_sparse_optim: Make optimizers skip the parameters whose gradients are sparse.
        param_model: A model whose parameters and init net this one shares.

    Attributes:
        order: The layout of images.
        CPU: A `DeviceOption` for the CPU.
        XavierInit: A value for `weight_init` or `bias_init` that selects XavierFill.
        MSRAInit: The same for MSRAFill.
        ZeroInit: The same for filling with zeros.

    Raises:
        Error: `order` is neither "NCHW" nor "NHWC".
    """

    XavierInit: Init = ("XavierFill", {})
    MSRAInit: Init = ("MSRAFill", {})
    ZeroInit: Init = ("ConstantFill", {})

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise Error(f"order must be 'NCHW' or 'NHWC', not {order!r}.")
        super().__init__(
            name or "CNN", init_params, True, skip_sparse_optim, param_model, {"order": order}
        )
        self.order = order
        self.CPU = DeviceOption(device_type=PROTO_CPU)

    def ConstantInit(self, value: float) -> Init:
        """Return a `weight_init` or `bias_init` that fills a parameter with `value`."""
        return "ConstantFill", {"value": value}

    def __getattr__(self, name: str) -> Any:
        """Return the layer called `name`, or else a function that adds the operator of that name.

        The layers are Accuracy, AddWeightDecay, AveragePool, Concat, Conv, ConvNd, ConvTranspose,
        DepthConcat, Dropout, FC, GroupConv, Iter, LRN, MaxPool, PRelu, Relu, Softmax, SpatialBN,
        Sum and Transpose.

        Raises:
            AttributeError: There is no such layer or operator.
        """
        if name in _HELPERS:
            return functools.partial(getattr(brew, _HELPERS[name]), self)
        return super().__getattr__(name)
