"""What can be told of a node before the net runs: its type, its shape, and perhaps its elements.

Facts hold for every run that succeeds. A size that cannot be told from others is named after its
own node.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blobnet.db.dtypes import DType
from blobnet.ops.common import like_input
from blobnet.ops.elementwise.casts import element_type
from blobnet.ops.rewrites import sizes
from blobnet.ops.rewrites.sizes import Size
from blobnet.ops.shapes import formulas
from blobnet.runtime import Error, TensorSpec
from blobnet.runtime.passes import CONSTANT, INPUT, LATER_OUTPUT, Node
from blobnet.runtime.schemas.schema import own_operators

Sizes: TypeAlias = tuple[Size, ...]

_INT64, _BOOL = np.dtype(np.int64), np.dtype(np.bool_)
# No shape has more axes than this, so no longer vector describes one.
_MOST_VALUES = 64
# The arguments in which ONNX gives a convolution's window. Others would say more of it.
USUAL_WINDOW = frozenset({"group", "kernels", "strides", "dilations", "pads"})


class Facts(NamedTuple):
    """None stands for what is not known. Only int64s and bools of up to one axis have `values`."""

    dtype: DType | None = None
    shape: Sizes | None = None
    values: Sizes | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


class _Found(NamedTuple):
    """Facts as a rule gives them, in which a single size may be None."""

    dtype: DType | None = None
    shape: Iterable[Size | None] | None = None
    values: Iterable[Size] | None = None


_Rule: TypeAlias = Callable[..., _Found | Facts | None]
_RULES: dict[str, _Rule] = {}


def facts_of(node: Node) -> Facts:
    # Not by recursion, since a net may be thousands of operators deep.
    waiting = [node]
    while node.facts is None:
        if unknown := [x for x in waiting[-1].inputs if x.facts is None]:
            waiting += unknown
        elif (last := waiting.pop()).facts is None:
            object.__setattr__(last, "facts", _derived(last))
    return node.facts  # type: ignore[no-any-return]


def _derived(node: Node) -> Facts:
    maker = node.inputs[0] if node.type == LATER_OUTPUT else node
    position = node.arguments["position"] if node.type == LATER_OUTPUT else 0
    inputs, found = [x.facts for x in maker.inputs], None
    # An operator that is bound to fail is left to do so when it runs, with its own message.
    try:
        if maker.type in _RULES and (not position or maker.type == "Split"):
            found = _RULES[maker.type](*inputs, node=maker, position=position, **maker.arguments)
        found = found or _by_inference(maker, inputs, position)
    except (Error, LookupError, ValueError):
        return Facts()
    if found.shape is None:
        return Facts(found.dtype)
    shape = tuple(
        x if x is not None and sizes.is_modest(x) else sizes.size_along(node, axis)
        for axis, x in enumerate(found.shape)
    )
    values = None if found.values is None else tuple(found.values)
    is_tracked = found.dtype in (_INT64, _BOOL) and len(shape) < 2
    is_kept = values is not None and is_tracked and len(values) <= _MOST_VALUES
    return Facts(
        found.dtype, shape, values if is_kept and all(map(sizes.is_modest, values or ())) else None
    )


def _by_inference(node: Node, inputs: Sequence[Facts], position: int) -> _Found | Facts:
    """Ask the operator's own rule. It knows only numbers, so samples can tell only the rank."""
    schema = own_operators.get(node.type)
    if schema is None or schema.infer_rule is None or not schema.is_pure:
        return Facts()
    if schema.infer_rule.function is like_input:
        return inputs[0]._replace(values=None)
    if any(x.dtype is None or x.shape is None for x in inputs):
        return Facts()
    every = [size for x in inputs for size in (*(x.shape or ()), *(x.values or ()))]
    is_exact = all(isinstance(size, int) for size in every)
    count = len(node.op.output) if node.op else schema.min_output
    found = []
    for sample in [1] if is_exact else [1, 2, 64, 128]:
        with contextlib.suppress(Error):
            specs = [_sampled(x, sample) for x in inputs]
            if (spec := schema.infer_outputs(specs, node.arguments, count)[position]) is not None:
                found.append(spec)
    if is_exact and found:
        return _Found(found[0].dtype, found[0].shape)
    # GatherND's rank, for one, does depend on a size.
    if len(found) > 1 and len({spec.ndim for spec in found}) == 1:
        return _Found(found[0].dtype, [None] * found[0].ndim)
    return Facts()


def _sampled(x: Facts, sample: int) -> TensorSpec:
    shape, values = ([n if isinstance(n, int) else sample for n in each or ()] for each in x[1:])
    return TensorSpec(shape, np.dtype(x.dtype), None if x.values is None else values)


