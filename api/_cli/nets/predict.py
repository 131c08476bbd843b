"""`predict`: matches files to a model's inputs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from blobnet._cli import terminal, words
from blobnet._cli.nets import readers
from blobnet._serving.predictor import Predictor
from blobnet._serving.sequences import LoDTensor
from blobnet.base.errors import Error, did_you_mean, listed

_UNNAMED = re.compile(r"arr_\d+")


def predict(
    model: str,
    params: str | None,
    options: Mapping[str, Any],
    files: Sequence[str],
    lods: Sequence[str],
    fetches: Sequence[str],
) -> dict[str, Any]:
    """Give the outputs, or the values that `fetches` names."""
    # The passes would fuse inner values away.
    optimize = False if fetches else None
    parameters = readers.parameters_at(params)
    with terminal.progress("Predicting", None):
        predictor = Predictor.load(model, parameters, optimize, loddable=True, **options)
        outputs = predictor.predict(*_inputs(model, predictor.inputs, files, lods))
    if fetches:
        return {name: predictor.fetch(name) for name in fetches}
    return dict(zip(predictor.outputs, outputs, strict=True))


def _inputs(model: str, names: list[str], files: Sequence[str], lods: Sequence[str]) -> list[Any]:
    arrays = _by_name(model, names, files)
    if absent := [name for name in names if name not in arrays]:
        raise Error(
            f"{model} needs the input {words.some(absent)}. "
            "Give each as FILE.npy or NAME=FILE.npy, or all in one npz."
        )
    given = _offsets(model, names, lods)
    inputs = []
    for name in names:
        lod = given.get(name, [])
        while name not in given and (key := f"{name}_lod{len(lod)}") in arrays:
            lod.append(arrays[key])
        inputs.append(LoDTensor(arrays[name], lod) if lod else arrays[name])
    return inputs


def _by_name(model: str, names: list[str], files: Sequence[str]) -> dict[str, Any]:
    """Arrays without a name take, in order, the inputs that are left."""
    named: dict[str, Any] = {}
    unnamed: list[Any] = []
    for file in files:
        arrays = readers.read_arrays(file)
        keys = [key for key in arrays if key is not None]
        if any(key in names for key in keys):
            if twice := [key for key in keys if key in names and key in named]:
                raise Error(f"The input {listed(twice)} is given twice. Leave one out.")
            named |= {key: arrays[key] for key in keys}
        elif all(map(_UNNAMED.fullmatch, keys)):
            unnamed += arrays.values()
        else:
            raise _no_input(model, keys, names)
    left = [name for name in names if name not in named]
    if len(unnamed) > len(left):
        raise Error(
            f"{model} takes only {words.some(names) or 'no input'}, and "
            f"{len(names) - len(left) + len(unnamed)} arrays were given."
        )
    return named | dict(zip(left, unnamed, strict=False))


def _offsets(model: str, names: list[str], lods: Sequence[str]) -> dict[str, list[Any]]:
    levels: dict[str, list[Any]] = {}
    for text in lods:
        name, _, numbers = text.rpartition("=")
        if name and name not in names:
            raise _no_input(model, [name], names)
        if not name and len(names) > 1:
            raise Error(f"Say which of {words.some(names)} --lod is for, as in --lod NAME={text}")
        try:
            level = list(map(int, numbers.strip("[]").split(",")))
        except ValueError:
            raise Error(f"Cannot read --lod {text!r}. Write offsets such as 0,3,4,9.") from None
        for target in [name] if name else names:
            levels.setdefault(target, []).append(level)
    return levels


def _no_input(model: str, given: Sequence[str], names: list[str]) -> Error:
    return Error(
        f"{model} has no input {words.some(given)}; it takes {words.some(names) or 'none'}."
        f"{did_you_mean(given[0], names)}"
    )
