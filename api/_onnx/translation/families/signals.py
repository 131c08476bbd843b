"""Fourier transforms and spectrograms. The windows are left to their own definitions."""

import numpy as np

from blobnet._onnx.files import dtype_of
from blobnet._onnx.translation.builder import Builder
from blobnet._onnx.translation.rules import REALS, translates


@translates("DFT", takes=REALS)
def dft(
    net: Builder,
    x: str,
    length: str | None = None,
    given_axis: str | None = None,
    *,
    axis: int = -2,
    inverse: int,
    onesided: int,
) -> str:
    given_axis = given_axis or net.constant(axis, np.int64)
    return net.add("DFT", x, given_axis, length, inverse=inverse, onesided=onesided)


@translates("STFT", takes=REALS)
def stft(
    net: Builder,
    signal: str,
    step: str,
    window: str | None = None,
    length: str | None = None,
    *,
    onesided: int,
) -> str:
    # PyTorch leaves out the last axis of a real signal.
    if len(net.shape(signal) or ()) == 2:
        signal = net.add("ExpandDims", signal, dims=[2])
    length = length or net.add("Shape", window or signal, axes=[0 if window else 1])
    frames = net.add("Frame", signal, length, step)
    if window:
        frames = net.add("Mul", frames, net.add("ExpandDims", window, dims=[1]))
    return net.add("DFT", frames, onesided=onesided)


@translates("MelWeightMatrix")
def mel_weight_matrix(net: Builder, *inputs: str, output_datatype: int) -> str:
    edges = (net.cast(edge, np.float64) for edge in inputs[3:])
    weights = net.add("MelWeightMatrix", *inputs[:3], *edges)
    return net.cast(weights, dtype_of(output_datatype), given=np.float64)