def _rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def declare(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return declare


def numbers_in(values: Iterable[Size] | None) -> list[int] | None:
    """Give the values if they are all plain numbers."""
    found = list(values or ())
    numbers = [x for x in found if isinstance(x, int)]
    return numbers if values is not None and numbers == found else None


def _listed(given: Facts | None, argument: Sequence[int] | None) -> Sequence[Size | None] | None:
    """Give the sizes that come as an input or as an argument."""
    if given is None:
        return argument
    length = numbers_in(given.shape)
    if given.values is None and length and length[0] <= _MOST_VALUES:
        return [None] * length[0]
    return given.values


def broadcast_shape(shapes: Iterable[Sizes | None]) -> Sizes | None:
    backwards = []
    for shape in shapes:
        if shape is None:
            return None
        backwards.append(shape[::-1])
    columns = itertools.zip_longest(*backwards, fillvalue=1)
    return tuple(functools.reduce(sizes.broadcast, column) for column in columns)[::-1]


@_rule(CONSTANT)
def _(*, node: Node, **_: Any) -> _Found:
    x = node.value
    assert x is not None
    is_small = x.size <= _MOST_VALUES and x.dtype in (_INT64, _BOOL)
    return _Found(x.dtype, x.shape, map(int, x.flat) if is_small else None)


@_rule(INPUT)
def _(*, captured: Node | None = None, dtype: Any = None, shape: Any = None, **_: Any) -> _Found:
    if captured is None:
        return _Found(dtype, shape)
    # A nested net cannot see the values after which the outer one's sizes are named.
    dtype, shape, _values = facts_of(captured)
    return _Found(dtype, shape and [x if isinstance(x, int) else None for x in shape])


@_rule("SizesOf")
def _(*xs: Facts, formula: Sequence[str], shape: Sequence[int], **_: Any) -> _Found:
    values = formulas.evaluate(formula, [x.shape or () for x in xs], sizes.broadcast)
    return _Found(_INT64, shape, values)


@_rule("Shape")
def _(x: Facts, *, axes: Sequence[int], **_: Any) -> _Found:
    if x.shape is None:
        return _Found(_INT64, [len(axes) or None])
    values = [x.shape[axis] for axis in axes] or x.shape
    return _Found(_INT64, [len(values)], values)


def _equality(a: Size, b: Size) -> int | None:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    differences = a + b * -1 + -1, b + a * -1 + -1
    return 0 if any(map(sizes.is_natural, differences)) else None


# What an operator does to single sizes, where that can be told.
_ON_SIZES: dict[str, Callable[..., Size | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a + b * -1,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: sizes.quotient(a, b) if isinstance(b, int) else None,
    "EQ": _equality,
    "Where": lambda condition, a, b: a if condition else b,
}
_COMPARISONS = "EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or"


@_rule(*_ON_SIZES, *_COMPARISONS, "Pow", "Max", "Min", "Sum", "Elementwise")
@_rule("ReluGradient", "SigmoidGradient", "TanhGradient")
def _(*xs: Facts, node: Node, **how: Any) -> _Found:
    operands = xs[node.type == "Where" :]
    dtype = next((x.dtype for x in operands if x.dtype is not None), None)
    dtype = _BOOL if node.type in _COMPARISONS else dtype
    if any(how.get(name) for name in ("broadcast", "align", "broadcast_on_rows")):
        return _Found(dtype)
    shape, values = broadcast_shape(x.shape for x in xs), None
    if node.type in _ON_SIZES and all(x.values for x in xs):
        count = math.prod(numbers_in(shape) or ())
        columns = zip(*((x.values or ()) * (count // len(x.values or ())) for x in xs), strict=True)
        results = [_ON_SIZES[node.type](*column) for column in columns]
        values = None if None in results else [x for x in results if x is not None]
    return _Found(dtype, shape, values)


@_rule("Cast")
def _(x: Facts, *, to: int | str, **_: Any) -> _Found:
    dtype = element_type(to)
    return _Found(dtype, x.shape, x.values if dtype == _INT64 else None)


@_rule("Softmax", "AxisSoftmax", "LogSoftmax", "LayerNorm", "RMSNorm", "CumSum", "ScatterND")
@_rule("Dropout", "Clip")
def _(x: Facts, *_others: Facts, **_: Any) -> Facts:
    return x._replace(values=None)


@_rule("Pad")
def _(x: Facts, *_others: Facts, **_: Any) -> _Found:
    return _Found(x.dtype, x.shape and [None] * len(x.shape))


@_rule("ReduceMean", "ReduceSum", "ReduceMax")
def _(x: Facts, *given: Facts, axes: Sequence[int], keepdims: bool, **_: Any) -> _Found | None:
    if x.shape is None or given or not axes or not keepdims:
        return None
    reduced = {range(len(x.shape))[axis] for axis in axes}
    return _Found(x.dtype, [1 if n in reduced else size for n, size in enumerate(x.shape)])


@_rule("Gather")
def _(x: Facts, ids: Facts, *, axis: int, match_outer: bool, wrap_indices: Any, **_: Any) -> _Found:
    if x.shape is None or ids.shape is None or match_outer:
        return _Found(x.dtype)
    axis, picks = range(len(x.shape))[axis], numbers_in(ids.values)
    is_known = x.values and picks is not None and (wrap_indices or min(picks, default=0) >= 0)
    values = [(x.values or ())[n] for n in picks or ()] if is_known else None
    return _Found(x.dtype, x.shape[:axis] + ids.shape + x.shape[axis + 1 :], values)


@_rule("ExpandDims")
def _(x: Facts, *given: Facts, dims: Sequence[int] | None, **_: Any) -> _Found | None:
    if x.shape is None or dims is None or given:
        return None
    axes, old = range(len(x.shape) + len(dims)), iter(x.shape)
    if len(added := {axes[axis] for axis in dims}) < len(dims):
        return None
    return _Found(x.dtype, [1 if axis in added else next(old) for axis in axes], x.values)


@_rule("Squeeze")
def _(x: Facts, *given: Facts, dims: Sequence[int] | None, **_: Any) -> _Found:
    if x.shape is None or given or (dims is None and numbers_in(x.shape) is None):
        return _Found(x.dtype)
    axes = range(len(x.shape))
    gone = {n for n in axes if x.shape[n] == 1} if dims is None else {axes[n] for n in dims}
    values = x.values if all(x.shape[n] == 1 for n in gone) else None
    return _Found(x.dtype, [x.shape[n] for n in axes if n not in gone], values)


@_rule("Flatten")
def _(x: Facts, *, axis: int, **_: Any) -> _Found:
    if x.shape is None:
        return _Found(x.dtype, [None, None])
    return _Found(x.dtype, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@_rule("Reshape")
def _(x: Facts, given: Facts | None = None, *, shape: Any, allowzero: Any, **_: Any) -> _Found:
    """A size that is 0 only in some runs is taken to mean 0, as it does to the model's author."""
    if (wanted := _listed(given, shape)) is None:
        return _Found(x.dtype)
    old = x.shape or [None] * len(wanted)
    new = [old[n] if size == 0 and not allowzero else size for n, size in enumerate(wanted)]
    known = [size for size in new if size is not None and sizes.is_natural(size)]
    rest = None
    if x.shape is not None and len(known) == len(new) - 1 and -1 in new:
        rest = sizes.quotient(math.prod(x.shape), math.prod(known))
    new = [size if size in known else rest for size in new]
    is_sure = x.shape is not None and len(known) + (rest is not None) == len(new)
    fits = is_sure and math.prod(size or 0 for size in new) == math.prod(x.shape or ())
    return _Found(x.dtype, new, x.values if fits else None)


@_rule("Expand")
def _(x: Facts, given: Facts | None = None, *, shape: Any, **_: Any) -> _Found:
    if (wanted := _listed(given, shape)) is None or x.shape is None:
        return _Found(x.dtype)
    known = tuple(size for size in wanted if size is not None and sizes.is_natural(size))
    if len(known) < len(wanted):
        return _Found(x.dtype, [None] * max(len(wanted), len(x.shape)))
    return _Found(x.dtype, broadcast_shape([x.shape, known]))


@_rule("Transpose")
def _(x: Facts, *, axes: Sequence[int], **_: Any) -> _Found:
    return _Found(x.dtype, x.shape and ([x.shape[axis] for axis in axes] or x.shape[::-1]))


@_rule("Concat")
def _(*xs: Facts, axis: int | None, add_axis: bool, **_: Any) -> _Found | None:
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
    return _Found(xs[0].dtype, shape, [n for x in xs for n in x.values or ()] if is_known else None)


@_rule("Split")
def _(x: Facts, *given: Facts, node: Node, position: int, **how: Any) -> _Found | None:
    if x.shape is None or how["axis"] is None or how["add_axis"] or node.op is None:
        return None
    shape: list[Size | None] = list(x.shape)
    each = sizes.quotient(x.shape[how["axis"]], len(node.op.output))
    shape[how["axis"]] = None if given else how["split"][position] if how["split"] else each
    return _Found(x.dtype, shape)


@_rule("SliceAxes")
def _(x: Facts, *given: Facts, **how: Any) -> _Found:
    if x.shape is None:
        return _Found(x.dtype)
    bounds = how | {name: each.values for name, each in zip(_BOUNDS, given, strict=False)}
    count = len(bounds.get("starts") or ())
    axes = numbers_in(bounds.get("axes", range(count) or None))
    if axes is None:
        return _Found(x.dtype, [None] * len(x.shape))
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
    return _Found(x.dtype, shape, values)


_BOUNDS = "starts", "ends", "axes", "steps"


@_rule("Range")
def _(start: Facts, limit: Facts, step: Facts, **_: Any) -> _Found:
    if start.values and limit.values and step.values == (1,):
        count = limit.values[0] + start.values[0] * -1
        return _Found(start.dtype, [count if sizes.is_natural(count) else None])
    return _Found(start.dtype, [None])


@_rule("GatherND")
def _(x: Facts, ids: Facts, *, batch_dims: int, **_: Any) -> _Found:
    if x.shape is None or not ids.shape or not isinstance(indexed := ids.shape[-1], int):
        return _Found(x.dtype)
    return _Found(x.dtype, ids.shape[:-1] + x.shape[batch_dims + indexed :])


@_rule("GatherElements")
def _(x: Facts, ids: Facts, **_: Any) -> _Found:
    return _Found(x.dtype, ids.shape)


@_rule("GaussianFill", "UniformFill")
def _(like: Facts | None = None, *more: Facts, **how: Any) -> _Found | None:
    is_like = not (more or how.get("input_as_shape") or how.get("extra_shape"))
    return _Found(np.dtype(np.float32), like.shape) if like and is_like else None


@_rule("NonZero")
def _(x: Facts, **_: Any) -> _Found:
    return _Found(_INT64, [x.rank, None])


@_rule("BatchMatMul")
def _(
    a: Facts, b: Facts, *, trans_a: bool = False, trans_b: bool = False, **_: Any
) -> _Found | None:
    if a.shape is None or b.shape is None or min(len(a.shape), len(b.shape)) < 2:
        return None
    stack = broadcast_shape([a.shape[:-2], b.shape[:-2]]) or ()
    return _Found(a.dtype, [*stack, a.shape[-1 if trans_a else -2], b.shape[-2 if trans_b else -1]])


@_rule("FC", "FCRelu")
def _(x: Facts, _w: Facts, b: Facts, *, axis: int, **_: Any) -> _Found:
    return _Found(x.dtype, x.shape and b.shape and (*x.shape[:axis], *b.shape))


@_rule("PackedFC")
def _(x: Facts, _w: Facts, b: Facts, *_addend: Facts, **_: Any) -> _Found:
    return _Found(x.dtype, x.shape and b.shape and (*x.shape[:-1], *b.shape))


@_rule("ConvAdd")
def _(*xs: Facts, **_: Any) -> Facts:
    return xs[3]


@_rule("Conv", "ConvRelu")
def _(x: Facts, w: Facts, *_others: Facts, **how: Any) -> _Found | None:
    if x.shape is None or w.shape is None or how.get("order", "NCHW") != "NCHW":
        return None
    if numbers_in(x.shape[1:]):
        one = _by_inference(how["node"], [x._replace(shape=(1, *x.shape[1:])), w, *_others], 0)
        return _Found(x.dtype, one.shape and [x.shape[0], *list(one.shape)[1:]])
    count, sides = len(x.shape) - 2, list[Size | None]()
    is_usual = how.keys() <= {"node", "position", *USUAL_WINDOW} and "kernels" in how
    strides, gaps = (how.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = how.get("pads") or [0] * 2 * count
    for n, size in enumerate(x.shape[2:]):
        growth = pads[n] + pads[count + n] - gaps[n] * (how["kernels"][n] - 1) if is_usual else 0
        sides.append(size + growth if is_usual and strides[n] == 1 else None)
    return _Found(x.dtype, [x.shape[0], w.shape[0], *sides])


@_rule("PackedConv")
def _(x: Facts, _terms: Facts, b: Facts, *, pads: Sequence[int], **_: Any) -> _Found | None:
    if x.shape is None or b.shape is None:
        return None
    sides = (x.shape[2 + n] + (pads[n] + pads[2 + n] - 2) for n in (0, 1))
    return _Found(x.dtype, [x.shape[0], *b.shape, *sides])


@_rule("Attention")
def _(*xs: Facts, **how: Any) -> _Found | None:
    q, k, v, *masks = shapes = [x.shape for x in xs]
    if q is None or k is None or v is None or None in shapes:
        return None
    q, k, v = (
        _permuted(x, how.get(f"{name}_axes", ())) for x, name in zip((q, k, v), "qkv", strict=True)
    )
    stacks = [(*q[:-1], 1), (*k[:-2], 1, 1), (*v[:-2], 1, 1)]
    stack = broadcast_shape([*stacks, *(mask and (*mask[:-1], 1) for mask in masks)]) or ()
    return _Found(xs[0].dtype, _permuted((*stack[:-1], v[-1]), how.get("out_axes", ())))


def _permuted(shape: Sizes, axes: Sequence[int]) -> Sizes:
    return tuple(shape[axis] for axis in axes) or shape
