"""What this process may use of the machine."""

from makeway.machine.cores import usable_cores
from makeway.machine.memory import Gpu, available_memory, peak_memory, readable_size

__all__ = ["Gpu", "available_memory", "peak_memory", "readable_size", "usable_cores"]
