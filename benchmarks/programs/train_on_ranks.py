"""Trains LeNet on each rank's one thread: `mpiexec -n N python train_on_ranks.py FOLDER`."""

import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI
from train_with_caffe2 import classifier

import blobnet
from blobnet import brew, model_helper
from blobnet.base import threads

GLOBAL_BATCH, WARM_UP, STEPS = 512, 3, 8

folder, times = Path(sys.argv[1]), []
blobnet.alias_caffe2()
model = model_helper.ModelHelper()
batch = GLOBAL_BATCH // MPI.COMM_WORLD.size
brew.db_input(model, ["data", "label"], batch, str(folder / "pictures"), "minidb")
classifier(model, "lenet")
blobnet.data_parallel(model.net, model.param_init_net)
with threads.limited_to(1):
    ws = blobnet.train(
        model.net,
        model.param_init_net,
        until=WARM_UP + STEPS,
        workspace=blobnet.Workspace(seed=0),
        after_step=lambda step: times.append(time.perf_counter()),
    )
if MPI.COMM_WORLD.rank == 0:
    weights = np.concatenate([ws[name].ravel() for name in model.params])
    np.savez(folder / "result", weights=weights, seconds=(times[-1] - times[-1 - STEPS]) / STEPS)
