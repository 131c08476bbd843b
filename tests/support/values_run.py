"""Running what `blobnet.nn` builds."""

import blobnet
from blobnet import nn


def started(model, optimizer=None, **outputs):
    """Give the net, and a workspace in which its init net has run."""
    net, init = nn.build(model, optimizer, **outputs)
    workspace = blobnet.Workspace(seed=0)
    workspace.run(init)
    return net, workspace


def computed(value, model=(), **inputs):
    net, workspace = started(model, result=value)
    return workspace.evaluate(net, **inputs)["result"]
