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
    """Gives the last axis, of `width` features, a mean of 0 and a variance of 1."""

    def __init__(self, width: int, *, epsilon: float = 1e-5) -> None:
        self.weight, self.bias, self._epsilon = weight(width, value=1.0), weight(width), epsilon

    def forward(self, x: Value) -> Value:
        _check(self, x, -1, self.weight)
        how = {"axis": x.ndim - 1, "epsilon": self._epsilon, "elementwise_affine": True}
        return call("LayerNorm", x, self.weight, self.bias, **how)


class RMSNorm(Module):
    """Divides the last axis, of `width` features, by its root mean square."""

    def __init__(self, width: int, *, epsilon: float = 1e-6) -> None:
        self.weight, self._epsilon = weight(width, value=1.0), epsilon

    def forward(self, x: Value) -> Value:
        _check(self, x, -1, self.weight)
        return call("RMSNorm", x, self.weight, epsilon=self._epsilon)


class GroupNorm(Module):
    """Normalises each of the `groups` of channels of each item of `(batch, channels, ...)`."""

    def __init__(self, groups: int, channels: int, *, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = weight(channels, value=1.0), weight(channels)
        self._how = {"group": groups, "epsilon": epsilon}

    def forward(self, x: Value) -> Value:
        _check(self, x, 1, self.weight)
        return call("GroupNorm", x, self.weight, self.bias, **self._how)


class BatchNorm(Module):
    """Normalises each channel of `(batch, channels, ...)`.

    A training net uses the batch's statistics, and moves the running ones toward those by
    `momentum`. An evaluation net uses the running ones, as does a layer that is frozen.
    """

    def __init__(self, channels: int, *, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = weight(channels, value=1.0), weight(channels)
        self.running_mean, self.running_var = weight(channels), weight(channels, value=1.0)
        self.running_mean._is_statistic = self.running_var._is_statistic = True
        self._momentum, self._epsilon = momentum, epsilon

    def forward(self, x: Value) -> Value:
        _check(self, x, 1, self.weight)
        inputs = x, self.weight, self.bias, self.running_mean, self.running_var
        y = call("SpatialBN", *inputs, is_test=True, epsilon=self._epsilon)
        how = {"is_test": False, "epsilon": self._epsilon, "momentum": 1.0 - self._momentum}
        y._node.training = Training("SpatialBN", how, 5, updates=(3, 4))
        return y
