"""The values that no operator computes: inputs and parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from blobnet.base.errors import Error
from blobnet.db.state.host_arrays import host_array
from blobnet.nn import _samples
from blobnet.nn._nodes import Node, describe
from blobnet.nn._values import Value, as_array, element_type, specs_for
from blobnet.runtime.ports import Declared
from blobnet.runtime.types import TensorSpec


class Input(Value):
    """A placeholder for data that is fed to a net, as in `Input("ids", ("batch", "length"), int)`.

    Args:
        name: The name of its blob, by which it is fed.
        shape: A number for each fixed size, and a name for each dynamic one. Sizes with the same
            name must be equal. None means "batch" on the first axis, and any size elsewhere.
        dtype: The element type. `float` means float32, and `int` means int64.
    """

    def __init__(
        self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike = np.float32
    ) -> None:
        is_shape = isinstance(shape, tuple | list) and all(map(_is_size, shape))
        if not (name and isinstance(name, str) and is_shape):
            raise Error(
                f"An Input takes a name and a shape, not {name!r:.80} and {shape!r:.80}. A size "
                "is a number, or a name if it is free, as in Input('x', ('batch', 64))."
            )
        unnamed = (f"{name}_{axis}" if axis else "batch" for axis in range(len(shape)))
        sizes = [own if x is None else x for x, own in zip(shape, unnamed, strict=True)]
        sizes = [x if isinstance(x, str) else int(x) for x in sizes]
        self._declared = Declared(name, element_type(dtype), tuple(sizes))
        pairs = [_samples.named(x) if isinstance(x, str) else (x, x) for x in sizes]
        first, second = (TensorSpec((x[n] for x in pairs), self._declared.dtype) for n in (0, 1))
        super().__init__(Node(None), (first, second))

    def __repr__(self) -> str:
        return f"Input({self._declared.name!r}, {describe(self._specs)})"


def _is_size(size: object) -> bool:
    return isinstance(size, str | None) or (isinstance(size, int | np.integer) and int(size) >= 0)


class Fill(NamedTuple):
    """The operator that gives a parameter its first value."""

    op_type: str
    arguments: dict[str, Any]


class Parameter(Value):
    """A trainable float32 tensor. Make it an attribute of a `Module`, and its path is its name.

    This object holds only the initial value. The current value is in the workspace, under that
    name.

    Args:
        value: The initial array, which also sets the shape.
        std: The standard deviation of normal noise to add to `value`, all of whose elements must
            then be equal.

    Attributes:
        frozen: If true, optimizers do not update it in nets that are built afterwards.
    """

    def __init__(self, value: ArrayLike, *, std: float = 0.0) -> None:
        super().__init__(Node(None), specs_for(np.shape(value), np.float32))
        self.frozen = False
        # A batch norm's running statistics are not trained, and change all the same.
        self._is_statistic = False
        # In the net that was last built.
        self._name = ""
        self.reset(value, std=std)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("data", "requires_grad"):
            raise AttributeError(f"A parameter has no {name!r}. Call `reset`, or set `frozen`.")
        super().__setattr__(name, value)

    def reset(self, value: ArrayLike = 0.0, *, std: float = 0.0) -> Self:
        """Set the initial value for nets that are built afterwards, and return this parameter.

        `value` and `std` are as for the constructor, but `value` is broadcast to the existing
        shape.
        """
        given = host_array(value)
        try:
            array = np.broadcast_to(given, self._specs[0].shape)
        except ValueError:
            raise Error(f"{self!r} cannot start from an array of shape {given.shape}.") from None
        is_even = not any(array.strides) or (array == array.flat[0]).all()
        if not (array.size and is_even):
            if std:
                raise Error("With `std`, all of a parameter's elements must have the same mean.")
            data = as_array(array, np.float32).tobytes()
            self._fill = Fill("Constant", {"data": data, "dtype": "float32"})
        elif std:
            self._fill = Fill("GaussianFill", {"mean": float(array.flat[0]), "std": float(std)})
        else:
            self._fill = Fill("ConstantFill", {"value": float(array.flat[0])})
        return self


def weight(*shape: int, fan_in: float = 0, value: float = 0.0, std: float = 0.0) -> Parameter:
    """Give a parameter without making its array. With `fan_in`, it starts as even noise."""
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise Error(f"A layer's sizes must be positive whole numbers, not {list(shape)}.")
    made = Parameter(np.broadcast_to(value, shape), std=std)
    if fan_in:
        bound = fan_in**-0.5
        made._fill = Fill("UniformFill", {"min": -bound, "max": bound})
    return made
