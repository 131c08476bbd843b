from support.examples import example, normal, spaced


def conv(op_type, x, w, b=None, *, grad=True, **arguments):
    inputs = {"x": normal(*x), "w": normal(*w)} | ({"b": normal(b)} if b else {})
    return example(op_type, inputs, grad=" ".join(inputs) if grad else "", **arguments)


def pools(suffix, *shape, **arguments):
    names = f"MaxPool{suffix}", f"AveragePool{suffix}"
    return [example(name, {"x": spaced(*shape)}, grad="x", **arguments) for name in names]


EXAMPLES = [
    conv("Conv", (2, 4, 6, 7), (6, 2, 3, 3), 6, kernel=3, pad=1, stride=2, group=2),
    conv("Conv", (2, 3, 5, 5), (3, 1, 3, 3), 3, kernel=3, pad=1, group=3),
    conv("Conv", (2, 6, 7, 3), (4, 2, 2, 3), kernel=2, dilation=2, order="NHWC"),
    conv("Conv1D", (2, 3, 9), (4, 3, 3), 4, kernels=[3], legacy_pad=2),
    conv("Conv2D", (2, 5, 3, 3), (4, 5, 1, 1), 4, kernel=1),
    conv("Conv3D", (1, 2, 3, 4, 5), (3, 2, 2, 2, 3), kernels=[2, 2, 3]),
    conv("ConvRelu", (2, 3, 5, 5), (4, 3, 3, 3), 4, kernel=3, pad=1),
    conv("ConvTranspose", (2, 4, 3, 4), (4, 3, 3, 3), 6, kernel=3, stride=2, pad=1, adj=1, group=2),
    conv("ConvTranspose", (2, 3, 4, 3), (3, 2, 2, 5), 5, kernel=2, stride=2, order="NHWC"),
    *pools("", 2, 3, 6, 7, kernel=3, stride=2, pad=1),
    *pools("", 2, 6, 5, 3, kernel=3, stride=2, legacy_pad=3, order="NHWC"),
    *pools("", 2, 3, 4, 5, global_pooling=1),
    *pools("1D", 2, 3, 9, kernels=[3], pads=[2, 1], count_include_pad=1),
    *pools("2D", 1, 2, 4, 6, kernel=2, stride=2),
    *pools("3D", 1, 2, 3, 4, 5, kernels=[2, 2, 3]),
    *pools("", 2, 3, 6, 7, kernel=3, stride=2, pad=1, ceil_mode=True, ties="first"),
    example("MaxPoolIndices", {"x": spaced(2, 3, 6, 7)}, kernel=3, stride=2, column_major=True),
]
