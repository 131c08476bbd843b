"""Optimizers. Their arithmetic is PyTorch's, and their rates are positive."""

import abc
import math
import numbers
from collections.abc import Mapping
from typing import NamedTuple

from blobnet.base.errors import Error
from blobnet.nn._emitter import Emitter
from blobnet.nn._schedules import Schedule
from blobnet.runtime.graph.references import Gradient, GradientSlice
from blobnet.runtime.types import Shape

PREFIX = "optimizer/"


class Update(NamedTuple):
    """What one parameter's update is built from. `scale` is the factor that clips its gradient."""

    net: Emitter
    init: Emitter
    parameter: str
    shape: Shape
    gradient: Gradient
    step: str
    rate: str
    scale: str | None

    def zeros(self, kind: str) -> str:
        name = f"{PREFIX}{self.parameter}/{kind}"
        return str(self.init.add("ConstantFill", [], name, shape=self.shape, value=0.0))

    def clipped(self) -> list[str]:
        """Give the gradient; if it is sparse, after its ids."""
        *ids, values = _blobs_of(self.gradient)
        return [*ids, self.net.add("Mul", [values, self.scale]) if self.scale else values]

    def shared(self, name: str, op_type: str, *inputs: str, **arguments: object) -> str:
        """Give a blob that all updates have in common, which the first of them computes."""
        if not self.net.has(name):
            self.net.add(op_type, inputs, name, **arguments)
        return name

    def number(self, value: float) -> str:
        return self.shared(f"{PREFIX}{float(value)}", "ConstantFill", shape=[1], value=float(value))

    def negative_rate(self) -> str:
        return self.shared(f"{self.rate}_negative", "Negative", self.rate)


def _blobs_of(gradient: Gradient) -> list[str]:
    return list(gradient) if isinstance(gradient, GradientSlice) else [gradient]


