"""A model: a net, its init net and its parameters (`caffe2.python.model_helper`)."""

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
    """A model under construction: a net, a net that initializes it, and its parameters.

    Add layers with `brew`. Calling an operator on the model, as in `model.Relu(...)`, adds it to
    `net`.

    Args:
        name: The model's name. The default is "model".
        init_params: Whether `brew`'s layers add their parameters' initialization to
            `param_init_net`. Pass False for a test model that uses trained parameters.
        allow_not_known_ops: Accepted and ignored.
        skip_sparse_optim: Make optimizers skip the parameters whose gradients are sparse.
        param_model: A model whose parameters and init net this one shares.
        arg_scope: Default arguments for `brew`'s helpers. `order` is "NCHW" unless given here.

    Attributes:
        net: The main net, run once per iteration.
        param_init_net: The net that initializes the parameters, run once before `net`.
        params: The trainable parameters.
        weights: The parameters tagged `ParameterTags.WEIGHT`.
        biases: The parameters tagged `ParameterTags.BIAS`.
        gradient_ops_added: Whether `AddGradientOperators` has been called.
        grad_map: The gradient of each blob, set by `AddGradientOperators`.
        param_to_grad: The gradient of each parameter that has one, set likewise.

    Example:
        ```python
        import numpy as np

        from blobnet import brew, model_helper, workspace

        model = model_helper.ModelHelper("classifier")
        scores = brew.fc(model, "features", "scores", dim_in=4, dim_out=3)
        model.Softmax(scores, "probabilities")

        workspace.FeedBlob("features", np.ones((2, 4), np.float32))
        workspace.RunNetOnce(model.param_init_net)
        workspace.RunNetOnce(model.net)
        assert workspace.FetchBlob("probabilities").shape == (2, 3)
        ```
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
        """Return a function that adds an operator of type `op_type` to `net`.

        Raises:
            AttributeError: There is no such operator.
        """
        if op_type.startswith("_") or op_type == "net":
            raise AttributeError(op_type)
        return self.net.__getattr__(op_type)

    def get_name(self) -> str:
        """Return the model's name."""
        return self.name

    def Proto(self) -> NetDef:
        """Return the `NetDef` of `net`. Editing it edits the net."""
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        """Return the `NetDef` of `param_init_net`. Editing it edits the net."""
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, *args: Any, **kwargs: Any) -> None:
        """Raise `Error`, since these nets run only on CPUs. `args` and `kwargs` are ignored."""
        raise Error("blobnet runs on CPUs. Take out the call to RunAllOnGPU.")

    # Parameters

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Initializer | ExternalInitializer,
        tags: Names | None = None,
    ) -> BlobReference:
        """Create a parameter, or reuse the one that already has this name and shape.

        Args:
            param_name: The parameter's name, to which the current name scope applies.
            shape: Its shape.
            initializer: An `Initializer`, which adds a fill operator to `param_init_net`, or an
                `ExternalInitializer`.
            tags: One of `ParameterTags`, or a list of them.

        Returns:
            The parameter's blob.

        Raises:
            Error: A parameter of that name exists with another shape.
        """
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
        """Register the existing blob `param` as a parameter.

        `tags` is one of `ParameterTags`, or a list of them. The parameter is trainable unless it is
        tagged `COMPUTED_PARAM`.
        """
        chosen = as_list(tags)
        (self._computed if ParameterTags.COMPUTED_PARAM in chosen else self.params).append(param)
        if ParameterTags.WEIGHT in chosen:
            self.weights.append(param)
        if ParameterTags.BIAS in chosen:
            self.biases.append(param)

    def get_param_info(self, param: BlobReference) -> ParameterInfo | None:
        """Return the `ParameterInfo` of `param`, or None if `create_param` did not create it."""
        return self._infos.get(param)

    def GetParams(self, namescope: str | None = None) -> list[BlobReference]:
        """Return the trainable parameters in `namescope`, by default the current name scope."""
        return _within(self.params, namescope)

    def GetComputedParams(self, namescope: str | None = None) -> list[BlobReference]:
        """Return the computed parameters in `namescope`, by default the current name scope.

        These are not trained by gradients. Batch normalization's running mean is one.
        """
        return _within(self._computed, namescope)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        """Return `GetParams` followed by `GetComputedParams`, for the same `namescope`."""
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> None:
        """Check that no parameter is listed twice in `params`, and raise `Error` if one is."""
        counts = collections.Counter(self.params)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise Error(f"Model {self.name!r} lists {listed(repeated)} twice among its params.")

    # Gradients

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> dict[BlobReference, Gradient]:
        """Add the backward pass to `net`, and set `grad_map` and `param_to_grad`.

        Call it once, with all the losses. `args` and `kwargs` go to `Net.AddGradientOperators`.

        Returns:
            `grad_map`: a dict from each blob to its gradient.

        Raises:
            Error: It has already been called, a parameter is listed twice, or an operator cannot be
                differentiated.
        """
        if self.gradient_ops_added:
            raise Error(f"Model {self.name!r} has its gradients. Give all its losses in one call.")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[BlobReference]) -> dict[BlobReference, Gradient]:
        """Return a dict from each of `params` that has a gradient to that gradient.

        Raises:
            Error: `AddGradientOperators` has not been called.
        """
        self._require_gradients()
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(
        self, params: Iterable[BlobReference] | None = None
    ) -> list[ParameterInfo]:
        """Return a `ParameterInfo`, with `grad` set, for each parameter to optimize.

        These are the ones among `params`, by default all parameters, that have a gradient. With
        `skip_sparse_optim`, those whose gradient is sparse are left out.

        Raises:
            Error: `AddGradientOperators` has not been called.
        """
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
        """Add an operator to `param_init_net` that opens a db for reading.

        Args:
            blob_out: The name of the blob that will hold the reader.
            db: The db's location.
            db_type: Its driver, such as "minidb" or "lmdb".
            **kwargs: Other arguments of the CreateDB operator.

        Returns:
            The reader's blob.
        """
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
        """Open a db of `TensorProtos` in `param_init_net`, and read a batch on each run of `net`.

        Args:
            unused_blob_in: Accepted and ignored.
            blob_out: A name for each tensor in a record.
            batch_size: The number of records in a batch.
            db: The db's location.
            db_type: Its driver, such as "minidb" or "lmdb".
            **kwargs: Other arguments of the CreateDB operator.

        Returns:
            The output blob, or a tuple if there are several.
        """
        reader = self.CreateDB(f"dbreader_{db}", db, db_type, **kwargs)
        return self.net.add("TensorProtosDBInput", reader, blob_out, batch_size=batch_size)


def _within(names: list[BlobReference], namescope: str | None) -> list[BlobReference]:
    prefix = scopes.current_prefix() if namescope is None else namescope
    prefix += "/" if prefix and not prefix.endswith("/") else ""
    return [name for name in names if name.startswith(prefix)]
