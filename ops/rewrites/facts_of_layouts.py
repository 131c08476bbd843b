"""The facts of the operators that tell shapes, change them, or move elements."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.facts import (
    INT64,
    MOST_VALUES,
    Facts,
    Found,
    Sizes,
    broadcast_shape,
    facts_rule,
    numbers_in,
)
from blobnet.ops.rewrites.sizes import Formula, Size
from blobnet.ops.shapes import formulas
from blobnet.runtime.passes import Node


def _listed(given: Facts | None, argument: Sequence[int] | None) -> Sequence[Size | None] | None:
    """Give the sizes that come as an input or as an argument."""
    if given is None:
        return argument
    length = numbers_in(given.shape)
    if given.values is None and length and length[0] <= MOST_VALUES:
        return [None] * length[0]
    return given.values


@facts_rule("SizesOf")
def _(*xs: Facts, formula: Sequence[str], shape: Sequence[int], **_: Any) -> Found:
    values = formulas.evaluate(formula, [x.shape or () for x in xs], sizes.broadcast)
    return Found(INT64, shape, values)


@facts_rule("Shape")
def _(x: Facts, *, axes: Sequence[int], **_: Any) -> Found:
    if x.shape is None:
        return Found(INT64, [len(axes) or None])
    values = [x.shape[axis] for axis in axes] or x.shape
    return Found(INT64, [len(values)], values)


@facts_rule("Pad")
def _(x: Facts, *_others: Facts, **_: Any) -> Found:
    return Found(x.dtype, x.shape and [None] * len(x.shape))


@facts_rule("Gather")
def _(x: Facts, ids: Facts, *, axis: int, match_outer: bool, wrap_indices: Any, **_: Any) -> Found:
    if x.shape is None or ids.shape is None or match_outer:
        return Found(x.dtype)
    axis, picks = range(len(x.shape))[axis], numbers_in(ids.values)
    is_known = x.values and picks is not None and (wrap_indices or min(picks, default=0) >= 0)
    values = [(x.values or ())[n] for n in picks or ()] if is_known else None
    return Found(x.dtype, x.shape[:axis] + ids.shape + x.shape[axis + 1 :], values)


@facts_rule("ExpandDims")
def _(x: Facts, *given: Facts, dims: Sequence[int] | None, **_: Any) -> Found | None:
    if x.shape is None or dims is None or given:
        return None
    axes, old = range(len(x.shape) + len(dims)), iter(x.shape)
    if len(added := {axes[axis] for axis in dims}) < len(dims):
        return None
    return Found(x.dtype, [1 if axis in added else next(old) for axis in axes], x.values)


@facts_rule("Squeeze")
def _(x: Facts, *given: Facts, dims: Sequence[int] | None, **_: Any) -> Found:
    if x.shape is None or given or (dims is None and numbers_in(x.shape) is None):
        return Found(x.dtype)
    axes = range(len(x.shape))
    gone = {n for n in axes if x.shape[n] == 1} if dims is None else {axes[n] for n in dims}
    values = x.values if all(x.shape[n] == 1 for n in gone) else None
    return Found(x.dtype, [x.shape[n] for n in axes if n not in gone], values)


@facts_rule("Flatten")
def _(x: Facts, *, axis: int, **_: Any) -> Found:
    if x.shape is None:
        return Found(x.dtype, [None, None])
    return Found(x.dtype, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@facts_rule("Reshape")
def _(x: Facts, given: Facts | None = None, *, shape: Any, allowzero: Any, **_: Any) -> Found:
    if (wanted := _listed(given, shape)) is None:
        return Found(x.dtype)
    old = x.shape or [None] * len(wanted)
    new = [old[n] if size == 0 and not allowzero else size for n, size in enumerate(wanted)]
    if not allowzero:
        new = [size if _is_meant(n, new, x.shape) else None for n, size in enumerate(new)]
    known = [size for size in new if size is not None and sizes.is_natural(size)]
    rest = None
    if x.shape is not None and len(known) == len(new) - 1 and -1 in new:
        # A sum can be divided out only while it is still a factor.
        before, after = collections.Counter(x.shape), collections.Counter(known)
        rest = sizes.quotient(*(math.prod(n.elements()) for n in (before - after, after - before)))
    new = [size if size in known else rest for size in new]
    is_sure = x.shape is not None and len(known) + (rest is not None) == len(new)
    fits = is_sure and math.prod(size or 0 for size in new) == math.prod(x.shape or ())
    return Found(x.dtype, new, x.values if fits else None)


def _is_meant(axis: int, new: Sequence[Size | None], old: Sizes | None) -> bool:
    """Whether a size of a Reshape stands for itself, though a 0 would copy the old size.

    It may also copy that in a tensor with no elements. There it is taken to mean 0, as it does to
    the model's author.
    """
    if not isinstance(size := new[axis], Formula):
        return True
    if old is None:
        return False
    if axis >= len(old) or size in old or sizes.quotient(math.prod(old), size) is not None:
        return True
    # Otherwise the copy must be sure not to fit.
    ours, theirs = (
        collections.Counter([*new[:axis], old[axis], *new[axis + 1 :]]),
        collections.Counter[Size | None](old),
    )
    extra, lacking = list((ours - theirs).elements()), numbers_in((theirs - ours).elements())
    numbers = [n for n in extra if isinstance(n, int) and n >= 0]
    return numbers == extra and lacking is not None and math.prod(numbers) != math.prod(lacking)


@facts_rule("Expand")
def _(x: Facts, given: Facts | None = None, *, shape: Any, **_: Any) -> Found:
    if (wanted := _listed(given, shape)) is None or x.shape is None:
        return Found(x.dtype)
    known = tuple(size for size in wanted if size is not None and sizes.is_natural(size))
    if len(known) < len(wanted):
        return Found(x.dtype, [None] * max(len(wanted), len(x.shape)))
    return Found(x.dtype, broadcast_shape([x.shape, known]))


@facts_rule("Transpose")
def _(x: Facts, *, axes: Sequence[int], **_: Any) -> Found:
    return Found(x.dtype, x.shape and ([x.shape[axis] for axis in axes] or x.shape[::-1]))


@facts_rule("Concat")
def _(*xs: Facts, axis: int | None, add_axis: bool, **_: Any) -> Found | None:
    shapes = [x.shape for x in xs if x.shape is not None]
    if len(shapes) < len(xs) or axis is None or add_axis:
        return None
    # The other sizes are all equal. Those of a cache, which comes first, would be new on each call.
    shape = [
        next((size for size in column if isinstance(size, int)), column[-1])
        for column in zip(*shapes, strict=True)
    ]
    shape[axis] = sum(each[axis] for each in shapes)
    is_known = all(x.values is not None for x in xs)
    return Found(xs[0].dtype, shape, [n for x in xs for n in x.values or ()] if is_known else None)


@facts_rule("Split")
def _(x: Facts, *given: Facts, node: Node, position: int, **how: Any) -> Found | None:
    if x.shape is None or how["axis"] is None or how["add_axis"] or node.op is None:
        return None
    shape: list[Size | None] = list(x.shape)
    each = sizes.quotient(x.shape[how["axis"]], len(node.op.output))
    shape[how["axis"]] = None if given else how["split"][position] if how["split"] else each
    return Found(x.dtype, shape)


@facts_rule("SliceAxes")
def _(x: Facts, *given: Facts, **how: Any) -> Found:
    if x.shape is None:
        return Found(x.dtype)
    bounds = how | {name: each.values for name, each in zip(_BOUNDS, given, strict=False)}
    count = len(bounds.get("starts") or ())
    axes = numbers_in(bounds.get("axes", range(count) or None))
    if axes is None:
        return Found(x.dtype, [None] * len(x.shape))
    starts, ends, steps = (
        numbers_in(bounds.get(name, [1] * count)) for name in ("starts", "ends", "steps")
    )
    shape: list[Size | None] = list(x.shape)
    values = None
    for n, axis in enumerate(axes):
        size, shape[axis] = x.shape[axis], None
        if starts and ends and steps and isinstance(size, int):
            cut = slice(max(starts[n], -size), ends[n], steps[n])
            shape[axis], values = len(range(size)[cut]), x.values and x.values[cut]
    return Found(x.dtype, shape, values)


_BOUNDS = "starts", "ends", "axes", "steps"


@facts_rule("Range")
def _(start: Facts, limit: Facts, step: Facts, **_: Any) -> Found:
    if start.values and limit.values and step.values == (1,):
        count = limit.values[0] + start.values[0] * -1
        return Found(start.dtype, [count if sizes.is_natural(count) else None])
    return Found(start.dtype, [None])


@facts_rule("GatherND")
def _(x: Facts, ids: Facts, *, batch_dims: int, **_: Any) -> Found:
    if x.shape is None or not ids.shape or not isinstance(indexed := ids.shape[-1], int):
        return Found(x.dtype)
    return Found(x.dtype, ids.shape[:-1] + x.shape[batch_dims + indexed :])


@facts_rule("GatherElements")
def _(x: Facts, ids: Facts, **_: Any) -> Found:
    return Found(x.dtype, ids.shape)


@facts_rule("NonZero")
def _(x: Facts, **_: Any) -> Found:
    return Found(INT64, [x.rank, None])
