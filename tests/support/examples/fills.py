import numpy as np

from support.examples import below, example, normal

EXAMPLES = [
    example("ConstantFill", {}, shape=[2, 3], value=1.5),
    example("ConstantFill", {"like": below(5, 2)}, value=3, extra_shape=[4]),
    example("ConstantFill", {"dims": np.int64([3, 1])}, input_as_shape=True, dtype=5),
    example("OnesLike", {"x": normal(2, 3)}),
    example("GivenTensorFill", {}, shape=[2, 1], values=[1.0, 2.5]),
    example("GivenTensorDoubleFill", {}, shape=[2], values=[1.0, 2.5]),
    example("GivenTensorInt16Fill", {}, shape=[2], values=[1, -2]),
    example("GivenTensorIntFill", {}, shape=[2], values=[1, -2]),
    example("GivenTensorInt64Fill", {}, shape=[2], values=[2**40, -2]),
    example("GivenTensorBoolFill", {}, shape=[2], values=[True, False]),
    example("GivenTensorStringFill", {}, shape=[2], values=["ab", ""]),
    example("GivenTensorByteStringToUInt8Fill", {}, shape=[3], values=["abc"]),
    *[
        example(f"{kind}Fill", {}, shape=[3, 4])
        for kind in ("Uniform", "UniformInt", "Gaussian", "Xavier", "MSRA")
    ],
]
