"""Drawing classes at random."""

import numpy as np

from blobnet.runtime import Context, Error, Reals, Tensor, TensorSpec, no_gradient, operator


@operator("Multinomial")
def multinomial(logits: Reals, *, samples: int = 1, ctx: Context) -> Tensor:
    """Draw `samples` classes for each row, as int64, with the probabilities of its softmax."""
    shape = _infer(TensorSpec.of(logits), samples=samples).shape
    totals = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64).cumsum(1)
    if np.isnan(totals).any():
        raise Error("the greatest of each row's logits must be finite")
    draws = ctx.random.random(shape) * totals[:, -1:]
    classes = [row.searchsorted(own, "right") for row, own in zip(totals, draws, strict=True)]
    return np.array(classes, np.int64).reshape(shape)


@multinomial.infer
def _infer(logits: TensorSpec, *, samples: int) -> TensorSpec:
    if logits.ndim != 2 or not logits.shape[1] or samples < 0:
        raise Error("it needs a matrix with a column for each class, and 0 or more `samples`")
    return TensorSpec((logits.shape[0], samples), np.int64)


multinomial.gradient(no_gradient)
