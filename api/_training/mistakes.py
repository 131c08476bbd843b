"""Slips that would let the training of a net from `nn.build` go wrong in silence."""

import math
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import xxhash

from blobnet.base.errors import Error, warn
from blobnet.runtime import ports
from blobnet.runtime.blob_map import cells_of
from blobnet.runtime.graph import dataflow
from blobnet.runtime.proto.net_pb2 import NetDef
from blobnet.runtime.schemas.schema import schema_of
from blobnet.runtime.workspace import Workspace


def refuse_an_evaluation_net(net: NetDef) -> None:
    if ports.declared_by(net) and not any(op.is_gradient_op for op in net.op):
        raise Error(
            f"Net {net.name!r} has no optimizer, so it would learn nothing. Give one to `build`, "
            "as in nn.build(model, nn.AdamW(), loss=loss)."
        )


def refuse_to_wipe(init: NetDef, workspace: Workspace, can_resume: Callable[[], bool]) -> None:
    made = dataflow.written(init.op)
    counters = (x for x in made if x.startswith("optimizer/") and x.endswith("/step"))
    if any(name in workspace and workspace[name].any() for name in counters) and not can_resume():
        raise Error(
            "The init net would overwrite parameters that this workspace has trained. To train "
            "them further, leave out `init`. To start again, or for another model, take a new "
            "workspace."
        )


def warn_of_other_arrays(net: NetDef, notes: MutableMapping[str, Any], run: str) -> None:
    """An array in `forward` is part of the net, which no checkpoint restores, so note its hash."""
    if not ports.declared_by(net):
        return
    constants = ((op, schema_of(op).read_arguments(op)) for op in net.op if op.type == "Constant")
    lines = {
        xxhash.xxh3_64_hexdigest(how["data"]): op.debug_info
        for op, how in constants
        if math.prod(how["shape"]) > 1
    }
    if others := [
        line for digest, line in lines.items() if digest not in notes.get("arrays", lines)
    ]:
        warn(
            f"The array that the net uses at {others[0]} is not the one that {run} was trained "
            "with. If it is random, seed it, or make it a frozen `nn.Parameter`."
        )
    notes["arrays"] = list(lines)


def watch_the_loss(net: NetDef, workspace: Workspace) -> Callable[[int], None]:
    """Give what is to be told of each step. It warns of the first whose loss is NaN."""
    has_loss = ports.declared_by(net) and "loss" in net.external_output
    watched = [cells_of(workspace)["loss"]] if has_loss else []

    def check(step: int) -> None:
        if watched and np.isnan(watched[0].value).any():
            watched.clear()
            warn(f"The loss of step {step} is NaN. find_nans=True tells where that arises.")

    return check
