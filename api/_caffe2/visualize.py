"""Show images, filters and activations in a grid with matplotlib (`caffe2.python.visualize`).

`NCHW` and `NHWC` offer `PatchVisualizer`'s four `Show` methods for arrays of that layout, as in
`visualize.NCHW.ShowMultiple(filters)`. Drawing needs the `draw` extra, and raises `Error` if
matplotlib is missing.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from blobnet.base.dtypes import Tensor
from blobnet.base.errors import Error

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]

_Background: TypeAlias = Callable[[Tensor], Any]


class _PatchError(Error, ValueError):
    """Caffe2's scripts expect a ValueError."""


def ChannelFirst(arr: Tensor) -> Tensor:
    """Return a view of `arr`, an image or a batch, transposed from HWC to CHW."""
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Tensor) -> Tensor:
    """Return a view of `arr`, an image or a batch, transposed from CHW to HWC."""
    return np.moveaxis(arr, -3, -1)


class PatchVisualizer:
    """Draws image patches on matplotlib's current axes.

    A patch is a matrix, an image whose last axis has 1 or 3 channels, or a flattened square image.
    The methods raise `ValueError` for any other shape.

    Args:
        gap: The number of pixels between the patches of a grid. Also an attribute.
    """

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def ShowSingle(self, patch: Tensor, cmap: Any = None) -> Tensor:
        """Draw one `patch` with the colormap `cmap`, by default gray, and return the image."""
        image: Tensor = self._as_images(patch[np.newaxis])[0]
        _pyplot().imshow(image, cmap=_colours(image, cmap))
        return image

    def ShowMultiple(
        self,
        patches: Tensor,
        ncols: int | None = None,
        cmap: Any = None,
        bg_func: _Background | None = None,
    ) -> Tensor:
        """Draw a batch of patches in a grid.

        Args:
            patches: The patches, along the first axis.
            ncols: The number of columns. By default the grid is about square.
            cmap: A matplotlib colormap. The default for one channel is gray.
            bg_func: Computes the background value from the patches. The default is their mean.

        Returns:
            The grid, as one float64 image.

        Raises:
            ValueError: The batch is empty, or its elements are not patches.
        """
        images = self._as_images(patches)
        count, height, width, *channels = images.shape
        if not count:
            raise _PatchError("Cannot show a batch of no patches.")
        ncols = ncols or math.ceil(math.sqrt(count))
        down, across = height + self.gap, width + self.gap
        size = math.ceil(count / ncols) * down - self.gap, ncols * across - self.gap
        grid: Tensor = np.full((*size, *channels), (bg_func or np.mean)(images), np.float64)
        for number, image in enumerate(images):
            top, left = number // ncols * down, number % ncols * across
            grid[top : top + height, left : left + width] = image
        pyplot = _pyplot()
        pyplot.imshow(grid, cmap=_colours(grid, cmap), interpolation="nearest")
        pyplot.axis("off")
        return grid

    def ShowImages(self, patches: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Scale `patches` to the range 0 to 1, draw them in a grid, and return the grid.

        `args` and `kwargs` go to `ShowMultiple`.
        """
        shifted = patches - np.min(patches)
        return self.ShowMultiple(shifted / (np.max(shifted) or 1), *args, **kwargs)

    def ShowChannels(
        self, patch: Tensor, cmap: Any = None, bg_func: _Background | None = None
    ) -> Tensor:
        """Draw each channel of the HWC image `patch` as a cell of a grid, and return the grid.

        `cmap` and `bg_func` are as for `ShowMultiple`.

        Raises:
            ValueError: `patch` does not have three axes.
        """
        if patch.ndim != 3:
            raise _PatchError(
                f"Cannot show the channels of shape {list(patch.shape)}. Pass one image, of 3 axes."
            )
        return self.ShowMultiple(ChannelFirst(patch), cmap=cmap, bg_func=bg_func)

    def get_patch_shape(self, patch: Tensor) -> tuple[int, ...]:
        """Return the shape of the flattened square image `patch`: `(n, n)`, or else `(n, n, 3)`.

        Raises:
            ValueError: Neither shape has that number of elements.
        """
        grey, coloured = math.isqrt(patch.size), math.isqrt(patch.size // 3)
        for shape in (grey, grey), (coloured, coloured, 3):
            if math.prod(shape) == patch.size:
                return shape
        raise _PatchError(f"{patch.size} values make no square image. Reshape the patch first.")

    def _as_images(self, patches: Tensor) -> Tensor:
        if patches.ndim == 2 and len(patches):
            return patches.reshape(len(patches), *self.get_patch_shape(patches[0]))
        if patches.ndim == 4 and patches.shape[3] == 1:
            return patches[..., 0]
        if patches.ndim == 3 or patches.shape[3:] == (3,):
            return patches
        raise _PatchError(
            f"Cannot show a patch of shape {list(patches.shape[1:])}: an image has 1 or 3 "
            "channels. Use ShowChannels for more, and check whether it is NCHW or NHWC."
        )


class _Layout:
    """The type of `visualize.NCHW` and `visualize.NHWC`, which draw arrays of that layout.

    The methods are those of `PatchVisualizer`, but return None.
    """

    def __init__(self, to_channels_last: Callable[[Tensor], Tensor]) -> None:
        self._arranged = to_channels_last

    def ShowSingle(self, patch: Tensor, *args: Any, **kwargs: Any) -> None:
        """Draw one `patch`. `args` and `kwargs` go to `PatchVisualizer.ShowSingle`."""
        PatchVisualizer().ShowSingle(self._arranged(patch), *args, **kwargs)

    def ShowMultiple(self, patches: Tensor, *args: Any, **kwargs: Any) -> None:
        """Draw `patches` in a grid. `args` and `kwargs` go to `PatchVisualizer.ShowMultiple`."""
        PatchVisualizer().ShowMultiple(self._arranged(patches), *args, **kwargs)

    def ShowImages(self, patches: Tensor, *args: Any, **kwargs: Any) -> None:
        """Draw `patches` scaled to the range 0 to 1. `args` and `kwargs` go to `ShowMultiple`."""
        PatchVisualizer().ShowImages(self._arranged(patches), *args, **kwargs)

    def ShowChannels(self, patch: Tensor, *args: Any, **kwargs: Any) -> None:
        """Draw each channel of `patch`. `args` and `kwargs` go to the `PatchVisualizer` method."""
        PatchVisualizer().ShowChannels(self._arranged(patch), *args, **kwargs)


NHWC = _Layout(np.asarray)
NCHW = _Layout(ChannelLast)


def _colours(image: Tensor, cmap: Any) -> Any:
    return "gray" if cmap is None and image.ndim == 2 else cmap


def _pyplot() -> Any:
    try:
        return importlib.import_module("matplotlib.pyplot")
    except ImportError:
        raise Error("Showing patches needs matplotlib. Run `pip install matplotlib`.") from None
