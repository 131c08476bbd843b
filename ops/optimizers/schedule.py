"""The count of training steps, and the learning rate that follows from it."""

import functools
import typing
from typing import Any, Unpack

import numpy as np

from blobnet.base import dtypes
from blobnet.ops.implied import imply_arguments
from blobnet.ops.optimizers.common import check_scalars
from blobnet.ops.optimizers.policies import COMPOSITE, Settings, schedule, settings_of
from blobnet.runtime import (
    Blob,
    Context,
    Error,
    Launches,
    Longs,
    Tensor,
    TensorSpec,
    kernel,
    operator,
)
from blobnet.runtime.blob import Empty
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.proto.net_pb2 import OperatorDef
from blobnet.runtime.schemas.arguments import read_argument


@operator("Iter", in_place=True)
def count_step(iteration: Longs | None = None, *, out: Tensor, ctx: Context) -> Launches:
    """Add one to `iteration`, an int64 tensor of one element.

    With no input, the output blob itself is the count, and starts from zero if it is unset.
    """
    if iteration is None:
        yield functools.partial(_increment_blob, cells_of(ctx.workspace)[ctx.outputs[0]], out)
    else:
        yield _increment.bind(iteration.ravel(), out.ravel())


@count_step.infer
def counted(iteration: TensorSpec | None) -> TensorSpec:
    if iteration is None:
        return TensorSpec([1], np.int64)
    check_scalars(iteration=iteration)
    return TensorSpec(iteration.shape, np.int64)


@kernel
def _increment(iteration: Tensor, out: Tensor) -> None:
    if iteration[0] < 0:
        raise ValueError("the count of steps is negative")
    out[0] = iteration[0] + 1


def _increment_blob(blob: Blob, out: Tensor) -> None:
    # The blob is no input, so nothing plans anew when a feed or a load replaces its array.
    count = np.zeros(1, np.int64) if isinstance(blob.value, Empty) else blob.value
    if not (isinstance(count, np.ndarray) and count.size == 1 and count.dtype == np.int64):
        raise Error(f"the count must be one int64, not {dtypes.describe(count)}")
    _increment(count.ravel(), out)


@operator("LearningRate")
def learning_rate(
    iteration: Longs, *, out: Tensor, base_lr: float, policy: str, **settings: Unpack[Settings]
) -> Launches:
    """Give the 0-d learning rate at step `t = iteration`: `base_lr` times the policy's factor.

    - `fixed`: 1.
    - `step`: `gamma ** (t // stepsize)`.
    - `exp`: `gamma ** t`.
    - `inv`: `(1 + gamma * t) ** -power`.
    - `poly`: `(1 - t / max_iter) ** power`.
    - `gate`: `multiplier_1` until `num_iter`, then `multiplier_2`.
    - `slope`: a line from `multiplier_1` at `num_iter_1` to `multiplier_2` at `num_iter_2`.
    - `constantWarmup`: `multiplier` until `num_iter`, then 1.
    - `linearWarmup`: a line from `start_multiplier` to 1 at `num_iter`.
    - `pieceWarmup`: `m1` until `n1`, `m2` until `n2`, then `m3`.
    - `hill`: `linearWarmup`, then `inv` down to `end_multiplier`.
    - `alter`: 1 for `active_period` and 0 for `inactive_period` by turns; see `active_first`.
    - `cyclical`: the rate climbs to `max_lr` in `stepsize` steps and falls back in as many. Each
      peak is `decay` times as far above `base_lr` as the last.
    - `cosine`: half a wave from `max_lr` to `min_lr` in `period` steps, over and over, each time
      `t_mult` times as long and `lr_shrink` times as high.
    - `constantThenLinearWarmup`: `start_warmup_multiplier` for `constant_warmup_num_iter` steps,
      then a line to 1 in `linear_warmup_num_iter`.
    - `compositeCyclical`, `compositeCosine`: that warm-up, then `cyclical` or `cosine`, with the
      arguments whose names start so.
    - `composite`: other policies in turn, each for its entry of `sub_policy_num_iters`, and the
      last for good. Number `N` is `sub_policy_N_policy` times `sub_policy_N_lr_scale`, and its
      arguments have that prefix too. `t` does not start again.
    """
    factor = schedule(policy, {"base_lr": base_lr, **settings})

    def write_rate() -> None:
        out[()] = base_lr * factor(np.float64(iteration.item()))

    yield write_rate


@learning_rate.infer
def _(iteration: TensorSpec) -> TensorSpec:
    check_scalars(iteration=iteration)
    return TensorSpec([])


def _arguments_of_sub_policies(op: OperatorDef) -> dict[str, Any]:
    """Give those that the policies in a composite one read. Any others are then warned of."""
    given = {argument.name: argument for argument in op.arg}

    def read(name: str, kind: Any) -> Any:
        return read_argument(given[name], kind) if name in given else None

    if read("policy", str) != COMPOSITE:
        return {}
    kinds = {**typing.get_type_hints(Settings), "policy": str, "lr_scale": float}
    found = {}
    for number in range(len(read("sub_policy_num_iters", kinds["sub_policy_num_iters"]) or ())):
        prefix = f"sub_policy_{number}_"
        for name in ("policy", "lr_scale", *(settings_of(read(f"{prefix}policy", str)) or ())):
            if name in kinds and prefix + name in given:
                found[prefix + name] = read(prefix + name, kinds[name])
    return found


imply_arguments(learning_rate, _arguments_of_sub_policies)
