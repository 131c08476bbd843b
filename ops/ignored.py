"""Inputs and arguments that an operator accepts, and ignores because of its other arguments.

Caffe2 ignores them too, so they are warned of and not refused. A rule gets the arguments that
differ from their defaults, and the number of inputs. It passes over what could not have changed
the result, such as Dropout's `ratio` in a test.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from blobnet.ops.optimizers.policies import Settings, settings_of
from blobnet.runtime.schemas.schema import Ignored, IgnoredRule, operators

Given: TypeAlias = Mapping[str, Any]


def _rule(*op_types: str) -> Callable[[IgnoredRule], IgnoredRule]:
    def declare(rule: IgnoredRule) -> IgnoredRule:
        for op_type in op_types:
            operators[op_type].ignored_rules.append(rule)
        return rule

    return declare


def _taking(argument: str) -> list[str]:
    """Give the forward operators that have this argument. Gradients only repeat them."""
    backward = "Gradient", "SumReduceLike"
    forward = (name for name in operators.known() if not name.endswith(backward))
    return [name for name in forward if argument in operators[name].signature.arguments]


def _arguments(given: Given, *names: str, reason: str) -> Iterator[Ignored]:
    return (Ignored(f"argument {name!r}", reason) for name in names if name in given)


def _input_wins(op_type: str, **positions: int) -> None:
    @_rule(op_type)
    def _(given: Given, inputs: int) -> Iterator[Ignored]:
        for name, position in positions.items():
            if inputs > position:
                yield from _arguments(given, name, reason=f"input {position} takes its place")


_input_wins("Clip", min=1, max=2)
_input_wins("ConstantFill", value=1)
_input_wins("Pow", exponent=1)
_input_wins("ResizeNearest", sizes=1, height_scale=1, width_scale=1)
_input_wins("Tile", tiles=1, axis=2)
_input_wins("UniformFill", min=1, max=2)
_input_wins("UniformIntFill", min=1, max=2)


@_rule("TopK")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if inputs > 1 and given.get("k", 0) > 0:
        yield Ignored("input 1", "the argument 'k' takes its place")


@_rule("Concat", "Split")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if "axis" not in given:
        yield from _arguments(given, "add_axis", reason="it needs an 'axis'")


@_rule("Split")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if "axis" in given and "add_axis" in given:
        reason = "with add_axis, each part takes one index"
        if inputs > 1:
            yield Ignored("input 1", reason)
        elif set(given.get("split", ())) - {1}:
            yield from _arguments(given, "split", reason=reason)


@_rule(*_taking("axis_str"))
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    chosen = {name: value for name, value in given.items() if value or name == "axis"}
    if inputs < 2:
        return
    if chosen.get("broadcast"):
        yield from _arguments(chosen, "align", reason="'broadcast' takes its place")
        return
    yield from _arguments(chosen, "axis_str", reason="it needs broadcast=1")
    if not chosen.get("align") and chosen.get("axis") != -1:
        yield from _arguments(chosen, "axis", reason="it needs broadcast=1")


@_rule("LayerNorm")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if inputs > 1 and "elementwise_affine" not in given:
        yield Ignored("inputs gamma and beta", "they need elementwise_affine=True")


@_rule("SpatialBN")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if inputs > 5 and (given.get("is_test") or given.get("num_batches", 1) <= 1):
        yield Ignored("inputs sums and sumsq", "they serve training with num_batches above 1")


@_rule("RowWiseSparseAdagrad")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    has_halflife = given.get("counter_halflife", 0) > 0
    if inputs > 5 and not has_halflife:
        yield Ignored("input counts", "it needs a positive counter_halflife")
    elif inputs <= 5 and has_halflife:
        yield from _arguments(given, "counter_halflife", reason="it needs the input counts")


@_rule("LearningRate")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    policy = given.get("policy", "")
    if (read := settings_of(policy)) is not None:
        # Caffe2's scripts often spell a steady rate as stepsize=1, gamma=1.
        is_steady = policy == "fixed" and given.get("gamma") == 1
        others = inspect.get_annotations(Settings).keys() - read
        idle = others - {"gamma", "stepsize"} if is_steady else others
        yield from _arguments(given, *sorted(idle), reason=f"policy {policy!r} does not read it")


@_rule("Load")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if inputs:
        yield from _arguments(given, "db", "dbs", reason="the input readers take its place")
    elif "dbs" in given and given.get("db") not in given["dbs"]:
        yield from _arguments(given, "db", reason="'dbs' takes its place")


@_rule("ChannelShuffle")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    yield from _arguments(given, "kernel", reason="only whole channels are shuffled")


@_rule("ResizeNearest")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    if "sizes" in given:
        scales = (name for name in ("height_scale", "width_scale") if given.get(name) != 1)
        yield from _arguments(given, *scales, reason="'sizes' takes its place")


# Windows

_SIDES = {"kernel": "hw", "stride": "hw", "dilation": "hw", "adj": "hw", "pad": "tlbr"}


def _spellings(name: str) -> list[str]:
    """Give the ways to state one property of a window, from the one that prevails down."""
    return [f"{name}s", name, *(f"{name}_{side}" for side in _SIDES[name])]


def _not_zero(given: Given, name: str) -> list[str]:
    stated = ((key, given[key]) for key in _spellings(name) if key in given)
    return [key for key, value in stated if any(value if isinstance(value, tuple) else [value])]


@_rule(*_taking("kernels"))
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    for name in _SIDES:
        listed, single, *sides = _spellings(name)
        winner = listed if given.get(listed) else single
        if winner not in given:
            continue
        values = given[listed] if winner == listed else (given[single],) * len(sides)
        beaten = [key for key, x in zip(sides, values, strict=False) if given.get(key, x) != x]
        if single in given and set(values) != {given[single]}:
            beaten.append(single)
        yield from _arguments(given, *beaten, reason=f"{winner!r} takes its place")
    if given.get("same_pad"):
        yield from _arguments(given, *_not_zero(given, "pad"), reason="same_pad chooses the pads")
    if given.get("legacy_pad") in (2, 3) and given.get("rounding", "down") != "down":
        yield from _arguments(given, "rounding", reason="legacy_pad chooses the output's size")
    if given.get("global_pooling"):
        reason = "with global_pooling, the window is the whole image"
        yield from _arguments(given, *_not_zero(given, "kernel"), reason=reason)
    if given.get("no_bias") and inputs > 2:
        yield from _arguments(given, "no_bias", reason="a third input is always added as the bias")


@_rule("ConvTranspose")
def _(given: Given, inputs: int) -> Iterator[Ignored]:
    reason = "the output's size follows from the stride, the pads and 'adj'"
    if given.get("legacy_pad") in (2, 3):
        yield from _arguments(given, "legacy_pad", reason=reason)
    if given.get("rounding", "down") != "down":
        yield from _arguments(given, "rounding", reason=reason)
    if given.get("output_sizes") and all(given["output_sizes"]):
        yield from _arguments(
            given, *_not_zero(given, "adj"), reason="'output_sizes' takes its place"
        )
