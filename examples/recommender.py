"""Trains a recommender with a checkpoint at every iteration, each of which costs what changed."""

import tempfile
from pathlib import Path

import numpy as np

import blobnet

USERS, ITEMS, WIDTH, BATCH, STEPS = 100_000, 50_000, 16, 512, 200


def training_nets() -> tuple[blobnet.Net, blobnet.Net]:
    """A rating is the product of a user's row and an item's."""
    init, net = blobnet.Net("init"), blobnet.Net("train")
    tables = {"users": USERS, "items": ITEMS}
    user, item = (net.Gather([table, f"{table}_ids"]) for table in tables)
    guess = net.ReduceSum(net.Mul([user, item]), axes=[1])
    net.AveragedLoss(net.SquaredL2Distance([guess, "ratings"]), "loss")
    gradients, rate = net.AddGradientOperators(["loss"]), init.Const([-0.05])
    for table, rows in tables.items():
        init.GaussianFill([], table, shape=[rows, WIDTH], std=0.1)
        state = [table, init.ConstantFill(table, f"{table}_moment")]
        net.SparseAdagrad([*state, gradients[table].indices, gradients[table].values, rate], state)
    return net, init


def batch(step: int) -> dict[str, np.ndarray]:
    """Made-up ratings. As in life, a few users and items account for most of them."""
    random = np.random.default_rng(step)
    users, items = ((count ** random.random(BATCH)).astype(int) - 1 for count in (USERS, ITEMS))
    ratings = np.cos(users % 7 - items % 5, dtype=np.float32)
    return {"users_ids": users, "items_ids": items, "ratings": ratings[:, None]}


def main(folder: Path) -> None:
    net, init = training_nets()
    ws = blobnet.Workspace(seed=0)
    ws.run(init)
    with blobnet.Checkpointer(folder, reuse_unchanged=True) as run:
        for step in range(1, STEPS + 1):
            ws.update(batch(step))
            ws.run(net)
            state = {name: ws[name] for name in ("users", "users_moment", "items", "items_moment")}
            run.save(step, state)
            if step == 1 or step % 50 == 0:
                print(f"step {step:3}  loss {ws['loss']:.4f}")
    assert all(np.array_equal(array, state[name]) for name, array in run.restore().state.items())

    # Steps share files, so count each file once.
    files = {(stat := file.stat()).st_ino: stat.st_size for file in folder.glob("*/*")}
    wrote, full = sum(files.values()), STEPS * sum(array.nbytes for array in state.values())
    print(f"{STEPS} checkpoints wrote {wrote / 1e6:,.0f} MB.")
    print(f"Full ones would have written {full / 1e6:,.0f} MB, {full / wrote:.0f} times as much.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
