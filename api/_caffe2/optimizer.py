"""`caffe2.python.optimizer`: adds the operators that update a model's parameters.

Blobs are named as Caffe2 names them, since old checkpoints hold the state under those names.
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
    """An optimizer's state: that of single parameters, and that which all share."""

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
    """Called with `(net, param_init_net, param, grad)`, it adds that parameter's update."""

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
        return self._state

    def add_lr_multiplier(self, lr_multiplier: BlobReference) -> None:
        self._multiplier = lr_multiplier

    def scale_learning_rate(self, scale: float) -> None:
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
    """`rowWise` keeps one sum for each row of a parameter whose gradient is sparse."""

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
    return _build(model, SgdOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> AdamOptimizer:
    return _build(model, AdamOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[BlobReference] | None = None,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> AdagradOptimizer:
    return _build(
        model, AdagradOptimizer(base_learning_rate, **kwargs), max_gradient_norm, parameters
    )


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    **kwargs: Any,
) -> RmsPropOptimizer:
    return _build(model, RmsPropOptimizer(base_learning_rate, **kwargs), max_gradient_norm)


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay` times each weight to its gradient. Call it before any `build_`."""
    init, gradients = model.param_init_net, model.param_to_grad
    decay = init.ConstantFill([], "wd_0_0", shape=[1], value=float(weight_decay))
    uses = collections.Counter(gradients.values())
    for info in model.GetOptimizationParamInfo(model.weights):
        w = info.blob
        g = _dense(gradients[w], w, "Weight decay")
        decayed = g if uses[g] == 1 else w + "_decayed_grad"
        gradients[w] = model.net.WeightedSum([g, _one(init), w, decay], decayed)
