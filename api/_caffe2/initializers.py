"""Initializers for `ModelHelper.create_param` (`caffe2.python.modeling.initializers`)."""

from collections.abc import Mapping, Sequence
from typing import Any

from blobnet._caffe2.parameter_info import ParameterInfo
from blobnet.base.errors import Error
from blobnet.runtime.graph.references import BlobReference, scoped
from blobnet.runtime.net import Net

__all__ = ["ExternalInitializer", "Initializer"]


class Initializer:
    """Initializes a parameter with a fill operator.

    Args:
        operator_name: The operator's type, such as "XavierFill". If None, set it with `update`.
        **kwargs: The operator's arguments, other than `shape`.

    Attributes:
        operator_name: The operator's type, or None.
        operator_kwargs: The operator's arguments.
    """

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Set the fill operator to `operator_name`, and its arguments to `kwargs`.

        Raises:
            Error: The initializer already has an operator.
        """
        if self.operator_name is not None:
            raise Error(f"The initializer already fills with {self.operator_name}.")
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        """Add an operator to `init_net` that fills the blob `param_name`, of the given `shape`.

        Returns:
            The parameter's `ParameterInfo`.
        """
        fill = getattr(init_net, str(self.operator_name))
        return ParameterInfo(fill([], param_name, shape=shape, **self.operator_kwargs), shape)


class ExternalInitializer:
    """An initializer that adds no operator, for a parameter that is loaded or created elsewhere."""

    def create_param(self, param_name: str, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        """Return a `ParameterInfo` for `param_name` and `shape`, leaving `init_net` unchanged."""
        return ParameterInfo(BlobReference(scoped(param_name), init_net), shape)