class Optimizer(abc.ABC):
    """The base class of `nn.SGD`, `nn.Adagrad` and `nn.AdamW`.

    An optimizer holds only settings. `nn.build` adds its updates to the net, and its state is kept
    in the workspace, in blobs whose names start with "optimizer/".
    """

    def __init__(self, rate: float | Schedule, weight_decay: float, clip: float | None) -> None:
        if not (callable(rate) or isinstance(rate, numbers.Real)):
            raise Error("An optimizer takes its rate first. `nn.build` gives it the parameters.")
        if not (callable(rate) or 0 < rate < math.inf):
            raise Error(
                f"The learning rate must be positive, or a function of the step, not {rate}."
            )
        if weight_decay < 0 or not (clip is None or clip > 0):
            raise Error("`weight_decay` cannot be negative, and `clip` must be positive.")
        self._rate, self._weight_decay, self._clip = rate, float(weight_decay), clip

    def _add_updates(
        self,
        net: Emitter,
        init: Emitter,
        step: str,
        rate: str,
        trained: Mapping[str, tuple[Shape, Gradient]],
    ) -> None:
        gradients = {
            # An id that a batch has twice must count as one row, with the sum of its gradients.
            name: GradientSlice(*net.add("CoalesceSlices", g, 2)) if isinstance(g, tuple) else g
            for name, (_, g) in trained.items()
        }
        scale = None
        if self._clip is not None:
            squares = [net.add("SumSqrElements", _blobs_of(g)[-1:]) for g in gradients.values()]
            norm = net.add("Sqrt", [net.add("Sum", squares)], rate.replace("rate", "gradient_norm"))
            most = net.add("ConstantFill", [], shape=[], value=float(self._clip))
            scale = net.add("Div", [most, net.add("Max", [norm, most])])
        for name, (shape, _) in trained.items():
            self._add_update(Update(net, init, name, shape, gradients[name], step, rate, scale))

    def _decay_of(self, update: Update) -> float:
        is_matrix = len(update.shape) > 1 and not isinstance(update.gradient, GradientSlice)
        return self._weight_decay if is_matrix else 0.0

    @abc.abstractmethod
    def _add_update(self, update: Update) -> None: ...


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum. Pass it to `build`.

    Args:
        rate: The learning rate: a positive number, or a schedule such as `cosine`, which is a
            function of the number of steps taken so far.
        momentum: The fraction of the velocity that each step keeps: at least 0, and below 1. Rows
            of a sparse embedding that a step has not read do not move.
        nesterov: Use Nesterov momentum. It has no effect without `momentum`.
        weight_decay: This multiple of a weight is added to its gradient. Vectors, such as biases
            and the scales of norms, are not decayed, and nor are sparse embeddings.
        clip: Scale all of this optimizer's gradients together, so that their norm is at most this.
    """

    def __init__(
        self,
        rate: float | Schedule,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip: float | None = None,
    ) -> None:
        super().__init__(rate, weight_decay, clip)
        if not 0 <= momentum < 1:
            raise Error(f"`momentum` must be at least 0 and below 1, not {momentum}.")
        self._momentum = {"momentum": float(momentum), "nesterov": nesterov} if momentum else None

    def _add_update(self, update: Update) -> None:
        add, w, one, (*ids, g) = (
            update.net.add,
            update.parameter,
            update.number(1),
            update.clipped(),
        )
        if decay := self._decay_of(update):
            g = add("WeightedSum", [g, one, w, update.number(decay)])
        if self._momentum:
            velocity, step = update.zeros("velocity"), update.net.temporary("step")
            if ids:
                inputs = [g, velocity, update.rate, w, *ids]
                add("SparseMomentumSGDUpdate", inputs, [step, velocity, w], **self._momentum)
                return
            g = add("MomentumSGD", [g, velocity, one], [step, velocity], **self._momentum)[0]
        add(
            "ScatterWeightedSum" if ids else "WeightedSum",
            [w, one, *ids, g, update.negative_rate()],
            w,
        )


class Adagrad(Optimizer):
    """The Adagrad optimizer, which divides each gradient by the root of its summed squares.

    Args:
        rate: The learning rate: a positive number, or a schedule such as `cosine`.
        epsilon: Added to the divisor, for numerical stability.
        weight_decay: As for `SGD`. Vectors and sparse embeddings are not decayed.
        clip: Scale all of this optimizer's gradients together, so that their norm is at most this.
    """

    def __init__(
        self,
        rate: float | Schedule = 0.01,
        *,
        epsilon: float = 1e-10,
        weight_decay: float = 0.0,
        clip: float | None = None,
    ) -> None:
        super().__init__(rate, weight_decay, clip)
        self._epsilon = float(epsilon)

    def _add_update(self, update: Update) -> None:
        state, gradient = [update.parameter, update.zeros("squares")], update.clipped()
        op_type = "Adagrad" if len(gradient) == 1 else "SparseAdagrad"
        how = {"epsilon": self._epsilon, "weight_decay": self._decay_of(update)}
        update.net.add(op_type, [*state, *gradient, update.negative_rate()], state, **how)


class AdamW(Optimizer):
    """The Adam optimizer with decoupled weight decay. For plain Adam, pass `weight_decay=0`.

    In a sparse embedding, only the rows that a step has read move, as with PyTorch's `SparseAdam`.

    Args:
        rate: The learning rate: a positive number, or a schedule such as `cosine`.
        betas: The decay rates of the running averages of the gradient and of its square.
        epsilon: Added to the divisor, for numerical stability.
        weight_decay: Each step shrinks a weight by the fraction `rate * weight_decay`. Vectors,
            such as biases and the scales of norms, are not decayed, and nor are sparse embeddings.
        clip: Scale all of this optimizer's gradients together, so that their norm is at most this.
    """

    def __init__(
        self,
        rate: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        clip: float | None = None,
    ) -> None:
        super().__init__(rate, weight_decay, clip)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise Error(f"`betas` must be two numbers, at least 0 and below 1, not {betas}.")
        self._how = {"beta1": float(betas[0]), "beta2": float(betas[1]), "epsilon": float(epsilon)}

    def _add_update(self, update: Update) -> None:
        state = [update.parameter, update.zeros("mean"), update.zeros("squares")]
        if isinstance(update.gradient, GradientSlice):
            inputs = [*state, *update.clipped(), update.negative_rate(), update.step]
            update.net.add("SparseAdam", inputs, state, **self._how)
        else:
            inputs = [
                *state,
                update.gradient,
                update.rate,
                update.step,
                *filter(None, [update.scale]),
            ]
            update.net.add("AdamW", inputs, state, weight_decay=self._decay_of(update), **self._how)
