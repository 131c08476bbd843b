"""Normalisation layers. Each scales by a `weight`, and all but RMSNorm add a `bias`."""

from blobnet.nn._leaves import weight
from blobnet.nn._modules import Module
from blobnet.nn._nodes import Training, refusal
from blobnet.nn._values import Value, call


def _check(layer: Module, x: Value, axis: int, size: Value) -> None:
    if x.shape[axis:][:1] != size.shape:
        place = "its last axis" if axis < 0 else "the axis after the batch"
        raise refusal(type(layer).__name__, f"{place} must have the size {size.shape[0]}", x)


class LayerNorm(Module):
    """Layer normalization over the last axis, followed by a learned scale and shift.

    Args:
        width: The size of the last axis.
        epsilon: Added to the variance, for numerical stability.

    Attributes:
        weight: The scale, of shape `(width,)`.
        bias: The shift, of shape `(width,)`.
    """

    def __init__(self, width: int, *, epsilon: float = 1e-5) -> None:
        self.weight, self.bias, self._epsilon = weight(width, value=1.0), weight(width), epsilon

    def forward(self, x: Value) -> Value:
        """Return `x`, of shape `(..., width)`, normalized, scaled and shifted."""
        _check(self, x, -1, self.weight)
        how = {"axis": x.ndim - 1, "epsilon": self._epsilon, "elementwise_affine": True}
        return call("LayerNorm", x, self.weight, self.bias, **how)


class RMSNorm(Module):
    """Divides the last axis by its root mean square, and applies a learned scale.

    Args:
        width: The size of the last axis.
        epsilon: Added to the mean square, for numerical stability.

    Attributes:
        weight: The scale, of shape `(width,)`.
    """

    def __init__(self, width: int, *, epsilon: float = 1e-6) -> None:
        self.weight, self._epsilon = weight(width, value=1.0), epsilon

    def forward(self, x: Value) -> Value:
        """Return `x`, of shape `(..., width)`, normalized and scaled."""
        _check(self, x, -1, self.weight)
        return call("RMSNorm", x, self.weight, epsilon=self._epsilon)


class GroupNorm(Module):
    """Group normalization: normalizes each group of channels, separately for each batch item.

    Args:
        groups: The number of groups, which must divide `channels`.
        channels: The number of channels.
        epsilon: Added to the variance, for numerical stability.

    Attributes:
        weight: The scale, of shape `(channels,)`.
        bias: The shift, of shape `(channels,)`.
    """

    def __init__(self, groups: int, channels: int, *, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = weight(channels, value=1.0), weight(channels)
        self._how = {"group": groups, "epsilon": epsilon}

    def forward(self, x: Value) -> Value:
        """Return `x`, of shape `(batch, channels, ...)`, normalized, scaled and shifted."""
        _check(self, x, 1, self.weight)
        return call("GroupNorm", x, self.weight, self.bias, **self._how)


class BatchNorm(Module):
    """Batch normalization: normalizes each channel over the batch and any spatial axes.

    A training net uses the batch's statistics, and updates the running ones. An evaluation net uses
    the running ones, as does a frozen layer.

    Args:
        channels: The number of channels.
        momentum: How far each step moves the running statistics toward the batch's, as in PyTorch.
        epsilon: Added to the variance, for numerical stability.

    Attributes:
        weight: The scale, of shape `(channels,)`.
        bias: The shift, of shape `(channels,)`.
        running_mean: Each channel's running mean.
        running_var: Each channel's running variance.
    """

    def __init__(self, channels: int, *, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = weight(channels, value=1.0), weight(channels)
        self.running_mean, self.running_var = weight(channels), weight(channels, value=1.0)
        self.running_mean._is_statistic = self.running_var._is_statistic = True
        self._momentum, self._epsilon = momentum, epsilon

    def forward(self, x: Value) -> Value:
        """Return `x`, of shape `(batch, channels, ...)`, normalized, scaled and shifted."""
        _check(self, x, 1, self.weight)
        inputs = x, self.weight, self.bias, self.running_mean, self.running_var
        y = call("SpatialBN", *inputs, is_test=True, epsilon=self._epsilon)
        how = {"is_test": False, "epsilon": self._epsilon, "momentum": 1.0 - self._momentum}
        y._node.training = Training("SpatialBN", how, 5, updates=(3, 4))
        return y
