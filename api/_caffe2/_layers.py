"""brew's layers that have parameters."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from blobnet._caffe2.initializers import ExternalInitializer, Initializer
from blobnet._caffe2.model_helper import ModelHelper
from blobnet._caffe2.parameter_info import ParameterTags
from blobnet.base.errors import Error, warn
from blobnet.runtime.graph.references import BlobReference

# A fill operator's name, and its arguments.
Init: TypeAlias = tuple[str, dict[str, Any]]
InitializerClass: TypeAlias = Callable[..., Initializer]

_XAVIER: Init = ("XavierFill", {})
_ZEROS: Init = ("ConstantFill", {})


def _constant(value: float) -> Init:
    return "ConstantFill", {"value": float(value)}


def _parameter(
    model: ModelHelper,
    name: str,
    shape: Sequence[int],
    init: Init,
    tag: str | None,
    kind: InitializerClass | None = None,
) -> BlobReference:
    initializer = (kind or Initializer)(init[0], **init[1])
    chosen = initializer if model.init_params else ExternalInitializer()
    return model.create_param(name, list(shape), chosen, tag)


def fc(
    model: ModelHelper,
    blob_in: str,
    blob_out: str | None,
    dim_in: int,
    dim_out: int,
    weight_init: Init | None = None,
    bias_init: Init | None = None,
    WeightInitializer: InitializerClass | None = None,
    BiasInitializer: InitializerClass | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Add a fully connected layer, with parameters `<blob_out>_w` and `<blob_out>_b`.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name, which also prefixes the parameters' names. None generates one.
        dim_in: The number of input features.
        dim_out: The number of output features. The weight has shape `[dim_out, dim_in]`.
        weight_init: The weight's fill operator, as `(type, arguments)`. The default is XavierFill.
        bias_init: The bias's fill operator, in the same form. The default fills with zeros.
        WeightInitializer: A class to use instead of `Initializer` for the weight.
        BiasInitializer: The same for the bias.
        **kwargs: Arguments of the FC operator, such as `axis`.

    Returns:
        The output blob.
    """
    out = blob_out or model.net.NextName()
    shape, tags = [dim_out, dim_in], ParameterTags
    w = _parameter(model, out + "_w", shape, weight_init or _XAVIER, tags.WEIGHT, WeightInitializer)
    b = _parameter(model, out + "_b", [dim_out], bias_init or _ZEROS, tags.BIAS, BiasInitializer)
    return model.net.FC([blob_in, w, b], out, **kwargs)


