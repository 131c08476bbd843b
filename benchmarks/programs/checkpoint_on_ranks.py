"""Prints the seconds that ranks take over GPT-2: `checkpoint_on_ranks.py save|load LOCATION`."""

import sys
import time

from mpi4py import MPI

import blobnet
from benchmarks import states

verb, location = sys.argv[1:]
state, world = states.gpt2(), MPI.COMM_WORLD
# Imports and connections are not timed.
blobnet.save(f"{location}.tiny", {"x": 1}, "shards")
blobnet.load(f"{location}.tiny")

world.Barrier()
start = time.perf_counter()
loaded = blobnet.load(location) if verb == "load" else blobnet.save(location, state, "shards")
world.Barrier()
if world.rank == 0:
    print(time.perf_counter() - start)
if loaded is not None:
    states.check_equal(loaded, state)
