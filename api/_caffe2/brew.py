"""`caffe2.python.brew`: layers, as functions of `(model, blob_in, blob_out, ...)`.

A layer's arguments come from the model's `arg_scope`, then from `with arg_scope(...)`, and then
from the call.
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
    """Make a function of yours `brew.<its name>`."""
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
    """Give arguments to these helpers inside the block. What it yields can be entered again."""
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

    return add


def _concat(model: ModelHelper, blobs_in: Names, blob_out: str, **kwargs: Any) -> Any:
    if "axis" in kwargs:
        kwargs.pop("order", None)
    return _operator("Concat", "_concat_dims")(model, blobs_in, blob_out, **kwargs)


def _dropout(model: ModelHelper, blob_in: str, blob_out: str, **kwargs: Any) -> Any:
    if "is_test" not in kwargs:
        raise Error(
            f"brew.dropout needs is_test, for {blob_out!r}. Pass 0 to train, and 1 to test."
        )
    return _operator("Dropout", "_mask")(model, blob_in, blob_out, **kwargs)


def _iter(model: ModelHelper, blob_out: str, **kwargs: Any) -> BlobReference:
    model.param_init_net.ConstantFill([], blob_out, shape=[1], value=0, dtype=TensorProto.INT64)
    # As in Caffe2, the count stays on the CPU whatever the model's device.
    kwargs.pop("device_option", None)
    return model.net.Iter(blob_out, blob_out, **kwargs)


def _db_input(model: ModelHelper, blobs_out: Names, batch_size: int, db: str, db_type: str) -> Any:
    return model.TensorProtosDBInput(None, blobs_out, batch_size, db, db_type)


def _cond(
    model: ModelHelper,
    cond_blob: str,
    external_blobs: Iterable[str],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    otherwise = None if else_model is None else else_model.net
    control_ops_util.add_if_op(model.net, cond_blob, external_blobs, then_model.net, otherwise)


def _loop(
    model: ModelHelper,
    cond_blob: str,
    external_blobs: Iterable[str],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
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
