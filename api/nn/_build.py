"""`build`: from a model and values, to a net and its init net."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from blobnet import _fusion
from blobnet._models import WEIGHTS_ARGUMENT
from blobnet.base.errors import Error, warn
from blobnet.nn._emitter import Emitter, needed_for
from blobnet.nn._leaves import Input, Parameter
from blobnet.nn._modules import parameters_in
from blobnet.nn._nodes import Node
from blobnet.nn._optimizers import PREFIX, Optimizer
from blobnet.nn._values import Value, as_value, specs_for
from blobnet.runtime import ports
from blobnet.runtime.autodiff.gradients import add_gradient_operators
from blobnet.runtime.graph import scopes
from blobnet.runtime.net import Net
from blobnet.runtime.passes import Known
from blobnet.runtime.schemas.arguments import record_names


def build(
    model: Any, optimizer: Optimizer | Mapping[Any, Optimizer] | None = None, /, **outputs: Value
) -> tuple[Net, Net]:
    """Build the net that computes `outputs`, and the init net that creates its parameters.

    With an optimizer the result is a training net, each run of which takes one step to lower the
    output `loss`. Without one it is an evaluation net: dropout is off, batch norms use their
    running statistics, and nothing is updated.

    Args:
        model: The `Module` that owns the parameters, or a list or a dict of modules and parameters.
        optimizer: One optimizer for all parameters, or a dict from parts of the model to their
            optimizers. In a dict, the first part that holds a parameter decides, and a parameter
            that no part holds is not trained.
        outputs: The values to compute, by the names that their blobs get. Training needs a float32
            scalar named `loss`.

    Returns:
        The pair `(net, init)`. Run `init` once in a workspace and then `net`, or pass both to
        `blobnet.train`.

    Raises:
        Error: An output depends on a parameter that `model` does not hold, two blobs would have the
            same name, or there is an optimizer but no scalar `loss` or nothing to train.

    Example:
        ```python
        import blobnet, numpy as np
        from blobnet import nn

        model = nn.Linear(4, 3)
        scores = model(nn.Input("x", ("batch", 4)))
        loss = nn.cross_entropy(scores, nn.Input("label", ("batch",), int))
        net, init = nn.build(model, nn.AdamW(0.01), loss=loss)
        test, _ = nn.build(model, scores=scores)

        data = {"x": np.eye(4), "label": np.array([0, 1, 2, 0])}
        ws = blobnet.train(net, init, until=10, data=data)
        assert ws.evaluate(test, x=data["x"])["scores"].shape == (4, 3)
        ```
    """
    _check_call(model, optimizer, outputs)
    parameters = parameters_in(model)
    _warn_of_shortened_names(parameters)
    leaves = {x._node: name for name, x in parameters.items()}
    inputs = _inputs_of(outputs.values(), leaves)
    leaves |= {x._node: x._declared.name for x in inputs}
    declared = list(dict.fromkeys(x._declared for x in inputs))
    _check_names([*(x.name for x in declared), *parameters, *outputs])
    with scopes.name_scope("", reset=True):
        net = Emitter("train" if optimizer else "evaluate", leaves, is_training=bool(optimizer))
        init = Emitter("init", {}, is_training=False)
        for name, x in parameters.items():
            init.add(
                x._fill.op_type,
                [],
                name,
                shape=x.shape,
                debug_info=x._node.line,
                **x._fill.arguments,
            )
        record_names(init.net.Proto(), WEIGHTS_ARGUMENT, parameters)
        ports.declare(net.net, declared)
        net.emit(outputs)
        net.net.AddExternalOutput(*outputs)
        if optimizer:
            shares = optimizer.items() if isinstance(optimizer, Mapping) else [(model, optimizer)]
            _add_training(net, init, parameters, shares)
    return net.net, init.net


def _check_call(model: Any, optimizer: Any, outputs: Mapping[str, Any]) -> None:
    optimizers = optimizer.values() if isinstance(optimizer, Mapping) else [optimizer]
    is_misplaced = isinstance(model, Optimizer) or not (
        optimizer is None or all(isinstance(each, Optimizer) for each in optimizers)
    )
    if is_misplaced or not outputs:
        raise Error(
            "`build` takes the model, an optimizer if it is to train, and then outputs by name, "
            "as in nn.build(model, nn.AdamW(), loss=loss)."
        )
    for name, value in outputs.items():
        if not isinstance(value, Value):
            hint = " Pass it second, without a name." * isinstance(value, Optimizer)
            raise Error(f"The output {name!r} must be a value, not {value!r:.80}.{hint}")
    loss = outputs.get("loss")
    if optimizer and (loss is None or loss.shape or loss.dtype != np.float32):
        found = "there is none" if loss is None else f"it is {loss!r}. Take its `mean()`"
        raise Error(f"To train, the output `loss` must be one float32, but {found}.")


def _warn_of_shortened_names(parameters: Mapping[str, Parameter]) -> None:
    """Under its shorter name, a part of a trained model may well find another part's weights."""
    if renamed := [(x._name, new) for new, x in parameters.items() if x._name.endswith(f".{new}")]:
        warn(
            "The parameter that an earlier net calls {!r} is {!r} in this one. To use the same "
            "workspace, give `build` the whole model, whatever the outputs.".format(*renamed[0])
        )
    for name, parameter in parameters.items():
        parameter._name = name


