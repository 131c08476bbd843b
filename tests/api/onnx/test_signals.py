"""Fourier transforms and spectrograms, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import blobnet
from support.onnx_models import assert_node_as_in_runtime, model_of_node, predictor_of

RNG = np.random.default_rng(0)
REAL, COMPLEX = (RNG.standard_normal((2, 12, 5, parts), np.float32) for parts in (1, 2))


def answer(op_type, *inputs, **options):
    return predictor_of(model_of_node(op_type, inputs, **options)).predict(*inputs)[0]


@pytest.mark.parametrize(
    ("x", "options"), [(REAL, {"onesided": 1}), (REAL, {}), (COMPLEX, {"inverse": 1})]
)
def test_the_axis_of_a_transform_is_an_attribute_or_an_input(x, options):
    assert_node_as_in_runtime("DFT", x, opset=17, **options)
    assert_node_as_in_runtime("DFT", x, None, np.array(-2), **options)
    assert_node_as_in_runtime("DFT", x, np.array(16), np.array(1), **options)


@pytest.mark.parametrize("length", [4, 9])
def test_a_one_sided_spectrum_gives_its_signal_back(length):
    x, sizes = REAL.astype(np.float64), (np.array(length), np.array(1))
    spectrum = answer("DFT", x, *sizes, onesided=1)
    assert_allclose(answer("DFT", spectrum, *sizes, onesided=1, inverse=1), x[:, :length], 1e-12)


@pytest.mark.parametrize("onesided", [0, 1])
def test_frames_take_their_length_from_the_window_or_an_input(onesided):
    signal, window = REAL.reshape(2, 60, 1), np.hanning(16).astype(np.float32)
    assert_node_as_in_runtime("STFT", signal, np.array(7), window, onesided=onesided)
    assert_node_as_in_runtime("STFT", signal, np.array(4), None, np.array(10), onesided=onesided)


@pytest.mark.parametrize(
    ("sizes", "edges"),
    [((8, 16, 8192), (0, 4096)), ((80, 400, 16000), (0, 8000)), ((40, 1024, 22050), (50, 7600))],
)
def test_mel_bands_have_the_corners_of_onnx_runtime(sizes, edges):
    inputs = *map(np.array, sizes), *(np.array(edge, np.float32) for edge in edges)
    assert_node_as_in_runtime("MelWeightMatrix", *inputs)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "cause"),
    [
        ("DFT", [REAL, np.array(0)], {}, "at least 1"),
        ("DFT", [REAL, np.array(4), np.array(-1)], {}, "last axis"),
        ("DFT", [COMPLEX], {"onesided": 1}, "only a real signal"),
        ("STFT", [REAL[0], np.array(1), np.ones(6, np.float32)], {}, "frames of 6"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(op_type, inputs, options, cause):
    with pytest.raises(blobnet.Error, match=cause):
        answer(op_type, *inputs, **options)
