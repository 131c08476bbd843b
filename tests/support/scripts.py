"""Training scripts, with the edits that their users make between runs. No blob's name matters."""

import blobnet


def first_example(checkpoint, until, *, rate=-0.1, decay=None, shuffled=False, **options):
    """The README's net, with a seeded Dropout. Gives the bits of its weights."""
    init, net = blobnet.Net("init"), blobnet.Net("train")
    values = {"target": [1.0, 2.0, 3.0, 4.0], "decay": decay and [decay], "one": [1.0]}
    values["rate"] = [rate]
    order = [name for name in (reversed(values) if shuffled else values) if values[name]]
    const = {name: init.Const(values[name]) for name in order}
    w = init.GaussianFill([], shape=[4])
    kept, _ = net.Dropout(w, 2, is_test=0, ratio=0.25, random_seed=3)
    loss = net.SquaredL2Distance([kept, const["target"]]).AveragedLoss([], "loss")
    gradients = net.AddGradientOperators([loss])
    if decay:
        net.Mul([w, const["decay"]], w)
    net.WeightedSum([w, const["one"], gradients[w], const["rate"]], w)
    ws = options.setdefault("workspace", blobnet.Workspace(seed=0))
    if schedule := options.pop("schedule", None):
        options["after_step"] = lambda step: ws.view(const["rate"]).fill(schedule(step))
    return blobnet.train(net, init, until=until, checkpoint=checkpoint, **options)[w].tolist()
