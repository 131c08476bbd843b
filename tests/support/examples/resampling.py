import numpy as np

from support.examples import example, normal, spaced

IMAGES = {"x": normal(2, 3, 4, 5)}
# Off the pixels' centres, where a finite difference would cross a kink.
GRID = {"grid": np.float32([-0.5, 0.3, 1.6, 2.4, 3.5, 0.7, 1.2, 2.8] * 2).reshape(2, 2, 2, 2)}
REGIONS = {"boxes": np.float32([[0.3, 1, 4, 3], [-2, 0, 2.5, 6]]), "ids": np.int64([1, 1])}
WINDOWS = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}

EXAMPLES = [
    example("Resize", IMAGES, grad="x", scales=[1.0, 1.0, 2.0, 0.7]),
    example("Resize", IMAGES, grad="x", sizes=[2, 9], axes=[1, -1], mode="linear", antialias=True),
    example("Resize", IMAGES | {"sizes": np.int64([3, 7])}, grad="x", axes=[2, 3], mode="cubic"),
    example(
        "Resize",
        IMAGES | {"scales": np.float32([1.5]), "roi": np.float32([0.2, 1.3])},
        grad="x",
        inferred=False,
        axes=[2],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    example("ResizeNearest", IMAGES, grad="x", height_scale=2.0, width_scale=0.7),
    example("ResizeNearest", IMAGES, grad="x", sizes=[7, 3], align_corners=True),
    example("ResizeNearest", IMAGES | {"sizes": np.int32([8, 3])}, grad="x"),
    example("AdaptiveAveragePool", {"x": normal(2, 3, 7, 5)}, grad="x", sizes=[3, 2]),
    example("GridSample", IMAGES | GRID, grad="x grid", in_pixels=True),
    example("GridSample", IMAGES | GRID, grad="x grid", mode="cubic", padding_mode="reflection"),
    example("RoiAlign", IMAGES | REGIONS, grad="x", sizes=[2, 3], aligned=True),
    example("RoiAlign", {"x": spaced(2, 1, 4, 5)} | REGIONS, grad="x", sizes=[2, 1], mode="max"),
    example(
        "Fold",
        {"x": normal(2, 12, 8), "sizes": np.int64([4, 5]), "kernel": np.int64([3, 2])},
        grad="x",
        **WINDOWS,
    ),
    example("Unfold", IMAGES | {"kernel": np.int64([3, 2])}, grad="x", **WINDOWS),
    example(
        "NonMaxSuppression",
        {"boxes": normal(2, 9, 4), "scores": normal(2, 3, 9)}
        | {"most": np.int64([4]), "overlap": np.float32([0.1])},
        inferred=False,
    ),
]
