"""Models in other processes: their lifetimes, and how they share the cores and the memory."""
