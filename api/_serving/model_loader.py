"""From a model's files to the net that will run, as a pack's info and the caller say."""

import dataclasses

import numpy as np

from blobnet._models import Model
from blobnet._packs import container, payloads, reader, settings
from blobnet._packs.settings import RunOptions, Settings
from blobnet._serving import sources
from blobnet._serving.sources import Source
from blobnet.base.errors import Error
from blobnet.runtime import passes
from blobnet.runtime.passes.registry import Pass, built_in
from blobnet.runtime.passes.registry import passes as registered

_WITHOUT_INFO = Settings(options=RunOptions(var_sanity_check_first_run=False))


def open_model(
    model: Source,
    params: Source | None,
    optimize: bool | None,
    quantification: bool | None,
    device: str | None,
    key: bytes | None,
) -> tuple[Model, Settings]:
    model, chosen = unpacked(model, key)
    reasons = chosen.refusals(device)
    if isinstance(model.content, bytes) and payloads.is_megengine_graph(model.content):
        reasons.append(sources.MEGENGINE_REFUSAL)
    if reasons:
        raise Error(f"Cannot load {model.name}: {'. Also, '.join(reasons)}.")
    chosen.warn_of_what_has_no_effect(model.name)
    if quantification is None and chosen.has_compression:
        quantification = True
    opened = sources.open_model(model, params, quantification, device)
    return _optimized(opened, chosen.options, optimize), chosen


def unpacked(model: Source, key: bytes | None) -> tuple[Source, Settings]:
    if not (isinstance(model.content, bytes) and model.content.startswith(container.MAGIC)):
        return model, _WITHOUT_INFO
    pack = reader.open_pack(model.content, model.name, key)
    chosen = _WITHOUT_INFO if pack.info is None else settings.parse(pack.info, model.name)
    return Source(model.name, pack.payload), chosen


def _passes_for(options: RunOptions) -> list[Pass]:
    if options.graph_opt_level >= 2:
        return built_in()
    names = ["drop_no_ops"] if options.graph_opt_level == 1 else []
    if options.weight_preprocess:
        names += ["fold_constants", "fold_batch_norm"]
    return [registered[name] for name in names]


def _optimized(model: Model, options: RunOptions, optimize: bool | None) -> Model:
    chosen = _passes_for(options) if optimize is None else built_in() if optimize else []
    inputs: dict[str, passes.Known] = {}
    if model.has_binding_sizes:
        tensor_ports = (x for x in model.inputs if not (x.is_sequence or x.is_optional))
        # That an input declares no axes binds nobody.
        inputs = {x.name: passes.Known(dtype=x.dtype, shape=x.shape or None) for x in tensor_ports}
    else:
        # Programs `fetch` the values of Caffe2's and Paddle's models, and count their operators.
        chosen = [found for found in chosen if found.is_basic]
    if not chosen:
        return model
    tensors = {name: x for name, x in model.parameters.items() if isinstance(x, np.ndarray)}
    # The passes renumber operators, and would put one without a place down to our caller's line.
    for position, op in enumerate(model.net.op):
        op.debug_info = op.debug_info or f"position {position} of the model's net"
    try:
        net, constants = passes.optimize(model.net, tensors, model.results, chosen, inputs)
    except Error as error:
        raise Error(f"Cannot load {model.source}.\n{error}") from error.__cause__
    others = {name: blob for name, blob in model.parameters.items() if name not in tensors}
    del tensors
    model.parameters.clear()
    passes.precompute(net, constants, model.results)
    return dataclasses.replace(
        model, net=net, parameters=others | constants, starts=None, is_optimized=True
    )
