"""Normalisation over batches, layers, groups and neighbouring channels."""

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.families.vision import Layout
from blobnet._paddle.translation.rules import translates


@translates("batch_norm", slots="X Scale Bias Mean Variance", output="Y", keeps_sequences=True)
def batch_norm(
    net: Builder, *inputs: str, epsilon: float = 1e-5, data_layout: Layout = "NCHW"
) -> str:
    return net.add("SpatialBN", *inputs, is_test=True, epsilon=epsilon)


@translates("layer_norm", slots="X Scale? Bias?", output="Y", keeps_sequences=True)
def layer_norm(
    net: Builder,
    x: str,
    scale: str | None,
    bias: str | None,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
) -> str:
    affine: tuple[str, ...] = ()
    if scale or bias:
        affine = scale or net.add("OnesLike", bias), bias or net.add("ZerosLike", scale)
    how = {"axis": begin_norm_axis, "epsilon": epsilon, "elementwise_affine": bool(affine)}
    return net.add_many("LayerNorm", 3, x, *affine, **how)[0]


@translates("group_norm", slots="X Scale Bias", output="Y")
def group_norm(
    net: Builder, *inputs: str, groups: int, epsilon: float = 1e-5, data_layout: Layout = "NCHW"
) -> str:
    return net.add("GroupNorm", *inputs, group=groups, epsilon=epsilon)


@translates("lrn")
def lrn(
    net: Builder,
    x: str,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "NCHW",
) -> str:
    """Paddle's `alpha` weighs the sum of the squares, and ours their mean."""
    return net.add("LRN", x, size=n, alpha=alpha * n, beta=beta, bias=k)
