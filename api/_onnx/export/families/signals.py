"""Fourier transforms and spectrograms."""

import numpy as np

from blobnet._onnx.export.builder import Builder
from blobnet._onnx.export.rules import exports
from blobnet._onnx.export.values import Value


@exports("DFT")
def dft(
    graph: Builder,
    x: Value,
    given_axis: Value | None = None,
    given_length: Value | None = None,
    *,
    axis: int = -2,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    size = graph.either(given_length, length).scalar() if given_length or length else None
    along = graph.either(given_axis, axis).scalar()
    if inverse and onesided and size:
        # A shorter signal has fewer frequencies, and ONNX Runtime would fold the others in.
        x = graph.add("Slice", x, [0], graph.vector(size / 2 + 1), graph.vector(along))
    return graph.add("DFT", x, size, along, inverse=int(inverse), onesided=int(onesided))


@exports("Frame")
def frame(graph: Builder, x: Value, length: Value, step: Value) -> Value:
    length, step = graph.vector(length), graph.vector(step)
    starts = graph.arange((x.size(1) - length) / step + 1) * step
    return x.take(starts.unsqueeze(1) + graph.arange(length), axis=1)


@exports("MelWeightMatrix")
def mel_weight_matrix(graph: Builder, *inputs: Value) -> Value:
    sizes = (size.cast(np.int64).scalar() for size in inputs[:3])
    edges = (edge.scalar() for edge in inputs[3:])
    # ONNX Runtime makes these only in float32.
    return graph.add("MelWeightMatrix", *sizes, *edges).cast(np.float64)
