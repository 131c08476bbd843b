"""Operators that show a blob while a net runs."""

import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from blobnet.base import dtypes
from blobnet.base.errors import printable
from blobnet.runtime import Context, Error, Reals, Tensor, TensorSpec, operator

_DEFAULT_LIMIT = 1000
# Scripts read these logs, so the lines are Caffe2's, with its names for the common types.
_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long int",
    "object": "string",
}


@operator("Print")
def print_blob(
    x: object,
    *,
    to_file: bool = False,
    limit: int = _DEFAULT_LIMIT,
    every_n: int = 1,
    ctx: Context,
) -> None:
    """Print a line with the name, type, shape and first `limit` elements of `x`.

    It prints at its first run and then every `every_n` runs: to standard error, or with `to_file`
    to `NAME.log` in the workspace's root folder.
    """
    if every_n < 1 or limit < 0:
        raise Error("every_n must be at least 1, and limit cannot be negative")
    runs = ctx.state.get("runs", 0)
    if runs % every_n == 0:
        line = printable(_describe(ctx.inputs[0], x, limit or _DEFAULT_LIMIT))
        if to_file:
            _log(ctx, ".log", line)
        else:
            print(line, file=sys.stderr)
    ctx.state["runs"] = runs + 1


@operator("Summarize", outputs=(0, 1))
def summarize(x: Reals, *, to_file: bool = False, ctx: Context, out: Sequence[Tensor]) -> None:
    """Give the minimum, maximum, mean and sample standard deviation of `x`, as a vector.

    With `to_file`, each run adds them as a line to `NAME.summary` in the workspace's root folder.
    """
    deviation = x.std(dtype=np.float64, ddof=1) if x.size > 1 else 0.0
    summary = [x.min(), x.max(), x.mean(dtype=np.float64), deviation]
    if to_file:
        _log(ctx, ".summary", " ".join(f"{number:g}" for number in summary))
    if out:
        out[0][:] = summary


@summarize.infer
def _(x: TensorSpec) -> TensorSpec:
    if x.size == 0:
        raise Error("an empty tensor has no summary")
    return TensorSpec([4], x.dtype)


def _describe(name: str, value: object, limit: int) -> str:
    if isinstance(value, bytes):
        return f"Blob {name} of type string: {_as_text(value)}"
    if not isinstance(value, np.ndarray):
        return f"Blob {name} of type {dtypes.describe(value)}"
    kind = _TYPE_NAMES.get(value.dtype.name, value.dtype.name)
    dims = "".join(f"{size}," for size in value.shape)
    elements = ",".join(map(_as_text, value.ravel()[:limit].tolist()))
    return f"Tensor {name} of type {kind}. Dims: ({dims}): {elements}"


def _as_text(element: object) -> str:
    if isinstance(element, bytes):
        return element.decode(errors="backslashreplace")
    return f"{element:g}" if isinstance(element, float | bool) else str(element)


def _log(ctx: Context, suffix: str, line: str) -> None:
    """Add a line to the input's file, which the operator's first line starts afresh."""
    # Percent-encoded, so that no name can reach into another folder, nor two names share a file.
    stem = "".join(
        char if char.isprintable() and char not in "/\\%" else urllib.parse.quote(char, safe="")
        for char in ctx.inputs[0]
    )
    path = Path(ctx.workspace.root, stem + suffix)
    with path.open("a" if ctx.state.get("logging") else "w", encoding="utf-8") as file:
        print(line, file=file)
    ctx.state["logging"] = True
