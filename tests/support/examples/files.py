import numpy as np

import blobnet
from support.examples import example, normal
from support.models import write_dataset

DB = {"db": "db", "db_type": "minidb"}


def saved(init):
    blobnet.save("db", {"y": np.ones((2, 3), np.int64)})


def opened(init):
    write_dataset("db", [np.ones((3, 2), np.float32)])
    init.CreateDB([], "reader", **DB)


EXAMPLES = [
    example("Save", {"x": normal(2)}, "", **DB),
    example("Checkpoint", {"n": np.int64([1])}, "", **DB),
    example("Snapshot", {"n": np.int64([1])}, "", **DB),
    example("Load", {}, setup=saved, shape=[2, 3], dtype=10, **DB),
    example("DBExists", {}, db_name="db", db_type="minidb"),
    example("CreateDB", {}, setup=saved, **DB),
    example("TensorProtosDBInput", {"reader": None}, setup=opened, inferred=False, batch_size=2),
]
