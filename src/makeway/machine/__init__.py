"""Find out how many cores and how much memory this process may use, and manage processes."""

from makeway.machine.cores import usable_cores
from makeway.machine.memory import Gpu, available_memory, peak_memory, readable_size, total_memory

__all__ = [
    "Gpu",
    "available_memory",
    "peak_memory",
    "readable_size",
    "total_memory",
    "usable_cores",
]
