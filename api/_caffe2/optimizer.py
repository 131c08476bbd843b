"""Add parameter updates to a `ModelHelper` (`caffe2.python.optimizer`).

Call one of the `build_` functions after `AddGradientOperators`. Each run of `model.net` is then a
training step. The optimizer's state is created by `model.param_init_net`, under the blob names that
Caffe2 uses, so old checkpoints resume.

Options that Caffe2 implements and blobnet does not, such as `allow_lr_injection`, raise `Error`.
Other unknown options go to the LearningRate operator, which ignores them with a warning.

Example:
    ```python
    import numpy as np

    from blobnet import brew, model_helper, optimizer, workspace

    model = model_helper.ModelHelper("regression")
    guess = brew.fc(model, "x", "guess", dim_in=1, dim_out=1)
    loss = model.AveragedLoss(model.SquaredL2Distance([guess, "y"]), "loss")
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, base_learning_rate=0.5)

    x = np.array([[-1], [0], [1]], np.float32)
    workspace.FeedBlob("x", x)
    workspace.FeedBlob("y", 2 * x + 1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, num_iter=50)
    assert workspace.FetchBlob(loss) < 1e-6
    ```
"""

import abc
import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from blobnet._caffe2.model_helper import ModelHelper
from blobnet._caffe2.parameter_info import ParameterInfo
from blobnet.base.errors import Error, listed, warn
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.runtime.graph import scopes
from blobnet.runtime.graph.references import BlobReference, Gradient, GradientSlice, scoped
from blobnet.runtime.net import Net

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxOptimizerParams",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "add_weight_decay",
    "build_adagrad",
    "build_adam",
    "build_rms_prop",
    "build_sgd",
]

AnyOptimizer = TypeVar("AnyOptimizer", bound="Optimizer")

_ITERATION = "optimizer_iteration"
_LARS_SETTINGS = {"lars_weight_decay": 0.0, "lars_trust": 1.0, "lars_lr_max": math.inf}
# Caffe2 acts on these, so ignoring one would train another model than the script meant. It hands
# all other options to LearningRate, which ignores those that it does not know.
_LACKING_OPTIONS = (
    "allow_lr_injection",
    "counter_halflife",
    "ema_options",
    "enableRAdam",
    "output_effective_lr",
    "output_effective_lr_and_update",
    "pruning_options",
    "rowWise",
    "sparse_dedup_aggregator",
    "swa_options",
    "use_lr_adaption",
    "use_smart_decay",
    "weight_scale",
)


class AuxOptimizerParams(NamedTuple):
    """The blobs that hold an optimizer's state.

    Attributes:
        local: The state of individual parameters, such as their momentum.
        shared: The blobs that all parameters share, such as Adam's iteration count. A blob is
            listed once for each parameter that uses it.
    """

    local: list[BlobReference]
    shared: list[BlobReference]


class _Update(NamedTuple):
    """What the update of one parameter is built from."""

    net: Net
    init: Net
    parameter: ParameterInfo
    gradient: Gradient
    rate: BlobReference
    iteration: BlobReference


