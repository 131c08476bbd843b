"""`caffe2.python.modeling.initializers`: how a parameter gets its first value."""

from collections.abc import Mapping, Sequence
from typing import Any

from blobnet._caffe2.parameter_info import ParameterInfo
from blobnet.base.errors import Error
from blobnet.runtime.graph.references import BlobReference, scoped
from blobnet.runtime.net import Net

__all__ = ["ExternalInitializer", "Initializer"]


class Initializer:
    """A fill operator with its arguments."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        if self.operator_name is not None:
            raise Error(f"The initializer already fills with {self.operator_name}.")
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        fill = getattr(init_net, str(self.operator_name))
        return ParameterInfo(fill([], param_name, shape=shape, **self.operator_kwargs), shape)


class ExternalInitializer:
    """For a parameter that something other than this model's init net makes."""

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        return ParameterInfo(BlobReference(scoped(param_name), init_net), shape)
