"""Ten times the bytes, tensors or operators should cost at most twelve times the time."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import blobnet
from benchmarks import states
from benchmarks.checkpoint import loaders, ours, race_saves
from benchmarks.racing import Contestant, Race, Row

_MORE, _LESS = "ten times", "a tenth of that"


def chain(layers: int) -> blobnet.Net:
    """Three operators a layer. All layers share one bias, so that its gradient has many terms."""
    net, x = blobnet.Net(), "x"
    for n in range(layers):
        x = net.Add([x, net.FC([x, f"w{n}", "b"]).Relu()])
    net.AveragedLoss(x, "loss")
    return net


def _building(layers: int) -> Contestant:
    return Contestant(functools.partial(chain, layers))


def _differentiating(layers: int) -> Contestant:
    nets = [chain(layers)]
    return Contestant(
        lambda: nets.pop().AddGradientOperators(["loss"]),
        lambda: nets.append(nets[0].Clone("copy")),
    )


def _inferring(layers: int) -> Contestant:
    square = blobnet.TensorSpec([2, 2])
    given = {"x": square, "b": blobnet.TensorSpec([2]), **{f"w{n}": square for n in range(layers)}}
    return Contestant(
        functools.partial(chain(layers).infer, given), check=lambda specs: specs["loss"]
    )


def growth(folder: Path) -> Iterator[Row]:
    makers: dict[str, Callable[[int], states.Arrays]] = {
        "500 MB": lambda scale: {"w": np.ones(12_500_000 * scale, np.float32)},
        "100,000 tensors": lambda scale: states.small_tensors(10_000 * scale),
    }
    for what, make in makers.items():
        sized = {_MORE: make(10), _LESS: make(1)}
        formats = {name: ours(state) for name, state in sized.items()}
        yield race_saves(formats, folder, rounds=9).row(f"Save {what}", _MORE, _LESS, 12)
        loads = {name: loaders(formats, folder, state)[name] for name, state in sized.items()}
        yield Race(loads, rounds=9).row(f"Load {what}", _MORE, _LESS, 12)
    for verb, work in {
        "Build": _building,
        "Differentiate": _differentiating,
        "Infer": _inferring,
    }.items():
        race = Race({_MORE: work(3000), _LESS: work(300)}, rounds=9)
        yield race.row(f"{verb} a net of 9,000 operators", _MORE, _LESS, 12)
