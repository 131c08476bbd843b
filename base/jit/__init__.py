"""Kernels: functions that numba compiles, and that release the GIL.

numba is imported when a kernel is first used. Only `compiler.py` knows more of it than its types.
"""

from blobnet.base.jit.instructions import Instruction, Site, instruction
from blobnet.base.jit.kernels import Kernel, KernelLaunch, kernel

__all__ = [
    "Instruction",
    "Kernel",
    "KernelLaunch",
    "Site",
    "instruction",
    "kernel",
]
