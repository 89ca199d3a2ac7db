"""Find out which cores, memory and GPUs this process may use, and manage processes.

On Linux, the figures respect the CPU affinity and the limits of cgroups. Nothing here knows about
models or loads llama.cpp into the calling process.
"""

from makeway.machine.cores import usable_cores
from makeway.machine.gpus import Gpu, find_gpu, probe_gpu
from makeway.machine.memory import available_memory, peak_memory, readable_size, total_memory

__all__ = [
    "Gpu",
    "available_memory",
    "find_gpu",
    "peak_memory",
    "probe_gpu",
    "readable_size",
    "total_memory",
    "usable_cores",
]
