"""Reductions over axes, and the places of the largest elements."""

from collections.abc import Sequence
from typing import Any

from blobnet._paddle.translation.builder import Builder
from blobnet._paddle.translation.rules import changed, translates
from blobnet.runtime.schemas.versions import new_argument


def _declare_reduction(theirs: str, ours: str, **fixed: Any) -> None:
    @translates(theirs)
    def _(
        net: Builder,
        x: str,
        *,
        dim: Sequence[int] = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: int = -1,
    ) -> str:
        if out_dtype >= 0:
            x = net.cast(x, out_dtype)
        elif ours == "ReduceSum" and net.dtype(x).name in ("bool", "int32"):
            x = net.add("Cast", x, to="int64")
        axes = None if reduce_all else dim or None
        return net.add(ours, x, axes=axes, keepdims=keep_dim, **fixed)


for _name in ("Sum", "Mean", "Prod"):
    _declare_reduction(f"reduce_{_name.lower()}", f"Reduce{_name}")
for _names in {"max": "Max", "min": "Min", "any": "Max", "all": "Min"}.items():
    _declare_reduction(f"reduce_{_names[0]}", f"Reduce{_names[1]}", finite=False)


@translates("mean")
def mean(net: Builder, x: str) -> str:
    return net.add("ReduceMean", x, keepdims=False)


def _declare_search(theirs: str, ours: str) -> None:
    @translates(theirs)
    def _(
        net: Builder,
        x: str,
        *,
        axis: int,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: int = -1,
    ) -> str:
        if flatten:
            found = net.add(ours, net.add("FlattenToVec", x), axis=0, keepdims=False)
            found = net.add("Reshape", found, shape=[1] * len(net.dims(x))) if keepdims else found
        else:
            found = net.add(ours, x, axis=axis, keepdims=keepdims)
        return found if dtype < 0 else net.cast(found, dtype)

    changed(
        theirs,
        "Let it search all elements at once.",
        new_argument("flatten", "Whether the input is taken as one vector.", False),
    )


_declare_search("arg_max", "ArgMax")
_declare_search("arg_min", "ArgMin")


@translates("top_k_v2", "top_k", slots="X K?", output="Out Indices")
def top_k(
    net: Builder, x: str, given: str | None, *, k: int = 1, axis: int = -1, largest: bool = True
) -> list[str]:
    count = net.integers([given or k])
    return net.add_many("TopK", 2, x, count, axis=axis, largest=largest, pad=False)
