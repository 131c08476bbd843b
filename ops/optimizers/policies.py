"""The policies of LearningRate. Each gives the factor of `base_lr` at step `t`.

`t` is a NumPy float, so a power that overflows or has no real value gives what C would.
"""

import bisect
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from blobnet.base.errors import did_you_mean
from blobnet.runtime import Error


class Settings(TypedDict, total=False):
    """The arguments of all the policies. Each reads those that its function names."""

    active_first: bool
    active_period: int
    constant_warmup_num_iter: int
    cosine_lr_shrink: float
    cosine_max_lr: float
    cosine_min_lr: float
    cosine_period: int
    cosine_t_mult: float
    cyclical_decay: float
    cyclical_max_lr: float
    cyclical_step_size: int
    decay: float
    end_multiplier: float
    gamma: float
    inactive_period: int
    linear_warmup_num_iter: int
    lr_shrink: float
    m1: float
    m2: float
    m3: float
    max_iter: int
    max_lr: float
    min_lr: float
    multiplier: float
    multiplier_1: float
    multiplier_2: float
    n1: int
    n2: int
    num_iter: int
    num_iter_1: int
    num_iter_2: int
    period: int
    power: float
    start_multiplier: float
    start_warmup_multiplier: float
    stepsize: int
    sub_policy_num_iters: Sequence[int]
    t_mult: float


COMPOSITE = "composite"

_DIVISORS = ("stepsize", "max_iter", "period", "cosine_period", "cyclical_step_size")
_LONG_WARMUP = 10_000_000


def settings_of(policy: str) -> list[str] | None:
    """Give the arguments that a policy reads, or None if there is no such policy."""
    if policy == COMPOSITE:
        return ["sub_policy_num_iters"]
    function = _POLICIES.get(policy)
    return None if function is None else list(inspect.signature(function).parameters)[1:]


def schedule(policy: str, arguments: Mapping[str, Any]) -> Callable[[float], float]:
    """Give a policy as a function of the step alone."""
    if policy == COMPOSITE:
        return _composite(arguments)
    if policy not in _POLICIES:
        hint = (
            did_you_mean(policy, known := [*_POLICIES, COMPOSITE])
            or f" Choose from {', '.join(known)}"
        )
        raise Error(f"there is no policy {policy!r}.{hint}")
    function = _POLICIES[policy]
    settings = {}
    for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
        settings[name] = value = arguments.get(name, parameter.default)
        if value is parameter.empty:
            raise Error(f"policy {policy!r} needs the argument {name!r}")
        if name in _DIVISORS and isinstance(value, int) and value <= 0:
            raise Error(f"argument {name!r} must be positive, not {value}")
    return functools.partial(function, **settings)


def _composite(arguments: Mapping[str, Any]) -> Callable[[float], float]:
    lengths = arguments.get("sub_policy_num_iters")
    if not lengths or min(lengths) <= 0:
        raise Error(f"policy {COMPOSITE!r} needs 'sub_policy_num_iters', a list of positive counts")
    parts = [_sub_policy(f"sub_policy_{n}_", arguments) for n in range(len(lengths))]
    handovers = list(itertools.accumulate(lengths[:-1]))
    return lambda t: parts[bisect.bisect_right(handovers, t)](t)


def _sub_policy(prefix: str, arguments: Mapping[str, Any]) -> Callable[[float], float]:
    own = {key.removeprefix(prefix): x for key, x in arguments.items() if key.startswith(prefix)}
    if own.get("policy", COMPOSITE) == COMPOSITE:
        raise Error(f"argument '{prefix}policy' must name a policy other than {COMPOSITE!r}")
    try:
        factor = schedule(own["policy"], {**own, "base_lr": arguments["base_lr"]})
    except Error as error:
        raise Error(f"among the arguments that start with {prefix!r}, {error}") from None
    scale: float = own.get("lr_scale", 1.0)
    return lambda t: scale * factor(t)


def _fixed(t: float) -> float:
    return 1


