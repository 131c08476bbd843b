"""Running one operator."""

import blobnet


def run(op_type, inputs, outputs="y", **arguments):
    """Give the operator's one output, or a list of them. `inputs` maps names to values."""
    workspace, net = blobnet.Workspace(inputs, seed=0), blobnet.Net()
    getattr(net, op_type)(list(inputs), outputs.split(), **arguments)
    workspace.run(net)
    results = [workspace[name] for name in outputs.split()]
    return results[0] if len(results) == 1 else results
