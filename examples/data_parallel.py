"""Trains the demo's net on MPI ranks: `mpiexec -n 2 python data_parallel.py FOLDER [STEPS]`.

Stop it whenever you like. Started again, on any number of ranks, it goes on from its last save.
"""

import sys
from pathlib import Path

import digits
from mpi4py import MPI

import blobnet

folder, until = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1000
data, held_out = digits.dataset()

blobnet.data_parallel(digits.net, digits.init)
with blobnet.Checkpointer(folder / "run", every=250, keep=2) as run:
    ws = blobnet.train(
        digits.net, digits.init, until=until, data=data, batch_size=32, checkpoint=run
    )

if MPI.COMM_WORLD.rank == 0:
    print(f"Accuracy on held-out digits: {ws.evaluate(digits.test, **held_out)['accuracy']:.1%}")
