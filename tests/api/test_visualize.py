"""The expected pictures are those that Caffe2 1.10.2 gave."""

import numpy as np
import pytest

from blobnet import visualize
from support.processes import python

matplotlib = pytest.importorskip("matplotlib")


@pytest.fixture
def axes():
    matplotlib.use("agg")
    from matplotlib import pyplot

    yield pyplot.gca()
    pyplot.close("all")


def counting(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("method", "shape", "picture"),
    [
        ("ShowSingle", (4,), [[1, 2], [3, 4]]),
        ("ShowMultiple", (3, 1, 2, 1), [[1, 2, 3.5, 3, 4], [3.5] * 5, [5, 6, 3.5, 3.5, 3.5]]),
        ("ShowMultiple", (2, 4), [[1, 2, 4.5, 5, 6], [3, 4, 4.5, 7, 8]]),
        ("ShowMultiple", (2, 1, 1, 3), [[[1, 2, 3], [3.5] * 3, [4, 5, 6]]]),
        ("ShowChannels", (1, 2, 3), [[1, 4, 3.5, 2, 5], [3.5] * 5, [3, 6, 3.5, 3.5, 3.5]]),
    ],
)
def test_patches_are_laid_out_as_in_caffe2(axes, method, shape, picture):
    assert getattr(visualize.PatchVisualizer(), method)(counting(*shape)).tolist() == picture
    assert axes.images[0].get_array().shape == np.shape(picture)


def test_a_batch_with_its_channels_first_is_drawn_in_grey(axes):
    visualize.NCHW.ShowImages(counting(2, 1, 1, 1), ncols=3, bg_func=np.max)
    np.testing.assert_allclose(axes.images[0].get_array(), [[0, 1, 1, 1, 1]])
    assert axes.images[0].get_cmap().name == "gray"


def test_a_patch_of_two_channels_is_refused():
    with pytest.raises(ValueError, match="Use ShowChannels"):
        visualize.NHWC.ShowSingle(counting(4, 4, 2))


def test_matplotlib_is_needed_only_to_draw():
    script = """
        import sys
        sys.modules["matplotlib"] = None
        import numpy
        from blobnet import visualize
        print(visualize.ChannelFirst(numpy.ones((2, 3, 4))).shape)
        visualize.NHWC.ShowSingle(numpy.ones((2, 2)))
    """
    done = python(script, check=False)
    assert done.stdout.strip() == "(4, 2, 3)"
    assert "pip install matplotlib" in done.stderr