def _step(t: float, stepsize: int, gamma: float = 0) -> float:
    return _exp(t // stepsize, gamma)


def _exp(t: float, gamma: float = 0) -> float:
    factor: float = gamma**t
    return factor


def _inv(t: float, gamma: float = 0, power: float = 0) -> float:
    factor: float = (1 + gamma * t) ** -power
    return factor


def _poly(t: float, max_iter: int, power: float = 0) -> float:
    factor: float = (1 - t / max_iter) ** power
    return factor


def _gate(t: float, num_iter: int = 0, multiplier_1: float = 1, multiplier_2: float = 1) -> float:
    return multiplier_1 if t < num_iter else multiplier_2


def _constant_warmup(t: float, num_iter: int = 0, multiplier: float = 0.5) -> float:
    return _gate(t, num_iter, multiplier, 1)


def _piece_warmup(
    t: float, n1: int = 0, n2: int = 0, m1: float = 0.5, m2: float = 0.5, m3: float = 0.5
) -> float:
    return m1 if t < n1 else _gate(t, n2, m2, m3)


def _slope(
    t: float,
    num_iter_1: int = 0,
    num_iter_2: int = 0,
    multiplier_1: float = 0,
    multiplier_2: float = 0,
) -> float:
    if not num_iter_1 <= t < num_iter_2:
        return _gate(t, num_iter_1, multiplier_1, multiplier_2)
    progress = (t - num_iter_1) / (num_iter_2 - num_iter_1)
    return multiplier_1 + (multiplier_2 - multiplier_1) * progress


def _linear_warmup(t: float, num_iter: int = 0, start_multiplier: float = 0) -> float:
    return _slope(t, 0, num_iter, start_multiplier, 1)


def _constant_then_linear_warmup(
    t: float,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = _LONG_WARMUP,
    linear_warmup_num_iter: int = _LONG_WARMUP,
) -> float:
    return _linear_warmup(
        t - constant_warmup_num_iter, linear_warmup_num_iter, start_warmup_multiplier
    )


def _hill(
    t: float,
    num_iter: int = 0,
    start_multiplier: float = 0,
    gamma: float = 0,
    power: float = 0,
    end_multiplier: float = 0,
) -> float:
    if t < num_iter:
        return _linear_warmup(t, num_iter, start_multiplier)
    return max(end_multiplier, _inv(t - num_iter, gamma, power))


def _alter(t: float, active_period: int, inactive_period: int, active_first: bool = True) -> float:
    first_period = active_period if active_first else inactive_period
    return float((t % (active_period + inactive_period) < first_period) == active_first)


def _cyclical(
    t: float, base_lr: float, stepsize: int, max_lr: float = 0.005, decay: float = 1
) -> float:
    cycle, phase = divmod(t, 2 * stepsize)
    height = (1 - abs(phase / stepsize - 1)) * _exp(cycle, decay)
    return 1 + (abs(max_lr) - abs(base_lr)) * height / abs(base_lr)


def _cosine(
    t: float,
    min_lr: float = 0.1,
    max_lr: float = 0.5,
    period: int = 50,
    t_mult: float = 1,
    lr_shrink: float = 0.99,
) -> float:
    if t_mult == 1:
        cycle, progress = divmod(t / period, 1)
    else:
        cycle = math.log(1 + t / period * (t_mult - 1), t_mult) // 1
        growth = _exp(cycle, t_mult)
        progress = (t / period - (growth - 1) / (t_mult - 1)) / growth
    height = (1 + math.cos(math.pi * progress)) / 2
    return (min_lr + (max_lr - min_lr) * height) * _exp(cycle, lr_shrink)


def _composite_cyclical(
    t: float,
    base_lr: float,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = _LONG_WARMUP,
    linear_warmup_num_iter: int = _LONG_WARMUP,
    cyclical_max_lr: float = 0.05,
    cyclical_step_size: int = 1_000_000,
    cyclical_decay: float = 1,
) -> float:
    warmup = constant_warmup_num_iter, linear_warmup_num_iter
    if t < sum(warmup):
        return _constant_then_linear_warmup(t, start_warmup_multiplier, *warmup)
    return _cyclical(t - sum(warmup), base_lr, cyclical_step_size, cyclical_max_lr, cyclical_decay)


def _composite_cosine(
    t: float,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = _LONG_WARMUP,
    linear_warmup_num_iter: int = _LONG_WARMUP,
    cosine_min_lr: float = 0.1,
    cosine_max_lr: float = 0.5,
    cosine_period: int = 50,
    cosine_t_mult: float = 1,
    cosine_lr_shrink: float = 0.99,
) -> float:
    warmup = constant_warmup_num_iter, linear_warmup_num_iter
    if t < sum(warmup):
        return _constant_then_linear_warmup(t, start_warmup_multiplier, *warmup)
    wave = cosine_min_lr, cosine_max_lr, cosine_period, cosine_t_mult, cosine_lr_shrink
    return _cosine(t - sum(warmup), *wave)


_POLICIES: dict[str, Callable[..., float]] = {
    "fixed": _fixed,
    "step": _step,
    "exp": _exp,
    "inv": _inv,
    "poly": _poly,
    "gate": _gate,
    "slope": _slope,
    "hill": _hill,
    "alter": _alter,
    "cyclical": _cyclical,
    "cosine": _cosine,
    "constantWarmup": _constant_warmup,
    "linearWarmup": _linear_warmup,
    "pieceWarmup": _piece_warmup,
    "constantThenLinearWarmup": _constant_then_linear_warmup,
    "compositeCyclical": _composite_cyclical,
    "compositeCosine": _composite_cosine,
}