class Optimizer(abc.ABC):
    """The base class of the optimizers. Calling one adds the update of a single parameter.

    The `build_` functions create an optimizer and call it for each parameter of a model.
    """

    _instances: ClassVar[dict[str, Iterator[int]]] = collections.defaultdict(itertools.count)

    def __init__(
        self, signed_rate: float, policy: str, schedule: dict[str, Any], lars: float | None = None
    ) -> None:
        if schedule.get("counter_halflife") == -1:  # Caffe2's way to say that it is off.
            del schedule["counter_halflife"]
        if lacking := [name for name in _LACKING_OPTIONS if schedule.pop(name, None)]:
            raise Error(
                f"blobnet's {type(self).__name__} has no option {listed(lacking)}. Take it out."
            )
        if lars is not None and lars < 0:
            raise Error(f"The offset `lars` is {lars}. Make it 0 or more, or None for no scaling.")
        kind = type(self).__name__
        self._name = f"{kind}_{next(self._instances[kind])}"
        self._signed_rate = signed_rate
        self._schedule = {"policy": policy, **schedule}
        self._lars = lars
        self._multiplier: BlobReference | None = None
        self._state = AuxOptimizerParams([], [])

    def __call__(
        self, net: Net, param_init_net: Net, param: Any, grad: Gradient | None = None
    ) -> None:
        """Add the operators that update one parameter.

        Args:
            net: The net that gets the update.
            param_init_net: The net that initializes the optimizer's state.
            param: A `ParameterInfo` whose `grad` is set or, if `grad` is passed, a blob.
            grad: The gradient: a blob, or a `GradientSlice` if it is sparse.

        Raises:
            Error: The parameter has no gradient, or the optimizer cannot use its sparse one.
        """
        parameter = param if grad is None else ParameterInfo(scoped(param), None, grad)
        if parameter.grad is None:
            raise Error(f"Parameter {parameter.name!r} has no gradient. Pass one as `grad`.")
        iteration = _count_steps(net, param_init_net)
        rate = self._rate(net, iteration)
        update = _Update(net, param_init_net, parameter, parameter.grad, rate, iteration)
        self._update(update._replace(rate=self._own_rate(update)))

    @abc.abstractmethod
    def _update(self, update: _Update) -> None: ...

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        """Return the blobs that hold the optimizer's state, as an `AuxOptimizerParams`."""
        return self._state

    def add_lr_multiplier(self, lr_multiplier: BlobReference) -> None:
        """Multiply the learning rate at run time by the scalar blob `lr_multiplier`.

        Call this before the optimizer adds its first update. It replaces any earlier multiplier.
        """
        self._multiplier = lr_multiplier

    def scale_learning_rate(self, scale: float) -> None:
        """Multiply the base learning rate by `scale`.

        This has no effect on a net to which the optimizer has already added an update.
        """
        self._signed_rate *= scale

    def _rate(self, net: Net, iteration: BlobReference) -> BlobReference:
        rate, scaled = (scoped(f"{self._name}_{kind}_cpu") for kind in ("lr", "scaled_lr"))
        if not net.BlobIsDefined(rate):
            net.LearningRate(iteration, rate, base_lr=float(self._signed_rate), **self._schedule)
            if self._multiplier is not None:
                net.Mul([rate, self._multiplier], scaled, broadcast=1)
        return rate if self._multiplier is None else scaled

    def _own_rate(self, update: _Update) -> BlobReference:
        """Scale the rate for one parameter by LARS. As in Caffe2, sparse updates are not scaled."""
        net, w, g = update.net, update.parameter.blob, update.gradient
        if self._lars is None or isinstance(g, GradientSlice):
            return update.rate
        settings = [_constant(update.init, *setting) for setting in _LARS_SETTINGS.items()]
        factor = net.Lars([w, g, *settings], w + "_lars", offset=float(self._lars), lr_min=0.0)
        return net.Mul([update.rate, factor], w + "_lars_lr", broadcast=1)

    def _zeros(self, update: _Update, suffix: str) -> BlobReference:
        blob = update.parameter.blob
        self._state.local.append(update.init.ConstantFill(blob, blob + suffix, value=0.0))
        return self._state.local[-1]


class SgdOptimizer(Optimizer):
    """Stochastic gradient descent, with optional momentum. Gradients may be dense or sparse.

    With momentum, a parameter `P` keeps its state in `P_momentum` and its last step in `P_step`.

    Args:
        base_learning_rate: The learning rate, as a positive number.
        policy: The learning rate schedule: a policy of the LearningRate operator.
        momentum: The momentum factor. A negative one is ignored with a warning. Also an attribute.
        nesterov: Use Nesterov's form of momentum. Also an attribute.
        lars: If given, scale each dense parameter's rate by LARS, with this offset.
        **kwargs: The policy's arguments, such as `stepsize` and `gamma`.

    Raises:
        Error: The learning rate or `lars` is negative, or an option is not supported.
    """

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        *,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        if momentum < 0:
            warn(f"SGD ignores the momentum {momentum}, which is negative.")
        # MomentumSGDUpdate subtracts its step, where WeightedSum adds it.
        super().__init__(_signed(base_learning_rate, subtracts=momentum > 0), policy, kwargs, lars)
        self.momentum, self.nesterov = momentum, nesterov

    def _update(self, update: _Update) -> None:
        net, w, g, rate = update.net, update.parameter.blob, update.gradient, update.rate
        one = _one(update.init)
        self._state.shared.append(one)
        if self.momentum <= 0:
            if isinstance(g, GradientSlice):
                net.ScatterWeightedSum([w, one, g.indices, g.values, rate], w)
            else:
                net.WeightedSum([w, one, g, rate], w)
            return
        m = self._zeros(update, "_momentum")
        arguments = {"momentum": self.momentum, "nesterov": self.nesterov}
        # The step has a blob of its own, since one gradient blob may serve several parameters.
        outputs = [w + "_step", m, w]
        if isinstance(g, GradientSlice):
            net.SparseMomentumSGDUpdate([g.values, m, rate, w, g.indices], outputs, **arguments)
        else:
            net.MomentumSGDUpdate([g, m, rate, w], outputs, **arguments)


