"""Python functions as operators, in Caffe2's form. A net holds a token for them, never code."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from blobnet.runtime import MANY, Blob, BlobReference, Context, Error, Net, operator
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.graph.references import as_list
from blobnet.runtime.schemas.schema import operators
from blobnet.runtime.views import TensorView, WorkspaceView

Function: TypeAlias = Callable[..., object]
# `(factory, args, kwargs)`, which makes a function for each bound operator.
Recipe: TypeAlias = tuple[Callable[..., Function], Sequence[Any], dict[str, Any]]


class _Functions(NamedTuple):
    forward: Function | Recipe
    backward: Function | Recipe | None
    pass_workspace: bool


_by_token: dict[str, _Functions] = {}


def register(
    f: Any,
    grad_f: Function | Recipe | None = None,
    python_func_type: Callable[[Any], Any] | None = None,
    pass_workspace: bool = False,
) -> str:
    """Keep the functions of a Python operator, and give the token that stands for them."""
    if python_func_type is not None:
        pair = python_func_type(f)
        f, grad_f = pair.forward, pair.backward
    for function in (f,) if grad_f is None else (f, grad_f):
        if not (callable(function) or (isinstance(function, tuple) and len(function) == 3)):
            raise Error(
                f"A Python operator needs a function, not {function!r:.80}. "
                "Write `net.Python(f)(inputs, outputs)`."
            )
    # Random, or a net from another process could run a function that only shares the name.
    token = f"{getattr(f, '__name__', 'function')}:{secrets.token_hex(8)}"
    _by_token[token] = _Functions(f, grad_f, pass_workspace)
    return token


def _functions(token: str) -> _Functions:
    if token not in _by_token:
        raise Error(
            f"this process knows no function by the token {token!r}, and a net never brings code. "
            "Build the net in this process, with `net.Python(f)`"
        )
    return _by_token[token]


def _backward(token: str) -> Function | Recipe:
    backward = _functions(token).backward
    if backward is None:
        raise Error(
            "it has no gradient. Pass `grad_f` to `net.Python`, or apply StopGradient to its output"
        )
    return backward


def _call(function: Function | Recipe, token: str, inputs: Sequence[Blob], ctx: Context) -> None:
    if "call" not in ctx.state:
        if isinstance(function, tuple):
            factory, args, kwargs = function
            function = factory(*args, **kwargs)
        outputs = [cells_of(ctx.workspace)[name] for name in ctx.outputs]
        extra = [WorkspaceView(ctx.workspace)] if _functions(token).pass_workspace else []
        ctx.state["call"] = function, outputs, extra
    call, outputs, extra = ctx.state["call"]
    call(list(map(TensorView, inputs)), list(map(TensorView, outputs)), *extra)


@operator("Python", inputs=(0, MANY), outputs=(0, MANY), in_place="any")
def call_python(
    *inputs: Blob,
    ctx: Context,
    token: str = "",
    grad_output_indices: Sequence[int] = (),
    grad_input_indices: Sequence[int] = (),
) -> None:
    """Call a function of this process. Add it with `net.Python(f, grad_f=None)(inputs, outputs)`.

    `f(inputs, outputs)` gets two lists of tensors, which have `data`, `shape`, `feed`, `fetch`,
    `reshape` and `init`. With `pass_workspace=True` it gets the workspace too. `grad_f` is called
    likewise: from the inputs, the outputs and the gradients of those in `grad_output_indices`, it
    fills the gradients of the inputs in `grad_input_indices`. Both lists default to all.

    In place of a function, `(factory, args, kwargs)` makes one whenever the net is bound.
    With `python_func_type`, they are the `forward` and `backward` of `python_func_type(f)`.
    """
    _call(_functions(token).forward, token, inputs, ctx)


def _adder(
    net: Net,
    f: Any,
    grad_f: Function | Recipe | None = None,
    python_func_type: Callable[[Any], Any] | None = None,
    pass_workspace: bool = False,
    grad_output_indices: Sequence[int] | None = None,
    grad_input_indices: Sequence[int] | None = None,
) -> Callable[..., Any]:
    """What `net.Python` is: it takes the functions, and gives what adds the operator."""
    return functools.partial(
        net.add,
        "Python",
        token=register(f, grad_f, python_func_type, pass_workspace),
        grad_output_indices=grad_output_indices,
        grad_input_indices=grad_input_indices,
    )


operators["Python"].builder_rule = _adder


@call_python.gradient
def _(
    net: Net,
    *dys: BlobReference | None,
    inputs: Sequence[BlobReference],
    out: Sequence[BlobReference],
    token: str,
    grad_output_indices: Sequence[int],
    grad_input_indices: Sequence[int],
) -> list[BlobReference | None]:
    sources = _chosen("grad_output_indices", grad_output_indices, len(out))
    targets = _chosen("grad_input_indices", grad_input_indices, len(inputs))
    above = [dys[position] for position in sources]
    if not targets or all(dy is None for dy in above):
        return []
    _backward(token)
    if None in above:
        raise Error(
            f"no gradient reaches its output {out[sources[above.index(None)]]!r}. "
            "List the outputs that have one in `grad_output_indices`"
        )
    made = net.PythonGradient([*inputs, *out, *above], len(targets), token=token)
    below = dict(zip(targets, as_list(made), strict=True))
    return [below.get(position) for position in range(len(inputs))]


def _chosen(argument: str, positions: Sequence[int], count: int) -> Sequence[int]:
    if len(set(positions) & set(range(count))) != len(positions):
        raise Error(f"{argument} is {list(positions)}, and must be different numbers below {count}")
    return positions or range(count)


@operator("PythonGradient", inputs=(0, MANY), outputs=(0, MANY), in_place="any")
def call_python_gradient(*inputs: Blob, ctx: Context, token: str = "") -> None:
    """Call the `grad_f` of the Python operator that has this `token`."""
    _call(_backward(token), token, inputs, ctx)
