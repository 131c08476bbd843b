"""A small model with every kind of state, for tests that train and resume."""

import numpy as np

import blobnet
from blobnet import brew, caffe2_pb2, core, model_helper, optimizer, utils


def write_dataset(path, columns, db_type="minidb"):
    db = core.C.create_db(db_type, path, core.C.Mode.new)
    transaction = db.new_transaction()
    for number, row in enumerate(zip(*columns, strict=True)):
        tensors = [utils.NumpyArrayToCaffe2Tensor(np.asarray(item)) for item in row]
        transaction.put(f"{number:04}", caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())
    transaction.commit()


def write_pictures(path="data", db_type="minidb"):
    rng = np.random.default_rng(0)
    write_dataset(
        path, [rng.normal(size=(23, 1, 3, 3)).astype("f4"), rng.integers(0, 2, 23, "i4")], db_type
    )


def model(build="build_adam", *, db="data", db_type="minidb", width=2, **options):
    made = model_helper.ModelHelper()
    x, label = brew.db_input(made, ["x", "label"], 5, db, db_type)
    x = brew.spatial_bn(made, brew.conv(made, x, "conv", 1, width, 2), "norm", width, is_test=0)
    x = brew.dropout(made, x, "shared", is_test=0)
    x = brew.dropout(made, x, "seeded", is_test=0, random_seed=7)
    made.SoftmaxWithLoss([brew.fc(made, x, "fc", 4 * width, 2), label], ["p", "loss"])
    made.AddGradientOperators(["loss"])
    getattr(optimizer, build)(made, 0.01, policy="step", stepsize=3, gamma=0.999, **options)
    return made


def train(made, until, checkpoint=None, **options):
    """Give the bits of the trained parameters."""
    options.setdefault("workspace", blobnet.Workspace(seed=0))
    ws = blobnet.train(made.net, made.param_init_net, until=until, checkpoint=checkpoint, **options)
    return b"".join(ws[name].tobytes() for name in made.GetAllParams()).hex()