def conv(
    model: ModelHelper,
    blob_in: str,
    blob_out: str | None,
    dim_in: int,
    dim_out: int,
    kernel: int | Sequence[int],
    weight_init: Init | None = None,
    bias_init: Init | None = None,
    WeightInitializer: InitializerClass | None = None,
    BiasInitializer: InitializerClass | None = None,
    group: int = 1,
    no_bias: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """Add a convolution, with parameters `<blob_out>_w` and `<blob_out>_b`.

    `brew.conv`, `brew.conv_nd` and `brew.group_conv` take the same arguments and do the same.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name, which also prefixes the parameters' names. None generates one.
        dim_in: The number of input channels.
        dim_out: The number of output channels.
        kernel: One size for a square 2-D window, or a size for each spatial dimension.
        weight_init: The weight's fill operator, as `(type, arguments)`. The default is XavierFill.
        bias_init: The bias's fill operator, in the same form. The default fills with zeros.
        WeightInitializer: A class to use instead of `Initializer` for the weight.
        BiasInitializer: The same for the bias.
        group: The number of groups into which the channels are split.
        no_bias: Leave out the bias. An initializer for it is then ignored, with a warning.
        order: The layout of the input, "NCHW" or "NHWC".
        **kwargs: Arguments of the Conv operator, such as `stride` and `pad`.

    Returns:
        The output blob.

    Raises:
        Error: `dim_in` or `dim_out` is not divisible by `group`.
    """
    out, tags = blob_out or model.net.NextName(), ParameterTags
    if dim_in % group or dim_out % group:
        raise Error(
            f"Layer {out!r}: {dim_in} and {dim_out} channels must divide by {group} groups."
        )
    window = list(kernel) if isinstance(kernel, Sequence) else [kernel, kernel]
    shape = _filter_shape(dim_out, dim_in // group, window, order)
    w = _parameter(model, out + "_w", shape, weight_init or _XAVIER, tags.WEIGHT, WeightInitializer)
    inputs = [blob_in, w]
    if no_bias and (bias_init or BiasInitializer):
        warn(f"Layer {out!r} ignores the initializer of its bias, since no_bias leaves that out.")
    if not no_bias:
        fill = bias_init or _ZEROS
        inputs.append(_parameter(model, out + "_b", [dim_out], fill, tags.BIAS, BiasInitializer))
    if not isinstance(kernel, Sequence):
        kwargs["kernel"] = kernel
    elif len(window) == 2:
        kwargs["kernel_h"], kwargs["kernel_w"] = window
    else:
        kwargs["kernels"] = window
    return model.net.Conv(inputs, out, order=order, group=group if group != 1 else None, **kwargs)


def conv_transpose(
    model: ModelHelper,
    blob_in: str,
    blob_out: str | None,
    dim_in: int,
    dim_out: int,
    kernel: int,
    weight_init: Init | None = None,
    bias_init: Init | None = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """Add a 2-D transposed convolution, with parameters `<blob_out>_w` and `<blob_out>_b`.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name, which also prefixes the parameters' names. None generates one.
        dim_in: The number of input channels.
        dim_out: The number of output channels.
        kernel: The size of the square window.
        weight_init: The weight's fill operator, as `(type, arguments)`. The default is XavierFill.
        bias_init: The bias's fill operator, in the same form. The default fills with zeros.
        order: The layout of the input, "NCHW" or "NHWC".
        **kwargs: Arguments of the ConvTranspose operator, such as `stride`, `pad` and `group`.

    Returns:
        The output blob.
    """
    out = blob_out or model.net.NextName()
    shape = _filter_shape(dim_in, dim_out // kwargs.get("group", 1), [kernel, kernel], order)
    w = _parameter(model, out + "_w", shape, weight_init or _XAVIER, ParameterTags.WEIGHT)
    b = _parameter(model, out + "_b", [dim_out], bias_init or _ZEROS, ParameterTags.BIAS)
    return model.net.ConvTranspose([blob_in, w, b], out, kernel=kernel, order=order, **kwargs)


def _filter_shape(filters: int, channels: int, window: list[int], order: str) -> list[int]:
    return [filters, channels, *window] if order == "NCHW" else [filters, *window, channels]


def spatial_bn(
    model: ModelHelper,
    blob_in: str,
    blob_out: str | None,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: InitializerClass | None = None,
    BiasInitializer: InitializerClass | None = None,
    RunningMeanInitializer: InitializerClass | None = None,
    RunningVarianceInitializer: InitializerClass | None = None,
    **kwargs: Any,
) -> BlobReference:
    """Add a batch normalization layer.

    Its scale and bias are `<blob_out>_s` and `<blob_out>_b`. Its running mean and variance,
    `<blob_out>_rm` and `<blob_out>_riv`, are computed parameters, which optimizers skip.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name, which also prefixes the parameters' names. None generates one.
        dim_in: The number of channels.
        init_scale: The initial value of the scale.
        init_bias: The initial value of the bias.
        ScaleInitializer: A class to use instead of `Initializer` for the scale.
        BiasInitializer: The same for the bias.
        RunningMeanInitializer: The same for the running mean, which starts at 0.
        RunningVarianceInitializer: The same for the running variance, which starts at 1.
        **kwargs: Arguments of the SpatialBN operator. With `is_test=True`, it uses the running
            statistics instead of updating them.

    Returns:
        The output blob.
    """
    out = blob_out or model.net.NextName()
    parameters = [
        ("_s", init_scale, ParameterTags.WEIGHT, ScaleInitializer),
        ("_b", init_bias, ParameterTags.BIAS, BiasInitializer),
        ("_rm", 0.0, ParameterTags.COMPUTED_PARAM, RunningMeanInitializer),
        ("_riv", 1.0, ParameterTags.COMPUTED_PARAM, RunningVarianceInitializer),
    ]
    scale, bias, mean, variance = (
        _parameter(model, out + suffix, [dim_in], _constant(value), tag, kind)
        for suffix, value, tag, kind in parameters
    )
    inputs = [blob_in, scale, bias, mean, variance]
    if kwargs.get("is_test"):
        return model.net.SpatialBN(inputs, out, **kwargs)
    outputs = [out, mean, variance, out + "_sm", out + "_siv"]
    return model.net.SpatialBN(inputs, outputs, **kwargs)[0]


def layer_norm(
    model: ModelHelper,
    blob_in: str,
    blob_out: str,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> tuple[BlobReference, ...]:
    """Add layer normalization, with parameters `<blob_out>_scale` and `<blob_out>_bias`.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name.
        dim_in: The shape of the scale and the bias: that of the input from `axis` on.
        axis: The first of the axes to normalize over.
        epsilon: Added to the variance, to avoid division by zero.
        initial_scale: The initial value of the scale.
        initial_bias: The initial value of the bias.

    Returns:
        Three blobs: the output, the mean and the standard deviation.
    """
    shape, tags = dim_in if isinstance(dim_in, Sequence) else [dim_in], ParameterTags
    scale = _parameter(model, blob_out + "_scale", shape, _constant(initial_scale), tags.WEIGHT)
    bias = _parameter(model, blob_out + "_bias", shape, _constant(initial_bias), tags.BIAS)
    outputs = [blob_out, blob_out + "_mean", blob_out + "_std"]
    arguments = {"axis": axis, "epsilon": epsilon, "elementwise_affine": True}
    return model.net.LayerNorm([blob_in, scale, bias], outputs, **arguments)


def prelu(
    model: ModelHelper,
    blob_in: str,
    blob_out: str,
    num_channels: int = 1,
    slope_init: Init | None = None,
    order: str = "NCHW",
) -> BlobReference:
    """Add a parametric ReLU, with the parameter `<blob_out>_slope`.

    The slope is trained, but is not tagged as a weight, so `add_weight_decay` skips it.

    Args:
        model: The `ModelHelper` that gets the operator and its parameters.
        blob_in: The input blob.
        blob_out: The output's name.
        num_channels: The number of slopes: one per channel, or 1 to share a slope.
        slope_init: The slope's fill operator, as `(type, arguments)`. The default fills with 0.25.
        order: The layout of the input, "NCHW" or "NHWC".

    Returns:
        The output blob.
    """
    slope = _parameter(
        model, blob_out + "_slope", [num_channels], slope_init or _constant(0.25), None
    )
    return model.net.PRelu([blob_in, slope], blob_out, order=order)
