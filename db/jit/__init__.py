"""Kernels: functions that numba compiles, and that release the GIL.

numba is imported when a kernel is first used. Only `compiler.py` knows more of it than its types.
"""

from blobnet.db.jit.instructions import Instruction, Site, instruction
from blobnet.db.jit.kernels import Kernel, KernelLaunch, collector_paused, kernel

__all__ = [
    "Instruction",
    "Kernel",
    "KernelLaunch",
    "Site",
    "collector_paused",
    "instruction",
    "kernel",
]
