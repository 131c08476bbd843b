"""`caffe2.python.model_helper`: a net, its init net, and the list of its parameters."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from blobnet._caffe2.initializers import ExternalInitializer, Initializer
from blobnet._caffe2.parameter_info import ParameterInfo, ParameterTags
from blobnet.base.errors import Error, listed
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.references import BlobReference, Gradient, Names, as_list, scoped
from blobnet.runtime.net import Net
from blobnet.runtime.proto.net_pb2 import NetDef

__all__ = ["ModelHelper"]


class ModelHelper:
    """Operators called on a model are added to its `net`.

    With `param_model`, this model shares that one's parameters and init net.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = Net(self.name)
        self.init_params = init_params
        self.skip_sparse_optim = skip_sparse_optim
        self.arg_scope = {"order": "NCHW", **(arg_scope or {})}
        self.weights: list[BlobReference] = []
        self.biases: list[BlobReference] = []
        self.gradient_ops_added = False
        self.grad_map: dict[BlobReference, Gradient] = {}
        self.param_init_net: Net = (
            param_model.param_init_net if param_model else Net(f"{self.name}_init")
        )
        self.params: list[BlobReference] = param_model.params if param_model else []
        self.param_to_grad: dict[BlobReference, Gradient] = (
            param_model.param_to_grad if param_model else {}
        )
        self._computed: list[BlobReference] = param_model._computed if param_model else []
        self._infos: dict[str, ParameterInfo] = param_model._infos if param_model else {}

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_") or op_type == "net":
            raise AttributeError(op_type)
        return self.net.__getattr__(op_type)

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> NetDef:
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, *args: Any, **kwargs: Any) -> None:
        raise Error("blobnet runs on CPUs. Take out the call to RunAllOnGPU.")

    # Parameters

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Initializer | ExternalInitializer,
        tags: Names | None = None,
    ) -> BlobReference:
        """Make a parameter, or give the one that already has this name and shape."""
        name = scoped(param_name)
        known = self._infos.get(name)
        if known is None:
            made = initializer.create_param(name, self.param_init_net, shape)
            self.AddParameter(made.blob, tags)
            self._infos[name] = made
            return made.blob
        if known.shape is not None and list(known.shape) != list(shape):
            raise Error(
                f"Parameter {name!r} has shape {list(known.shape)}, and cannot be shared as "
                f"{list(shape)}. Give one of the two layers another name."
            )
        return known.blob

    def AddParameter(self, param: BlobReference, tags: Names | None = None) -> None:
        chosen = as_list(tags)
        (self._computed if ParameterTags.COMPUTED_PARAM in chosen else self.params).append(param)
        if ParameterTags.WEIGHT in chosen:
            self.weights.append(param)
        if ParameterTags.BIAS in chosen:
            self.biases.append(param)

    def get_param_info(self, param: BlobReference) -> ParameterInfo | None:
        return self._infos.get(param)

    def GetParams(self, namescope: str | None = None) -> list[BlobReference]:
        """Give the trained parameters in a name scope, by default the current one."""
        return _within(self.params, namescope)

    def GetComputedParams(self, namescope: str | None = None) -> list[BlobReference]:
        return _within(self._computed, namescope)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> None:
        counts = collections.Counter(self.params)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise Error(f"Model {self.name!r} lists {listed(repeated)} twice among its params.")

    # Gradients

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> dict[BlobReference, Gradient]:
        if self.gradient_ops_added:
            raise Error(f"Model {self.name!r} has its gradients. Give all its losses in one call.")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[BlobReference]) -> dict[BlobReference, Gradient]:
        self._require_gradients()
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(
        self, params: Iterable[BlobReference] | None = None
    ) -> list[ParameterInfo]:
        """Give the parameters that have a gradient, with it."""
        self._require_gradients()
        gradients = self.param_to_grad if params is None else self.get_param_to_grad(params)
        return [
            ParameterInfo(
                BlobReference(name), getattr(self._infos.get(name), "shape", None), gradient
            )
            for name, gradient in gradients.items()
            if not (self.skip_sparse_optim and isinstance(gradient, tuple))
        ]

    def _require_gradients(self) -> None:
        if not self.gradient_ops_added:
            raise Error(f"Model {self.name!r} has no gradients. Call AddGradientOperators first.")

    # Data

    def CreateDB(self, blob_out: str, db: str, db_type: str, **kwargs: Any) -> BlobReference:
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self,
        unused_blob_in: object,
        blob_out: Names,
        batch_size: int,
        db: str,
        db_type: str,
        **kwargs: Any,
    ) -> Any:
        """Open the db in the init net, and read its batches in the net."""
        reader = self.CreateDB(f"dbreader_{db}", db, db_type, **kwargs)
        return self.net.add("TensorProtosDBInput", reader, blob_out, batch_size=batch_size)


def _within(names: list[BlobReference], namescope: str | None) -> list[BlobReference]:
    prefix = scopes.current_prefix() if namescope is None else namescope
    prefix += "/" if prefix and not prefix.endswith("/") else ""
    return [name for name in names if name.startswith(prefix)]