def _inputs_of(values: Iterable[Value], known: Mapping[Node, str]) -> list[Input]:
    needed = needed_for(values)
    for value in needed:
        if isinstance(value, Parameter) and value._node not in known:
            raise Error(
                f"The model does not hold {value!r}, which was made at {value._node.line}. Make "
                "its layer in `__init__`, as an attribute, or give `build` a list of all the parts."
            )
    return [value for value in needed if isinstance(value, Input)]


def _check_names(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise Error(
                f"Two of the inputs, parameters and outputs are named {name!r}. Rename one."
            )
        seen.add(name)


def _add_training(
    net: Emitter,
    init: Emitter,
    parameters: Mapping[str, Parameter],
    shares: Iterable[tuple[Any, Optimizer]],
) -> None:
    left = {id(x): name for name, x in parameters.items() if not (x.frozen or x._is_statistic)}
    names: dict[Optimizer, list[str]] = {}
    for part, optimizer in shares:
        held = (id(x) for x in parameters_in(part).values())
        names.setdefault(optimizer, []).extend(left.pop(key) for key in held if key in left)
    wanted = {name for share in names.values() for name in share}
    outputs, known = list(net.net.Proto().external_output), _known_inputs(net.net, parameters)
    net.fuse(_fusion.FORWARD, outputs, known)
    gradients: Mapping[Any, Any] = add_gradient_operators(net.net, ["loss"], only=wanted)
    if not gradients:
        raise Error(
            "The loss depends on no parameter that is trained, so there is nothing to learn."
        )
    parts = (g if isinstance(g, tuple) else [g] for x, g in gradients.items() if x in wanted)
    kept = [*outputs, *(str(blob) for blobs in parts for blob in blobs)]
    net.fuse(_fusion.BACKWARD, kept, known)
    for number, (optimizer, share) in enumerate(names.items()):
        trained = {
            x: (parameters[x]._specs[0].shape, gradients[x]) for x in share if x in gradients
        }
        rate = f"{PREFIX}rate{f'_{number}' if number else ''}"
        if trained:
            # Named after a parameter, so that nets which train other parts have other counters.
            step = init.add("ConstantFill", [], f"{PREFIX}{min(trained)}/step", shape=[], value=0)
            net.emit({rate: _rate_at(net.reading(step, specs_for((), np.int64)), optimizer)})
            optimizer._add_updates(net, init, step, rate, trained)
            net.add("Iter", [step], step)


def _known_inputs(net: Net, parameters: Mapping[str, Parameter]) -> dict[str, Known]:
    """`Workspace.run` does not hold inputs to the sizes that they declare."""
    declared = ports.declared_by(net.Proto())
    known = {x.name: Known(dtype=x.dtype, shape=(None,) * len(x.shape)) for x in declared}
    specs = {name: x._specs[0] for name, x in parameters.items()}
    return known | {name: Known(dtype=x.dtype, shape=x.shape) for name, x in specs.items()}


def _rate_at(step: Value, optimizer: Optimizer) -> Value:
    given = optimizer._rate
    rate = as_value(given(step) if callable(given) else given, np.float32)
    if rate.shape or any(x._node.schema is None and x is not step for x in needed_for([rate])):
        raise Error(f"A schedule must give one number that follows from the step, not {rate!r}.")
    return rate
