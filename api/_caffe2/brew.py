"""Helper functions that add layers to a `ModelHelper` (`caffe2.python.brew`).

Most are called as `helper(model, blob_in, blob_out, ...)`. They add operators to `model.net`, and
the initialization of any parameters to `model.param_init_net`. Arguments given in the call override
those of `with brew.arg_scope(...)`, which override the model's `arg_scope`.

Example:
    ```python
    from blobnet import brew, model_helper

    model = model_helper.ModelHelper("convnet")
    with brew.arg_scope([brew.conv], kernel=3, pad=1):
        x = brew.conv(model, "image", "conv1", dim_in=1, dim_out=8)
        x = brew.relu(model, x, "relu1")
        x = brew.conv(model, x, "conv2", dim_in=8, dim_out=8)
    assert model.params == ["conv1_w", "conv1_b", "conv2_w", "conv2_b"]
    ```
"""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from blobnet._caffe2 import _layers, control_ops_util, optimizer
from blobnet._caffe2.model_helper import ModelHelper
from blobnet.base.errors import Error, did_you_mean
from blobnet.db.proto.blob_pb2 import TensorProto
from blobnet.runtime.graph.references import BlobReference, Names

Helper: TypeAlias = Callable[..., Any]

_helpers: dict[str, Helper] = {}
_scoped_arguments = contextvars.ContextVar[Mapping[str, Mapping[str, Any]]](
    "arg_scope", default=MappingProxyType({})
)


def Register(helper: Helper) -> None:
    """Register the function `helper` as `brew.<its name>`, with support for `arg_scope`.

    Its first parameter should be the model.

    Raises:
        AttributeError: A helper of that name already exists.
    """
    if helper.__name__ in _helpers:
        raise AttributeError(f"brew already has a helper {helper.__name__!r}. Choose another name.")
    _add(helper.__name__, helper)


