"""Sizes that an operator takes either from an argument or from an input's values."""

from collections.abc import Iterable, Sequence

from blobnet.runtime import Error, Tensor, TensorSpec


def with_values(inputs: Iterable[Tensor | None]) -> list[TensorSpec]:
    """Describe the `Sizes` that are given as an `infer` rule sees them, to share its reading."""
    return [TensorSpec(x.shape, x.dtype, x.flat) for x in inputs if x is not None]


def sizes_from(
    given: TensorSpec | None,
    argument: Sequence[int] | None,
    name: str,
    default: Sequence[int] | None = None,
) -> Sequence[int] | None:
    """Give the input's values or else the argument, and None where only running can tell."""
    if given is None:
        if argument is None and default is None:
            raise Error(f"it needs {name!r}, as an argument or as an input")
        return default if argument is None else argument
    if argument is not None:
        raise Error(f"it has {name!r} both as an argument and as an input. Leave one out")
    if given.ndim > 1:
        raise Error(f"the input that gives {name!r} must be a vector")
    return given.values


def number_from(given: TensorSpec | None, argument: int | None, name: str) -> int | None:
    """Do the same for one number. Here Caffe2 allows both, and the input wins."""
    if given is None:
        if argument is None:
            raise Error(f"it needs {name!r}, as an argument or as an input")
        return argument
    if given.size != 1:
        raise Error(f"the input that gives {name!r} must hold one number")
    return None if given.values is None else given.values[0]