class AdamOptimizer(Optimizer):
    """The Adam optimizer. Gradients may be dense or sparse.

    A parameter `P` keeps its state in `P_first_moment` and `P_second_moment`.

    Args:
        alpha: The learning rate, as a positive number.
        beta1: The decay rate of the gradient's moving average.
        beta2: The decay rate of the squared gradient's moving average.
        epsilon: Added to the denominator, to avoid division by zero.
        policy: The learning rate schedule: a policy of the LearningRate operator.
        **kwargs: The policy's arguments, such as `stepsize` and `gamma`.

    Raises:
        Error: The learning rate is negative, or an option is not supported.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(_signed(alpha, subtracts=False), policy, kwargs)
        self._arguments = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}

    def _update(self, update: _Update) -> None:
        moments = [self._zeros(update, suffix) for suffix in ("_first_moment", "_second_moment")]
        self._state.shared.append(update.iteration)
        state, g = [update.parameter.blob, *moments], update.gradient
        adam = update.net.SparseAdam if isinstance(g, GradientSlice) else update.net.Adam
        adam([*state, *_blobs_of(g), update.rate, update.iteration], state, **self._arguments)


class AdagradOptimizer(Optimizer):
    """The Adagrad optimizer. Gradients may be dense or sparse.

    A parameter `P` keeps its state in `P_squared_sum`, or if row-wise in `P_avg_squared_sum`.
    `epsilon`, `decay`, `weight_decay` and `rowWise` are also attributes.

    Args:
        alpha: The learning rate, as a positive number.
        epsilon: Added to the denominator, to avoid division by zero.
        decay: Multiplies the sum of squared gradients at each step. Row-wise updates require 1.
        weight_decay: Add this multiple of each parameter to its gradient. Parameters known to be
            one-dimensional, such as biases, are exempt.
        policy: The learning rate schedule: a policy of the LearningRate operator.
        rowWise: Keep one sum per row, not per element, for parameters with sparse gradients.
        lars: If given, scale each dense parameter's rate by LARS, with this offset.
        **kwargs: The policy's arguments, such as `stepsize` and `gamma`.

    Raises:
        Error: The learning rate or `lars` is negative, both `lars` and `weight_decay` are given, or
            an option is not supported.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1.0,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        rowWise: bool = False,
        *,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        if lars is not None and weight_decay:
            raise Error("Adagrad cannot have both `lars` and `weight_decay`. Take one out.")
        super().__init__(_signed(alpha, subtracts=False), policy, kwargs, lars)
        self.epsilon = epsilon
        self.decay = decay
        self.weight_decay = weight_decay
        self.rowWise = rowWise

    def _update(self, update: _Update) -> None:
        w, g = update.parameter.blob, update.gradient
        # As in Caffe2, vectors such as biases are not decayed.
        is_vector = len(update.parameter.shape or (0, 0)) == 1
        arguments = {
            "epsilon": self.epsilon,
            "weight_decay": None if is_vector else self.weight_decay or None,
        }
        if self.rowWise and isinstance(g, GradientSlice):
            if self.decay != 1:
                raise Error(f"Row-wise Adagrad, for {w!r}, has no decay. Leave it at 1.")
            op_type, h = "RowWiseSparseAdagrad", self._row_zeros(update)
        else:
            op_type = "SparseAdagrad" if isinstance(g, GradientSlice) else "Adagrad"
            h, arguments["decay"] = self._zeros(update, "_squared_sum"), self.decay
        update.net.add(op_type, [w, h, *_blobs_of(g), update.rate], [w, h], **arguments)

    def _row_zeros(self, update: _Update) -> BlobReference:
        init, w = update.init, update.parameter.blob
        rows = init.Slice(init.Shape(w, w + "_shape"), w + "_numrows", starts=[0], ends=[1])
        sums = init.ConstantFill(rows, w + "_avg_squared_sum", input_as_shape=1, value=0.0)
        self._state.local.append(sums)
        return sums


