"""Descriptions of a model's parameters (`caffe2.python.modeling.parameter_info`)."""

import dataclasses
import math
from collections.abc import Sequence

from blobnet.runtime.graph.references import BlobReference, Gradient

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    """The tags that `ModelHelper.create_param` and `ModelHelper.AddParameter` accept.

    Attributes:
        WEIGHT: A trainable parameter to which weight decay applies.
        BIAS: A trainable parameter that is listed in the model's `biases`.
        COMPUTED_PARAM: A parameter that optimizers skip, such as a running mean.
    """

    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"


@dataclasses.dataclass
class ParameterInfo:
    """A parameter's blob, shape and gradient.

    Attributes:
        blob: The parameter's blob.
        shape: Its shape, or None if unknown.
        grad: Its gradient, as a blob or a `GradientSlice`, or None.
    """

    blob: BlobReference
    shape: Sequence[int] | None = None
    grad: Gradient | None = None

    @property
    def name(self) -> str:
        """The blob's name, as a plain string."""
        return str(self.blob)

    @property
    def size(self) -> int | None:
        """The number of elements, or None if the shape is unknown."""
        return None if self.shape is None else math.prod(self.shape)

    def __str__(self) -> str:
        return self.name
