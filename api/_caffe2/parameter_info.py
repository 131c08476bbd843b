"""`caffe2.python.modeling.parameter_info`: what a model knows of a parameter."""

import dataclasses
import math
from collections.abc import Sequence

from blobnet.runtime.graph.references import BlobReference, Gradient

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"


@dataclasses.dataclass
class ParameterInfo:
    blob: BlobReference
    shape: Sequence[int] | None = None
    grad: Gradient | None = None

    @property
    def name(self) -> str:
        return str(self.blob)

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    def __str__(self) -> str:
        return self.name