class RmsPropOptimizer(Optimizer):
    """The RMSProp optimizer. Gradients must be dense.

    A parameter `P` keeps its state in `P_mean_squares` and `P_momentum`.

    Args:
        alpha: The learning rate, as a positive number.
        decay: The decay rate of the squared gradient's moving average.
        momentum: The factor on the previous step, which already includes the learning rate. The sum
            is multiplied by the rate again, so the effective momentum is `momentum` times the rate.
        epsilon: Added under the square root, to avoid division by zero.
        policy: The learning rate schedule: a policy of the LearningRate operator.
        **kwargs: The policy's arguments, such as `stepsize` and `gamma`.

    Raises:
        Error: The learning rate is negative, or an option is not supported.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(_signed(alpha, subtracts=True), policy, kwargs)
        self._arguments = {"decay": decay, "momentum": momentum, "epsilon": epsilon}

    def _update(self, update: _Update) -> None:
        net, w = update.net, update.parameter.blob
        g = _dense(update.gradient, w, "RmsProp")
        squares, m = self._zeros(update, "_mean_squares"), self._zeros(update, "_momentum")
        step = w + "_grad_o"
        net.RmsProp([g, squares, m, _one(update.init)], [step, squares, m], **self._arguments)
        net.MomentumSGDUpdate([step, m, update.rate, w], [step, m, w])


def _signed(rate: float, *, subtracts: bool) -> float:
    if rate < 0:
        raise Error(f"The learning rate is {rate}. Make it positive; the optimizer sets its sign.")
    return rate if subtracts else -rate


def _blobs_of(gradient: Gradient) -> Sequence[BlobReference]:
    return gradient if isinstance(gradient, GradientSlice) else [gradient]


def _dense(gradient: Gradient, parameter: str, user: str) -> BlobReference:
    if isinstance(gradient, GradientSlice):
        raise Error(f"{user} cannot take the sparse gradient of {parameter!r}. Leave it out.")
    return gradient


def _one(init: Net) -> BlobReference:
    return _constant(init, "ONE_0_0", 1.0)


def _constant(init: Net, name: str, value: float) -> BlobReference:
    blob = scoped(name)
    return blob if init.BlobIsDefined(blob) else init.ConstantFill([], blob, shape=[1], value=value)


def _count_steps(net: Net, init: Net) -> BlobReference:
    iteration, mutex = scoped(_ITERATION), scoped("iteration_mutex")
    if not init.BlobIsDefined(iteration):
        init.ConstantFill([], iteration, shape=[1], value=0, dtype=TensorProto.INT64)
        net.AtomicIter([init.CreateMutex([], mutex), iteration], iteration)
    return iteration


def _clipping_ratio(
    model: ModelHelper, gradients: Iterable[Gradient], limit: float
) -> BlobReference:
    net = model.net
    with scopes.name_scope("norm_clipped_grad_update"):
        squares = [
            net.SumSqrElements(_blobs_of(gradient)[-1], f"grad_{n}_squared_sum")
            for n, gradient in enumerate(gradients)
        ]
        norm = net.Sqrt(net.Sum(squares, "grad_squared_full_sum"), "global_norm")
        most = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(limit))
        return net.Div([most, net.Max([norm, most], "max_norm")], "norm_ratio")


def _build(
    model: ModelHelper,
    optimizer: AnyOptimizer,
    max_gradient_norm: float | None,
    parameters: Iterable[BlobReference] | None = None,
) -> AnyOptimizer:
    model.Validate()
    infos = model.GetOptimizationParamInfo(parameters)
    if max_gradient_norm is not None and infos:
        gradients = [info.grad for info in infos if info.grad is not None]
        optimizer.add_lr_multiplier(_clipping_ratio(model, gradients, max_gradient_norm))
    for info in infos:
        optimizer(model.net, model.param_init_net, info)
    return optimizer


def build_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> SgdOptimizer:
    """Add SGD updates for a model's parameters, and return the `SgdOptimizer`.

    Args:
        model: A `ModelHelper` on which `AddGradientOperators` has been called.
        base_learning_rate: The learning rate, as a positive number.
        max_gradient_norm: If the global L2 norm of the gradients exceeds this, the learning rate of
            that step is multiplied by `max_gradient_norm / norm`.
        **kwargs: Arguments of `SgdOptimizer`, such as `momentum` and `policy`. `weight_decay` is
            ignored with a warning: call `add_weight_decay` instead.

    Raises:
        Error: The model has no gradients or lists a parameter twice, or an option is invalid.
    """
    return _build(model, SgdOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> AdamOptimizer:
    """Add Adam updates for a model's parameters, and return the `AdamOptimizer`.

    Args:
        model: A `ModelHelper` on which `AddGradientOperators` has been called.
        base_learning_rate: The learning rate, as a positive number.
        max_gradient_norm: If the global L2 norm of the gradients exceeds this, the learning rate of
            that step is multiplied by `max_gradient_norm / norm`.
        **kwargs: Arguments of `AdamOptimizer`, such as `beta1` and `policy`. `lars` is ignored with
            a warning.

    Raises:
        Error: The model has no gradients or lists a parameter twice, or an option is invalid.
    """
    return _build(model, AdamOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[BlobReference] | None = None,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> AdagradOptimizer:
    """Add Adagrad updates for a model's parameters, and return the `AdagradOptimizer`.

    Args:
        model: A `ModelHelper` on which `AddGradientOperators` has been called.
        base_learning_rate: The learning rate, as a positive number.
        parameters: The parameters to update. The default is all that have a gradient.
        max_gradient_norm: If the global L2 norm of the gradients exceeds this, the learning rate of
            that step is multiplied by `max_gradient_norm / norm`.
        **kwargs: Arguments of `AdagradOptimizer`, such as `epsilon` and `rowWise`.

    Raises:
        Error: The model has no gradients or lists a parameter twice, or an option is invalid.
    """
    return _build(
        model, AdagradOptimizer(base_learning_rate, **kwargs), max_gradient_norm, parameters
    )


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> RmsPropOptimizer:
    """Add RMSProp updates for a model's parameters, and return the `RmsPropOptimizer`.

    Args:
        model: A `ModelHelper` on which `AddGradientOperators` has been called.
        base_learning_rate: The learning rate, as a positive number.
        max_gradient_norm: If the global L2 norm of the gradients exceeds this, the learning rate of
            that step is multiplied by `max_gradient_norm / norm`.
        **kwargs: Arguments of `RmsPropOptimizer`, such as `decay` and `policy`.

    Raises:
        Error: The model has no gradients, has a sparse one or lists a parameter twice, or an option
            is invalid.
    """
    return _build(model, RmsPropOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add L2 regularization: add `weight_decay` times each of `model`'s weights to its gradient.

    Only `model.weights` are affected, and not biases. Call this after `AddGradientOperators` and
    before any of the optimizer module's `build_` functions.

    Raises:
        Error: The model has no gradients, or a weight's gradient is sparse.
    """
    init, gradients = model.param_init_net, model.param_to_grad
    decay = init.ConstantFill([], "wd_0_0", shape=[1], value=float(weight_decay))
    uses = collections.Counter(gradients.values())
    for info in model.GetOptimizationParamInfo(model.weights):
        w = info.blob
        g = _dense(gradients[w], w, "Weight decay")
        decayed = g if uses[g] == 1 else w + "_decayed_grad"
        gradients[w] = model.net.WeightedSum([g, _one(init), w, decay], decayed)
