"""Trains the demo's net on MPI ranks: `mpiexec -n 2 python data_parallel.py FOLDER [STEPS]`.

Stop it whenever you like. Started again, on any number of ranks, it goes on from its last save.
"""

import sys
from pathlib import Path

import digits
from mpi4py import MPI

import blobnet

folder, until = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1000
is_first = MPI.COMM_WORLD.rank == 0
if is_first and not (folder / "digits.minidb").exists():
    folder.mkdir(parents=True, exist_ok=True)
    digits.write_dataset(folder)
MPI.COMM_WORLD.Barrier()

net, init = digits.training_nets(folder / "digits.minidb")
blobnet.data_parallel(net, init)
with blobnet.Checkpointer(folder / "run", every=250, keep=2) as run:
    ws = blobnet.train(net, init, until=until, checkpoint=run)

if is_first:
    print(f"Accuracy on held-out digits: {digits.accuracy(ws, folder / 'held_out.minidb'):.1%}")