def _add(name: str, helper: Helper) -> None:
    parameters = inspect.signature(helper).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    @functools.wraps(helper)
    def with_scopes(*args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        offered = getattr(model, "arg_scope", {})
        scoped = {key: value for key, value in offered.items() if takes_any or key in parameters}
        scoped |= _scoped_arguments.get().get(name, {})
        for given in list(parameters)[: len(args)]:
            scoped.pop(given, None)
        return helper(*args, **scoped | kwargs)

    with_scopes.__name__ = name
    _helpers[name] = with_scopes


def has_helper(helper_or_helper_name: Helper | str) -> bool:
    """Return whether `helper_or_helper_name`, a function or its name, is a registered helper."""
    return getattr(helper_or_helper_name, "__name__", helper_or_helper_name) in _helpers


def __getattr__(name: str) -> Helper:
    if name not in _helpers:
        raise AttributeError(
            f"blobnet's brew has no helper {name!r}.{did_you_mean(name, _helpers)}"
        )
    return _helpers[name]


def __dir__() -> list[str]:
    return list({*__all__, *_helpers})


@contextlib.contextmanager
def arg_scope(
    single_helper_or_list: Helper | Iterable[Helper] | Mapping[str, Mapping[str, Any]],
    **kwargs: Any,
) -> Iterator[Mapping[str, Mapping[str, Any]]]:
    """Set default arguments for some helpers inside a `with` block. Scopes nest.

    Args:
        single_helper_or_list: A helper, a list of helpers, or a scope that an earlier `arg_scope`
            yielded. Such a scope replaces the current one, and `kwargs` is then ignored.
        **kwargs: The default arguments.

    Yields:
        The scope, which maps each helper's name to its defaults.
    """
    given = single_helper_or_list
    if isinstance(given, Mapping):
        scope = dict(given)
    else:
        scope = dict(_scoped_arguments.get())
        for helper in given if isinstance(given, Iterable) else [given]:
            scope[helper.__name__] = {**scope.get(helper.__name__, {}), **kwargs}
    token = _scoped_arguments.set(scope)
    try:
        yield scope
    finally:
        _scoped_arguments.reset(token)


def _operator(op_type: str, second_output: str | None = None) -> Helper:
    """Make the helper for an operator without parameters. It gives only the first output."""

    def add(model: ModelHelper, blob_in: Names, blob_out: str | None = None, **kwargs: Any) -> Any:
        if second_output is None:
            return model.net.add(op_type, blob_in, blob_out, **kwargs)
        out = blob_out or model.net.NextName()
        return model.net.add(op_type, blob_in, [out, "_" + out + second_output], **kwargs)[0]

    second = f" Its second output goes to `_<blob_out>{second_output}`." if second_output else ""
    add.__doc__ = f"""Add the {op_type} operator to a model's net.{second}

    Args:
        model: The `ModelHelper` that gets the operator.
        blob_in: The input blob, or a list of them.
        blob_out: The output's name. None generates one.
        **kwargs: Arguments of the {op_type} operator.

    Returns:
        The output blob.
    """
    return add


def _concat(model: ModelHelper, blobs_in: Names, blob_out: str, **kwargs: Any) -> Any:
    """Add a Concat operator to `model` that joins `blobs_in`, and return its output, `blob_out`.

    `kwargs` are the operator's arguments. It joins along `axis` if that is given, and otherwise
    along the channel axis of `order`. The parts' sizes go to `_<blob_out>_concat_dims`.
    """
    if "axis" in kwargs:
        kwargs.pop("order", None)
    return _operator("Concat", "_concat_dims")(model, blobs_in, blob_out, **kwargs)


def _dropout(model: ModelHelper, blob_in: str, blob_out: str, **kwargs: Any) -> Any:
    """Add a Dropout operator to `model` that reads `blob_in`, and return its output, `blob_out`.

    `kwargs` are the operator's arguments, such as `ratio`, and must include `is_test`: 0 for
    training or 1 for inference. The mask goes to `_<blob_out>_mask`.

    Raises:
        Error: `is_test` is missing.
    """
    if "is_test" not in kwargs:
        raise Error(
            f"brew.dropout needs is_test, for {blob_out!r}. Pass 0 to train, and 1 to test."
        )
    return _operator("Dropout", "_mask")(model, blob_in, blob_out, **kwargs)


def _iter(model: ModelHelper, blob_out: str, **kwargs: Any) -> BlobReference:
    """Add an int64 iteration counter named `blob_out` to `model`, and return it.

    It starts at 0, and each run of the net adds 1. `kwargs` go to the Iter operator, except for
    `device_option`, which is ignored.
    """
    model.param_init_net.ConstantFill([], blob_out, shape=[1], value=0, dtype=TensorProto.INT64)
    # As in Caffe2, the count stays on the CPU whatever the model's device.
    kwargs.pop("device_option", None)
    return model.net.Iter(blob_out, blob_out, **kwargs)


def _db_input(model: ModelHelper, blobs_out: Names, batch_size: int, db: str, db_type: str) -> Any:
    """Add an operator that reads the next batch from a db of `TensorProtos` records.

    Args:
        model: The `ModelHelper`. Its init net opens the db.
        blobs_out: A name for each tensor in a record.
        batch_size: The number of records in a batch.
        db: The db's location.
        db_type: Its driver, such as "minidb" or "lmdb".

    Returns:
        The output blob, or a tuple if there are several.
    """
    return model.TensorProtosDBInput(None, blobs_out, batch_size, db, db_type)


def _cond(
    model: ModelHelper,
    cond_blob: str,
    external_blobs: Iterable[str],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Add an If operator that runs the net of one of two models.

    Args:
        model: The `ModelHelper` that gets the operator.
        cond_blob: A blob that holds one bool.
        external_blobs: The outer blobs that the branches may read and write. Any other blob that
            they write is local.
        then_model: The model whose net runs if the condition is true.
        else_model: The model whose net runs otherwise, if any.

    Raises:
        Error: A branch reads an outer blob that is not in `external_blobs`.
    """
    otherwise = None if else_model is None else else_model.net
    control_ops_util.add_if_op(model.net, cond_blob, external_blobs, then_model.net, otherwise)


def _loop(
    model: ModelHelper,
    cond_blob: str,
    external_blobs: Iterable[str],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Add a While operator that runs a model's net for as long as a condition is true.

    Args:
        model: The `ModelHelper` that gets the operator.
        cond_blob: A blob that holds one bool.
        external_blobs: The outer blobs that the loop may read and write, besides `cond_blob`. Any
            other blob that it writes is local.
        loop_model: The model whose net is the loop's body.
        cond_model: A model whose net computes `cond_blob` before each iteration. Without one, the
            body must update it.

    Raises:
        Error: A net reads an outer blob that is not in `external_blobs`, or `cond_model` does not
            write `cond_blob`.
    """
    test = None if cond_model is None else cond_model.net
    control_ops_util.add_while_op(model.net, cond_blob, external_blobs, loop_model.net, test)


_BUILT_IN: dict[str, Helper] = {
    "accuracy": _operator("Accuracy"),
    "add_weight_decay": optimizer.add_weight_decay,
    "arg_min": _operator("ArgMin"),
    "average_pool": _operator("AveragePool"),
    "batch_mat_mul": _operator("BatchMatMul"),
    "concat": _concat,
    "cond": _cond,
    "conv": _layers.conv,
    "conv_nd": _layers.conv,
    "conv_transpose": _layers.conv_transpose,
    "db_input": _db_input,
    "depth_concat": _concat,
    "dropout": _dropout,
    "fc": _layers.fc,
    "group_conv": _layers.conv,
    "iter": _iter,
    "layer_norm": _layers.layer_norm,
    "loop": _loop,
    "lrn": _operator("LRN", "_scale"),
    "mat_mul": _operator("MatMul"),
    "max_pool": _operator("MaxPool"),
    "prelu": _layers.prelu,
    "reduce_sum": _operator("ReduceSum"),
    "relu": _operator("Relu"),
    "softmax": _operator("Softmax"),
    "spatial_bn": _layers.spatial_bn,
    "sub": _operator("Sub"),
    "sum": _operator("Sum"),
    "tanh": _operator("Tanh"),
    "transpose": _operator("Transpose"),
}
for _name, _helper in _BUILT_IN.items():
    _add(_name, _helper)

__all__ = ["Register", "arg_scope", "has_helper", *_BUILT_IN]
